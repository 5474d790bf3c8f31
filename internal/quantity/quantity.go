// Package quantity reads durations and sizes, which are spelled the same in
// configurations and in flags.
package quantity

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Bare reports whether text is a number that lacks its unit.
func Bare(text string) bool {
	_, unit := splitNumber(text)
	return unit == ""
}

// splitNumber cuts text after its leading digits and points.
func splitNumber(text string) (number, rest string) {
	rest = strings.TrimLeft(text, "0123456789.")
	return text[:len(text)-len(rest)], rest
}

// Duration reads 90s, 1h30m or 7d.
func Duration(text string) (time.Duration, bool) {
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

// Size reads 512m, 512MB or 512MiB, all in powers of 1024.
func Size(text string) (int64, bool) {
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

// Count writes a number and a noun, with an s for the plural.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
