package view

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

type outputJSON struct {
	Value     json.RawMessage `json:"value"`
	Type      json.RawMessage `json:"type"`
	Sensitive bool            `json:"sensitive"`
}

func newOutputsJSON(outputs map[string]model.Output) map[string]outputJSON {
	objects := make(map[string]outputJSON, len(outputs))
	for name, output := range outputs {
		objects[name] = outputJSON{output.Value, output.Type, output.Sensitive}
	}
	return objects
}

// Outputs lists every output. Only JSON shows the sensitive ones.
func (v *View) Outputs(outputs map[string]model.Output) {
	switch {
	case v.JSON:
		fmt.Fprint(v.Out, jsonout.Encode(newOutputsJSON(outputs), ""))
	case len(outputs) == 0:
		v.Notice("There are no outputs. Declare an output block, then run `sbx apply`.")
	default:
		fmt.Fprint(v.Out, formatOutputs(outputs))
	}
}

func formatOutputs(outputs map[string]model.Output) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		value := formatValue(outputs[name].Value, "")
		if outputs[name].Sensitive {
			value = sensitiveText
		} else if value == "" {
			value = unknownText
		}
		fmt.Fprintf(&text, "%s = %s\n", termtext.Escape(name), value)
	}
	return text.String()
}

// Output shows one value, even a sensitive one.
func (v *View) Output(output model.Output) {
	if v.JSON {
		fmt.Fprint(v.Out, jsonout.Encode(output.Value, ""))
		return
	}
	fmt.Fprintln(v.Out, formatValue(output.Value, ""))
}

// RawOutput writes a string, number or bool with no quotes and no newline.
func (v *View) RawOutput(name string, output model.Output) error {
	var value any
	if err := json.Unmarshal(output.Value, &value); err != nil {
		return fmt.Errorf("reading output %q: %w", name, err)
	}
	switch value := value.(type) {
	case string:
		fmt.Fprint(v.Out, value)
	case float64, bool:
		fmt.Fprint(v.Out, string(output.Value))
	default:
		return diag.Errorf(sdk.CodeInvalid, "Output "+name+" has no raw form", "--raw takes a string, a number or a bool. Use --json for other values.")
	}
	return nil
}
