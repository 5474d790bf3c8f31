package view

import (
	"fmt"
	"strings"
	"time"
)

// elapsed rounds a duration to what is worth reading.
func elapsed(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	default:
		return d.Round(time.Second).String()
	}
}

const day = 24 * time.Hour

// age gives a duration in its largest unit.
func age(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", max(0, d/time.Second))
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}

// remaining is age, rounded to the nearest unit, so that a new ttl of 2h is not shown as 1h.
func remaining(d time.Duration) string {
	switch {
	case d >= 2*day:
		return age(d.Round(day))
	case d >= time.Hour:
		return age(d.Round(time.Hour))
	case d >= time.Minute:
		return age(d.Round(time.Minute))
	default:
		return age(d)
	}
}

// tally is a count and what it counts.
type tally struct {
	count int
	what  string
}

// tallies lists those that are not zero, as in "2 created, 1 failed".
func tallies(all ...tally) string {
	var parts []string
	for _, t := range all {
		if t.count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", t.count, t.what))
		}
	}
	return strings.Join(parts, ", ")
}

// each converts every item. The result is never nil, which JSON would show as null.
func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
