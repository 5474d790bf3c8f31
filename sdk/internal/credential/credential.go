// Package credential puts a secret in place of its placeholder in the requests that it is
// bound to, and keeps it out of their responses.
package credential

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

const (
	// A shorter value would be found in responses, and a shorter placeholder in requests, by chance.
	minValue       = 8
	minPlaceholder = 16

	maxValue = 16 << 10
)

// Binding is where a credential may go. It holds no secret.
type Binding struct {
	Name        string   `json:"name"`
	Placeholder string   `json:"placeholder"`
	Hosts       []string `json:"hosts"`
	Methods     []string `json:"methods,omitempty"`
	Paths       []string `json:"paths,omitempty"`
}

// CheckValue says why a text cannot be a credential's value, without showing it.
func CheckValue(value string) error {
	switch {
	case len(value) < minValue:
		return fmt.Errorf("it has fewer than %d characters, so it cannot be told from ordinary text in a response", minValue)
	case len(value) > maxValue:
		return fmt.Errorf("it is longer than %d KiB", maxValue>>10)
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return errors.New("it has a line break or another control character, which a header cannot hold")
	default:
		return nil
	}
}

// CheckRules says what is wrong with the hosts, the methods or the paths.
func (b Binding) CheckRules() error {
	if len(b.Hosts) == 0 {
		return errors.New("it has no hosts")
	}
	for _, host := range b.Hosts {
		if hostrule.IsWildcard(host) {
			return fmt.Errorf("%q would let the sandbox send it to anybody; name its hosts", host)
		}
		if err := hostrule.Check(host); err != nil {
			return err
		}
	}
	for _, method := range b.Methods {
		switch {
		case !httpguts.ValidHeaderFieldName(method) || method != strings.ToUpper(method) || strings.Contains(method, "*"):
			return fmt.Errorf(`%q is not a method; write one in capitals, such as "POST"`, method)
		case isForbiddenMethod(method):
			return fmt.Errorf("a %s request never gets a credential", method)
		}
	}
	for _, pattern := range b.Paths {
		if err := checkPattern(pattern); err != nil {
			return fmt.Errorf("the path %q %w", pattern, err)
		}
	}
	return nil
}
