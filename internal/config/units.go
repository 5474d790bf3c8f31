package config

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// splitNumber cuts text after its leading digits and points.
func splitNumber(text string) (number, rest string) {
	rest = strings.TrimLeft(text, "0123456789.")
	return text[:len(text)-len(rest)], rest
}

// quantity reads a string that has a unit. example is a unit to suggest.
func (f field) quantity(value cty.Value, example string) (string, bool) {
	text := strings.TrimSpace(f.word(value))
	if _, unit := splitNumber(text); unit == "" {
		f.failf("It needs a unit, as in %q.", text+example)
	}
	return text, text != model.Unknown && !*f.failed
}

func (f field) duration(value cty.Value) time.Duration {
	text, ok := f.quantity(value, "s")
	if !ok {
		return 0
	}
	duration, ok := parseDuration(text)
	if !ok {
		f.failf(`%q is not a duration. Write it like "90s", "1h30m" or "7d".`, text)
	}
	return duration
}

func parseDuration(text string) (time.Duration, bool) {
	var days time.Duration
	number, unit := splitNumber(text)
	if rest, found := strings.CutPrefix(unit, "d"); found {
		hours, err := time.ParseDuration(number + "h")
		if err != nil || hours > math.MaxInt64/24 {
			return 0, false
		}
		if days, text = 24*hours, rest; rest == "" {
			return days, true
		}
	}
	duration, err := time.ParseDuration(text)
	return days + duration, err == nil && duration >= 0 && days+duration >= 0
}

func (f field) size(value cty.Value) int64 {
	text, ok := f.quantity(value, "MiB")
	if !ok {
		return 0
	}
	size, ok := parseSize(text)
	if !ok {
		f.failf(`%q is not a size. Write it like "512MiB" or "2g".`, text)
	}
	return size
}

func parseSize(text string) (int64, bool) {
	digits, unit := splitNumber(text)
	number, err := strconv.ParseFloat(digits, 64)
	unit = strings.ToLower(strings.TrimSpace(unit))
	if err != nil || unit == "" {
		return 0, false
	}
	power := strings.IndexByte("bkmgtp", unit[0])
	if suffix := unit[1:]; power < 0 || suffix != "" && (power == 0 || suffix != "b" && suffix != "ib") {
		return 0, false
	}
	size := math.Ldexp(number, 10*power)
	return int64(size), size < math.MaxInt64
}
