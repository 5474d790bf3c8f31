package view

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/sbx-provisioner/sbx/internal/termtext"
)

const (
	unknownText   = "(known after apply)"
	sensitiveText = "(sensitive)"

	// maxInline is the widest list or map that stays on one line.
	maxInline = 60
)

// formatValue formats JSON in HCL syntax. Further lines begin with indent.
func formatValue(encoded []byte, indent string) string {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return termtext.Escape(string(encoded))
	}
	return formatDecoded(value, indent)
}

func formatDecoded(value any, indent string) string {
	switch value := value.(type) {
	case nil:
		return "null"
	case string:
		return strconv.Quote(value)
	case []any:
		items := each(value, func(item any) string { return formatDecoded(item, indent+"  ") })
		if line := strings.Join(items, ", "); fitsInline(line) {
			return "[" + line + "]"
		}
		return "[\n" + indent + "  " + strings.Join(items, ",\n"+indent+"  ") + ",\n" + indent + "]"
	case map[string]any:
		return formatMap(value, indent)
	default:
		return fmt.Sprint(value)
	}
}

func formatMap(value map[string]any, indent string) string {
	if len(value) == 0 {
		return "{}"
	}
	keys, width := slices.Sorted(maps.Keys(value)), 0
	for _, key := range keys {
		width = max(width, termtext.Length(formatKey(key)))
	}
	var text strings.Builder
	for _, key := range keys {
		fmt.Fprintf(&text, "%s  %s = %s\n", indent, termtext.Pad(formatKey(key), width), formatDecoded(value[key], indent+"  "))
	}
	return "{\n" + text.String() + indent + "}"
}

func fitsInline(line string) bool {
	return termtext.Length(line) <= maxInline && !strings.Contains(line, "\n")
}

func formatKey(key string) string {
	for i, r := range key {
		if r != '_' && !unicode.IsLetter(r) && (i == 0 || (r != '-' && !unicode.IsDigit(r))) {
			return strconv.Quote(key)
		}
	}
	if key == "" {
		return `""`
	}
	return key
}
