package view

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// style is the parameter of an ANSI graphics sequence.
type style string

const (
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

// palette colours text, if it is true.
type palette bool

func (v *View) palette(s *Stream) palette { return palette(!v.NoColor && s.isTerminal()) }

func (p palette) paint(s style, text string) string {
	if !p || text == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

// isControl reports whether a terminal would obey r instead of showing it.
func isControl(r rune) bool {
	if r < unicode.MaxASCII {
		return r < ' ' && r != '\t'
	}
	return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
}

// escape spells out control characters, newlines too, and invalid UTF-8.
func escape(text string) string {
	var safe strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if isControl(r) || (r == utf8.RuneError && size == 1) {
			safe.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			safe.WriteString(text[:size])
		}
		text = text[size:]
	}
	return safe.String()
}

// escapeLines is escape for text that may have several lines.
func escapeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = escape(strings.TrimSuffix(line, "\r"))
	}
	return strings.Join(lines, "\n")
}

// length counts the characters that are shown, and so not those that paint them.
func length(text string) (shown int) {
	for text != "" {
		var before string
		before, text, _ = strings.Cut(text, "\x1b[")
		shown += utf8.RuneCountInString(before)
		_, text, _ = strings.Cut(text, "m")
	}
	return shown
}

func pad(text string, width int) string {
	return text + strings.Repeat(" ", max(0, width-length(text)))
}

func truncate(text string, width int) string {
	if length(text) <= width {
		return text
	}
	return string([]rune(text)[:max(0, width-1)]) + "…"
}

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

// remaining is age to the nearest unit, so that a new ttl of 2h is not told as 1h.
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
