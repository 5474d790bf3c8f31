// Package termtext writes text for a terminal: it escapes control characters,
// colours, wraps and lays out tables.
package termtext

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Style is the parameter of an ANSI graphics sequence.
type Style string

// The styles.
const (
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Palette colours text, if it is true. Otherwise it leaves text alone.
type Palette bool

// Paint returns text in a style.
func (p Palette) Paint(s Style, text string) string {
	if !p || text == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

// IsControl reports whether a terminal would interpret r instead of showing it.
func IsControl(r rune) bool {
	if r < unicode.MaxASCII {
		return r < ' ' && r != '\t'
	}
	return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
}

// Escape quotes control characters, newlines too, and invalid UTF-8.
func Escape(text string) string {
	var safe strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if IsControl(r) || (r == utf8.RuneError && size == 1) {
			safe.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			safe.WriteString(text[:size])
		}
		text = text[size:]
	}
	return safe.String()
}

// EscapeLines is [Escape] for text that may have several lines.
func EscapeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Escape(strings.TrimSuffix(line, "\r"))
	}
	return strings.Join(lines, "\n")
}

// Length counts the characters that are shown, ignoring colour sequences.
func Length(text string) (shown int) {
	for text != "" {
		var before string
		before, text, _ = strings.Cut(text, "\x1b[")
		shown += utf8.RuneCountInString(before)
		_, text, _ = strings.Cut(text, "m")
	}
	return shown
}

// Pad adds spaces up to width.
func Pad(text string, width int) string {
	return text + strings.Repeat(" ", max(0, width-Length(text)))
}

// Truncate shortens text to width, ending it with an ellipsis.
func Truncate(text string, width int) string {
	if Length(text) <= width {
		return text
	}
	return string([]rune(text)[:max(0, width-1)]) + "…"
}
