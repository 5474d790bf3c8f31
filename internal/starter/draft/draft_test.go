package draft_test

import (
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"pgregory.net/rapid"

	"github.com/sbx-provisioner/sbx/internal/starter/draft"
)

func TestTextStaysText(t *testing.T) {
	pieces := rapid.SliceOf(rapid.SampledFrom([]string{"$", "%", "{", "}", `"`, `\`, "\n", "\r", " ", "\t", "a", "é", "EOT", "for", "#", "~"}))
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(pieces.Draw(t, "text"), "")
		var file draft.Body
		file.Preface(text)
		file.Comment(text).Set("quoted", draft.Quote(text)).Set("lines", draft.Lines(text+"\n"))
		file.Set("joined", draft.Concat([]string{text, text}, []draft.Expr{`"1"`})).Set("keyed", draft.Map(map[string]draft.Expr{text: "1"}))
		parsed, problems := hclsyntax.ParseConfig(file.Bytes(), "", hcl.InitialPos)
		attributes, others := parsed.Body.JustAttributes()
		if len(problems)+len(others) > 0 || len(attributes) != 4 {
			t.Fatalf("%v %v\n%s", problems, others, file.Bytes())
		}
		for name, want := range map[string]string{"quoted": text, "lines": text + "\n", "joined": text + "1" + text} {
			if got, _ := attributes[name].Expr.Value(nil); got.AsString() != want {
				t.Errorf("%s is %q, want %q", name, got.AsString(), want)
			}
		}
		if got, _ := attributes["keyed"].Expr.Value(nil); !got.Type().HasAttribute(text) {
			t.Errorf("the map is %#v", got)
		}
	})
}
