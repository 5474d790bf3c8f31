// Package envfile reads files of variables, as Compose does.
package envfile

import (
	"errors"
	"io"
	"regexp"
	"unicode/utf8"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/sirupsen/logrus"

	"github.com/sbx-provisioner/sbx/internal/textfile"
)

// Parse returns a file's variables. A value can refer to earlier ones, and to those that lookup finds.
func Parse(content string, lookup func(name string) (string, bool)) (map[string]string, error) {
	if content = string(textfile.Clean([]byte(content))); !utf8.ValidString(content) {
		return nil, errors.New("it is not UTF-8 text; save it as that")
	}
	logrus.SetOutput(io.Discard) // the parser logs each variable that is not set
	values, err := dotenv.UnmarshalWithLookup(content, lookup)
	if err != nil {
		// The parser's own words quote the line, which may be a secret.
		return nil, errors.New(regexp.MustCompile(`^line \d+: `).FindString(err.Error()) + "expected NAME=VALUE, with its quotes closed and the variables that it requires set")
	}
	return values, nil
}
