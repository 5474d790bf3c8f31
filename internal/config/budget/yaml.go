package budget

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/zclconf/go-cty/cty"
	"go.yaml.in/yaml/v4"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
)

const yamlByteSteps = 2

// YAML charges for decoding a document. cty's decoder has no limits, so the text
// is first read by a parser that has, and that leaves aliases unexpanded.
func (b *Budget) YAML(src []byte) error {
	b.spend(int64(len(src)) * yamlByteSteps)
	var document yaml.Node
	if err := yaml.NewDecoder(bytes.NewReader(src)).Decode(&document); err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("it is not YAML: %s", strings.TrimPrefix(err.Error(), "yaml: "))
	}
	return b.yamlNode(&document, new(size), map[*yaml.Node]bool{}, -1)
}

func (b *Budget) yamlNode(node *yaml.Node, s *size, open map[*yaml.Node]bool, depth int) error {
	if node.Alias != nil {
		node = node.Alias
	}
	switch {
	case open[node]:
		return fmt.Errorf("the anchor %q is used inside itself", node.Anchor)
	case depth > hclscan.MaxNesting:
		return hclscan.ErrTooDeep
	case node.Anchor != "":
		open[node] = true
		defer delete(open, node)
	}
	b.spend(elementSteps + int64(len(node.Value))/bytesPerStep)
	s.text += int64(len(node.Value))
	if node.Kind == yaml.MappingNode {
		s.elements += int64(len(node.Content) / 2)
	} else {
		s.elements += int64(len(node.Content))
	}
	b.checkSize(*s)
	isQuoted := node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0
	if !isQuoted && strings.Trim(node.Value, "0123456789+-._eEpP") == "" {
		b.checkNumeral(cty.StringVal(strings.ReplaceAll(node.Value, "_", "")))
	}
	for _, child := range node.Content {
		if err := b.yamlNode(child, s, open, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// yamlIndentation is the most that yamlencode adds to a value's text by indenting it.
func yamlIndentation(value cty.Value) (total int64) {
	const foldedAt = 80
	for path, part := range cty.DeepValues(value) {
		text, _ := ctyval.Text(part)
		indent, lines := 2*len(path), 1+strings.Count(text, "\n")
		if indent > foldedAt/2 { // above that, folding at most doubles the text
			lines += strings.Count(text, " ")
		}
		total += int64(indent) * int64(lines)
	}
	return total
}
