// Package screen follows what a program writes to its terminal, so that another terminal can
// join late and leave early. It is no emulator: it keeps recent output and the modes in force.
package screen

import (
	"bytes"
	"regexp"
)

const (
	escape = 0x1b
	bell   = 0x07

	// longestSequence is where an escape sequence that does not end is passed on as it is.
	longestSequence = 256 << 10
)

// Splitter cuts output into tokens: whole escape sequences, bells, and runs of text of at most a line.
type Splitter struct{ unfinished []byte }

// Split calls use with each token, which is valid only during that call. It holds back an
// unfinished sequence until the rest comes.
func (s *Splitter) Split(data []byte, use func(token []byte)) {
	if len(s.unfinished) > 0 {
		data = append(s.unfinished, data...)
	}
	for len(data) > 0 {
		n := tokenLength(data)
		if n == 0 && len(data) < longestSequence {
			break
		}
		if n == 0 {
			n = len(data)
		}
		use(data[:n])
		data = data[n:]
	}
	s.unfinished = bytes.Clone(data)
}

// tokenLength is zero if the first token is unfinished.
func tokenLength(data []byte) int {
	if data[0] != escape {
		switch i := bytes.IndexAny(data, "\x1b\a\n"); {
		case i < 0:
			return len(data)
		case i == 0 || data[i] == '\n':
			return i + 1
		default:
			return i
		}
	}
	if len(data) == 1 {
		return 0
	}
	switch data[1] {
	case '[':
		return sequenceLength(data, 2, '@')
	case ']', 'P', '_', '^', 'X':
		return stringLength(data)
	default:
		return sequenceLength(data, 1, '0')
	}
}

// sequenceLength finds the final byte, which is leastFinal or above. A control character
// cuts the sequence short.
func sequenceLength(data []byte, from int, leastFinal byte) int {
	for i := from; i < len(data); i++ {
		if data[i] < ' ' {
			return i
		}
		if data[i] >= leastFinal {
			return i + 1
		}
	}
	return 0
}

// stringLength finds the end of a control string, such as a title. A line break ends it too, so
// that a binary file on the screen does not hold back the prompt.
func stringLength(data []byte) int {
	i := 2 + bytes.IndexAny(data[2:], "\x1b\a\n")
	switch {
	case i < 2:
		return 0
	case data[i] != escape:
		return i + 1
	case i+1 == len(data):
		return 0
	case data[i+1] == '\\':
		return i + 2
	default:
		return i
	}
}

var transient = regexp.MustCompile(`^\x1b(` +
	`Z|\[([>=]?[\d;]*c|\??[\d;]*n|\??\d+\$p|>\d*q|\?u|\?\d+m|\?[\d;]*S|[\d;]*x|(1[13-9]|2[01])(;\d+)*t|3J)$` + // reports; erasing the scrollback
	`|P[$+]q|_G|\]([\d;]+;\?|(9|52|99|777);))`) // settings and colours; images; notifications and the clipboard

// Transient reports whether a token must reach a terminal only once, when it is written: a
// query, whose answer arrives as input, or an effect such as a bell or a copy to the clipboard.
func Transient(token []byte) bool {
	return token[0] == bell || token[0] == escape && transient.Match(token)
}

// Answer is what a plain terminal replies to the queries that programs wait for, or "".
func Answer(token []byte) string {
	switch string(token) {
	case "\x1b[c", "\x1b[0c":
		return "\x1b[?1;2c"
	case "\x1b[5n":
		return "\x1b[0n"
	case "\x1b[6n":
		return "\x1b[1;1R"
	default:
		return ""
	}
}
