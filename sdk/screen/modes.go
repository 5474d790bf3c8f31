package screen

import (
	"bytes"
	"maps"
	"slices"
	"strings"
)

// Modes is how a terminal differs from a new one, after the tokens that it has seen.
type Modes struct {
	set map[string]string // the sequence that changed a mode, by the one that undoes it

	alternate string      // the number of the mode that entered the alternate screen
	keyboard  [2][]string // the kitty protocol's stacks, of the main and the alternate screen
}

const (
	csi = "\x1b["

	deepestKeyboard = 16
	longestMode     = 64

	// Setting the margins also moves the cursor, so that is saved and restored.
	noMargins = "\x1b7" + csi + "r\x1b8"
)

// Private modes, by how a new terminal has them: the cursor's keys, reverse video, the origin,
// the mouse, focus, pasting, synchronised output and reports of changes; wrapping and the cursor.
var (
	initiallyOff = strings.Fields("1 5 6 9 66 1000 1001 1002 1003 1004 1005 1006 1015 1016 2004 2026 2031 2048")
	initiallyOn  = strings.Fields("7 25")
)

// See takes in a token from a [Splitter].
func (m *Modes) See(token []byte) {
	if token[0] != escape || len(token) > longestMode {
		return
	}
	switch text := string(token); {
	case text == "\x1bc":
		*m = Modes{}
	case text == "\x1b=", text == "\x1b>":
		m.note("\x1b>", text, text == "\x1b=")
	case strings.HasPrefix(text, "\x1b("):
		m.note("\x1b(B", text, text != "\x1b(B")
	case strings.HasPrefix(text, csi) && len(text) > len(csi):
		m.seeControl(text, text[len(csi):len(text)-1], text[len(text)-1])
	}
}

func (m *Modes) seeControl(text, parameters string, final byte) {
	has := func(prefix string) bool { return strings.HasPrefix(parameters, prefix) }
	switch toggles := final == 'h' || final == 'l'; {
	case toggles && has("?"):
		for number := range strings.SplitSeq(parameters[1:], ";") {
			m.seePrivate(number, final == 'h')
		}
	case toggles && parameters == "4":
		m.note(csi+"4l", text, final == 'h')
	case final == 'm' && has(">4"):
		m.note(csi+">4m", text, strings.Trim(parameters[2:], ";0") != "")
	case final == 'm' && !has(">") && !has("?"):
		m.note(csi+"m", text, strings.Trim(parameters, "0") != "")
	case final == 'q' && strings.HasSuffix(parameters, " "):
		m.note(csi+"0 q", text, strings.Trim(parameters, "0 ") != "")
	case final == 'r' && !has("?"):
		m.note(noMargins, "\x1b7"+text+"\x1b8", parameters != "")
	case final == 'u' && has("="):
		m.note(csi+"=0u", text, !has("=0"))
	case final == 'u' && has(">") && len(*m.stack()) < deepestKeyboard:
		*m.stack() = append(*m.stack(), text)
	case final == 'u' && has("<") && len(*m.stack()) > 0:
		*m.stack() = (*m.stack())[:len(*m.stack())-1]
	}
}

func (m *Modes) seePrivate(number string, on bool) {
	switch prefix := csi + "?" + number; {
	case number == "47" || number == "1047" || number == "1049":
		if m.alternate = number; !on {
			m.alternate, m.keyboard[1] = "", nil
		}
	case slices.Contains(initiallyOff, number):
		m.note(prefix+"l", prefix+"h", on)
	case slices.Contains(initiallyOn, number):
		m.note(prefix+"h", prefix+"l", !on)
	}
}

func (m *Modes) stack() *[]string {
	if m.alternate != "" {
		return &m.keyboard[1]
	}
	return &m.keyboard[0]
}

func (m *Modes) note(undo, change string, differs bool) {
	if !differs {
		delete(m.set, undo)
		return
	}
	if m.set == nil {
		m.set = map[string]string{}
	}
	m.set[undo] = change
}

// Enter returns what puts a new terminal into these modes.
func (m *Modes) Enter() []byte {
	text := strings.Join(m.keyboard[0], "")
	if m.alternate != "" {
		text += csi + "?" + m.alternate + "h" + strings.Join(m.keyboard[1], "")
	}
	changes := []byte(text)
	for _, undo := range slices.Sorted(maps.Keys(m.set)) {
		changes = append(changes, m.set[undo]...)
	}
	return changes
}

// Leave returns what takes a terminal out of these modes.
func (m *Modes) Leave() []byte {
	text := strings.Join(slices.Sorted(maps.Keys(m.set)), "")
	if m.alternate != "" {
		text += strings.Repeat(csi+"<u", len(m.keyboard[1])) + csi + "?" + m.alternate + "l"
	}
	return append([]byte(text), bytes.Repeat([]byte(csi+"<u"), len(m.keyboard[0]))...)
}
