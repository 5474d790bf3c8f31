package view

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf16"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// formatVersion is the "format" of every JSON object.
const formatVersion = 1

// header begins every JSON object.
type header struct {
	Format int `json:"format"`
}

func newHeader() header { return header{Format: formatVersion} }

func (v *View) emit(object any) { fmt.Fprint(v.Out, v.line(object)) }

func (v *View) line(object any) string {
	line := encode(object, "")
	if v.ensured != nil {
		line = strings.TrimSuffix(line, "}\n") + `,"sandbox":` + inline(v.ensured) + "}\n"
	}
	return line
}

// emitWith is emit for an object that holds problems.
func (v *View) emitWith(problems diag.List, object any) {
	v.emit(object)
	v.annotate(problems)
}

// Ensured adds, to every JSON object from now on, what --ensure did.
func (v *View) Ensured(record model.Record, action plan.Action) {
	v.ensured = &memberJSON{record.ID, action, record.Address}
}

// htmlUnescaper respells values that arrive already encoded. Its first pair
// steps over escaped backslashes.
var htmlUnescaper = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

// encode returns JSON and a newline, with nothing in it that a terminal obeys.
func encode(object any, indent string) string {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(object); err != nil {
		return encode(map[string]any{"format": formatVersion, "diagnostics": encodingFailure(err)}, indent)
	}
	var safe strings.Builder
	for _, r := range htmlUnescaper.Replace(encoded.String()) {
		if r == '\n' || !isControl(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}

// orEmpty makes a nil list encode as [].
func orEmpty[S ~[]E, E any](list S) S {
	if list == nil {
		return S{}
	}
	return list
}

func encodingFailure(err error) diag.List {
	return diag.Errorf(sdk.CodeInternal, "The result cannot be written as JSON", "%v", err)
}

// inline is encode for JSON that goes inside a line.
func inline(object any) string { return strings.TrimSpace(encode(object, "")) }
