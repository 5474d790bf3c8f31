package credential

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
)

// masker overwrites secrets with as many stars, so that every length in a protocol stays right.
type masker struct{ current atomic.Pointer[[][]byte] }

// hide replaces the secrets, also for the responses that are under way.
func (m *masker) hide(values []string) {
	var all []string
	for _, value := range values {
		all = append(all, spell(value)...)
	}
	slices.Sort(all)
	var distinct [][]byte
	for _, spelling := range slices.Compact(all) {
		distinct = append(distinct, []byte(spelling))
	}
	m.current.Store(&distinct)
}

func (m *masker) spellings() [][]byte {
	if all := m.current.Load(); all != nil {
		return *all
	}
	return nil
}

// spell returns the forms in which servers usually echo a header.
func spell(value string) []string {
	quoted, _ := json.Marshal(value) // a string always encodes
	inJSON := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value)
	all := []string{value, url.QueryEscape(value), url.PathEscape(value), string(quoted[1 : len(quoted)-1]), inJSON, strings.ReplaceAll(inJSON, "/", `\/`)}
	// Within longer base64, as in Basic authentication, these are the characters that depend on
	// the value alone, for each place in a group of three bytes at which it can start.
	for offset := range 3 {
		from, to := (offset*8+5)/6, (offset+len(value))*8/6
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			all = append(all, encoding.EncodeToString([]byte(strings.Repeat(" ", offset) + value))[from:to])
		}
	}
	return all
}

// mask returns a copy of data if it has anything to hide. Occurrences may overlap.
func (m *masker) mask(data []byte) []byte {
	var masked []byte
	for _, spelling := range m.spellings() {
		for at := 0; ; at++ {
			next := bytes.Index(data[at:], spelling)
			if next < 0 {
				break
			}
			if at += next; masked == nil {
				masked = bytes.Clone(data)
			}
			copy(masked[at:], bytes.Repeat([]byte("*"), len(spelling)))
		}
	}
	if masked == nil {
		return data
	}
	return masked
}

func (m *masker) maskText(text string) string { return string(m.mask([]byte(text))) }

// maskHeader drops a header whose name has a secret, in whatever case net/http has left it.
func (m *masker) maskHeader(header http.Header) {
	for name, texts := range header {
		for i, text := range texts {
			texts[i] = m.maskText(text)
		}
		lower := bytes.ToLower([]byte(name))
		if slices.ContainsFunc(m.spellings(), func(spelling []byte) bool { return bytes.Contains(lower, bytes.ToLower(spelling)) }) {
			delete(header, name)
		}
	}
}

// undecided returns how many of the last bytes could begin a secret. It compares only the first
// few characters: if the delay depended on the rest, a sandbox that can have its own text echoed
// could guess a secret character by character. No secret has a line break, so a line never waits.
func (m *masker) undecided(data []byte) (length int) {
	for _, spelling := range m.spellings() {
		start := spelling[:min(max(len(spelling)/12, 1), 4)]
		tail := data[max(0, len(data)-len(spelling)+1):]
		tail = tail[bytes.LastIndexAny(tail, "\r\n\x00")+1:]
		for ; len(tail) > length; tail = tail[1:] {
			if bytes.HasPrefix(tail, start) || bytes.HasPrefix(start, tail) {
				length = len(tail)
			}
		}
	}
	return length
}

// stream masks a message that arrives in pieces.
type stream struct {
	masker *masker

	// held has not been passed on yet. heldMasked is the same with what is known to be hidden.
	held, heldMasked []byte
}

// next returns what can be passed on after another piece, which is all that is left after the last.
func (s *stream) next(piece []byte, last bool) []byte {
	data := slices.Concat(s.held, piece)
	masked := bytes.Clone(s.masker.mask(data))
	for i, b := range s.heldMasked {
		if b != s.held[i] {
			masked[i] = b
		}
	}
	ready := len(data)
	if !last {
		ready -= s.masker.undecided(data)
	}
	s.held, s.heldMasked = data[ready:], masked[ready:]
	return masked[:ready:ready]
}
