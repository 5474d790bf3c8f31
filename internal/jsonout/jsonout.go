// Package jsonout has the JSON encoding and the objects that `--json` and the MCP
// server share.
package jsonout

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

// FormatVersion is the "format" of every JSON object.
const FormatVersion = 1

// Object returns one JSON object, with no newline: "format", and then the fields
// of each part in order. Each part must encode as an object.
func Object(parts ...any) string {
	all := []string{fmt.Sprintf(`"format":%d`, FormatVersion)}
	for _, part := range parts {
		encoded, err := encode(part, "")
		if err != nil {
			return failure(err)
		}
		if fields := encoded[1 : len(encoded)-len("}\n")]; fields != "" {
			all = append(all, fields)
		}
	}
	return "{" + strings.Join(all, ",") + "}"
}

// Field is a part of an [Object] that has one field.
func Field(name string, value any) any { return map[string]any{name: value} }

// htmlUnescaper undoes HTML escapes in values that arrive already encoded. Its
// first pair skips escaped backslashes.
var htmlUnescaper = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

// Encode returns JSON and a newline, with all control characters escaped.
func Encode(object any, indent string) string {
	encoded, err := encode(object, indent)
	if err != nil {
		return failure(err) + "\n"
	}
	return encoded
}

func encode(object any, indent string) (string, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(object); err != nil {
		return "", err
	}
	var safe strings.Builder
	for _, r := range htmlUnescaper.Replace(encoded.String()) {
		if r == '\n' || !termtext.IsControl(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String(), nil
}

// OrEmpty makes a nil list encode as [].
func OrEmpty[S ~[]E, E any](list S) S {
	if list == nil {
		return S{}
	}
	return list
}

// Exact returns the bytes of text if a JSON string would change them, and otherwise nil.
// They encode as base64.
func Exact(text string) []byte {
	if utf8.ValidString(text) {
		return nil
	}
	return []byte(text)
}

func failure(err error) string {
	return Object(Field("diagnostics", diag.Errorf(sdk.CodeInternal, "The result cannot be written as JSON", "%v", err)))
}

// Inline is [Encode] without indentation or a final newline.
func Inline(object any) string { return strings.TrimSpace(Encode(object, "")) }
