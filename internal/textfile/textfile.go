// Package textfile undoes the differences in how editors save text.
package textfile

import (
	"bytes"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Clean returns a file's content with LF line ends and no byte order mark, and as UTF-8 if the
// mark was that of UTF-16. It leaves other bytes as they are.
func Clean(content []byte) []byte {
	content, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), content) // what it cannot decode becomes U+FFFD
	return bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))
}
