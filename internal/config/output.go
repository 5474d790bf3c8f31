package config

import (
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/model"
)

func (s scope) output() (output model.Output, ok bool) {
	attributes := s.node.block.attributes
	decode(s, attributes["description"], field.text)
	output.Sensitive, _ = decode(s, attributes["sensitive"], field.boolean)
	e := attributes["value"]
	if e == nil {
		return output, false
	}
	result := s.evaluate(e)
	value, marks := result.value.UnmarkDeep()
	if len(marks) > 0 && !output.Sensitive {
		if !s.isUnresolved(attributes["sensitive"]) {
			s.errorf(e.Range(), "Output holds a sensitive value",
				"Add sensitive = true to this output, so that it is neither stored nor shown unless asked for.")
		}
		return output, false
	}
	f := field{scope: s, expr: e, failed: new(bool)}
	for _, part := range cty.DeepValues(value) {
		if text, ok := ctyval.Text(part); ok {
			f.withoutNUL(text)
		}
	}
	var err error
	output.Type, err = ctyjson.MarshalType(value.Type())
	if err == nil && value.IsWhollyKnown() {
		output.Value, err = ctyjson.Marshal(value, value.Type())
	}
	if err != nil {
		f.failf("It cannot be written as JSON: %v.", err)
	}
	return output, !*f.failed && !result.unresolved
}
