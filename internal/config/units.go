package config

import (
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/quantity"
)

// quantity reads a string that has a unit. example is a unit to suggest.
func (f field) quantity(value cty.Value, example string) (string, bool) {
	text := strings.TrimSpace(f.word(value))
	if quantity.Bare(text) {
		f.failf("It needs a unit, as in %q.", text+example)
	}
	return text, text != model.Unknown && !*f.failed
}

func (f field) duration(value cty.Value) time.Duration {
	text, ok := f.quantity(value, "s")
	if !ok {
		return 0
	}
	duration, ok := quantity.Duration(text)
	if !ok {
		f.failf(`%q is not a duration. Write it like "90s", "1h30m" or "7d".`, text)
	}
	return duration
}

func (f field) size(value cty.Value) int64 {
	text, ok := f.quantity(value, "MiB")
	if !ok {
		return 0
	}
	size, ok := quantity.Size(text)
	if !ok {
		f.failf(`%q is not a size. Write it like "512MiB" or "2g".`, text)
	}
	return size
}
