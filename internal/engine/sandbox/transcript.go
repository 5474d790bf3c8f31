package sandbox

import (
	"bytes"
	"encoding/base64"
	"io"
	"slices"
	"strings"
	"sync"
)

const (
	tailLines = 20
	maxLine   = 4 << 10 // bytes of a line that are shown
	mask      = "***"

	// minFragment is the shortest line of a longer secret that is masked by
	// itself. Masking every "{" of a JSON key would leave nothing to read.
	minFragment = 4
)

// transcript turns a command's output into lines with no secret in them, and
// keeps the last few.
type transcript struct {
	hidden []string
	show   func(line string)
	log    *stepLog // if set, it gets every line

	mu      sync.Mutex
	streams []*lineWriter
	tail    []string
}

func newTranscript(secrets []string, show func(line string)) *transcript {
	t := &transcript{show: show}
	for _, secret := range secrets {
		lines := strings.FieldsFunc(secret, func(r rune) bool { return r == '\n' || r == '\r' })
		for _, line := range lines {
			if line = strings.TrimSpace(line); len(line) >= minFragment || len(lines) == 1 && line != "" {
				t.hidden = append(t.hidden, line)
			}
		}
		// Mask its base64 too, but for the last group, which depends on what follows the secret.
		if whole := len(secret) / 3 * 3; whole >= 2*3 {
			t.hidden = append(t.hidden, base64.StdEncoding.EncodeToString([]byte(secret[:whole])))
		}
	}
	return t
}

// stream returns a writer for one of the command's streams.
func (t *transcript) stream() io.Writer {
	longest := 0
	for _, secret := range t.hidden {
		longest = max(longest, len(secret))
	}
	// A secret that begins in the shown part of a line must be kept to its end.
	w := &lineWriter{transcript: t, keep: maxLine + longest}
	if t.log != nil {
		w.keep = maxLogLine + longest
	}
	t.streams = append(t.streams, w)
	return w
}

// finish flushes unfinished lines, and returns the tail for an error message.
func (t *transcript) finish() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.streams {
		w.endLine()
	}
	return quoteOutput("last", t.tail)
}

// masked hides every byte that is part of a secret, where two overlap too, and
// cuts the line short.
func (t *transcript) masked(line string) string { return t.maskedUpTo(line, maxLine) }

func (t *transcript) maskedUpTo(line string, limit int) string {
	hide := make([]bool, len(line))
	for _, secret := range t.hidden {
		for from := 0; ; from++ {
			at := strings.Index(line[from:], secret)
			if at < 0 {
				break
			}
			from += at
			copy(hide[from:], slices.Repeat([]bool{true}, len(secret)))
		}
	}
	var shown strings.Builder
	for i := range min(len(line), limit) {
		switch {
		case !hide[i]:
			shown.WriteByte(line[i])
		case i == 0 || !hide[i-1]:
			shown.WriteString(mask)
		}
	}
	if len(line) > limit {
		shown.WriteString("…")
	}
	return shown.String()
}

type lineWriter struct {
	*transcript
	keep int
	line []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for rest := p; len(rest) > 0; {
		// Progress bars end their lines with a carriage return.
		end := bytes.IndexAny(rest, "\r\n")
		part := rest
		if end >= 0 {
			part = rest[:end]
		}
		w.line = append(w.line, part[:min(len(part), w.keep+1-len(w.line))]...)
		if end < 0 {
			break
		}
		w.endLine()
		rest = rest[end+1:]
	}
	return len(p), nil
}

func (w *lineWriter) endLine() {
	if len(w.line) == 0 {
		return
	}
	line := w.masked(string(w.line))
	if w.log != nil {
		w.log.add(w.maskedUpTo(string(w.line), maxLogLine), line)
	}
	w.line = w.line[:0]
	w.tail = append(w.tail[max(0, len(w.tail)-tailLines+1):], line)
	w.show(line)
}
