package credential

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

const (
	value       = "sk-aba/ab+<abab>-0123456789abcdefghij-sk-aba"
	placeholder = "sk-placeholder-0123456789"
)

func newSet(t testing.TB) *Set {
	s := new(Set)
	bindings := []Binding{{Name: "KEY", Placeholder: placeholder, Hosts: []string{"example.com"}, Methods: []string{"POST"}, Paths: []string{"/v1/*/run"}}}
	if err := s.Replace(bindings, map[string]string{"KEY": value}); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestSpellingsAreMasked(t *testing.T) {
	m := &newSet(t).masker
	texts := []string{value, url.QueryEscape(value), `sk-aba\/ab+<abab>-0123456789abcdefghij-sk-aba`, `sk-aba/ab+\u003cabab\u003e-0123456789abcdefghij-sk-aba`, value + value[6:]}
	for _, before := range []string{"", "a", "ab"} {
		texts = append(texts, base64.StdEncoding.EncodeToString([]byte(before+value)), base64.URLEncoding.EncodeToString([]byte(before+value+"z")))
	}
	for _, text := range texts {
		if got := m.maskText(text); len(got) != len(text) || len(strings.ReplaceAll(got, "*", "")) > 8 {
			t.Errorf("%q became %q", text, got)
		}
	}
	if got := m.maskText(value[1:]); got != value[1:] {
		t.Errorf("other text became %q", got)
	}

	var named masker
	named.hide([]string{"Some-TOKEN-123"})
	header := http.Header{"X-Some-Token-123": {"a"}, "X-Other": {"b"}}
	if named.maskHeader(header); len(header) != 1 {
		t.Errorf("got the headers %v", header)
	}
}

func TestDelayDoesNotShowWhetherAGuessIsRight(t *testing.T) {
	m := &newSet(t).masker
	for length := 5; length < len(value); length++ {
		right, wrong := []byte(value[:length]), []byte(value[:length-1]+"!")
		if a, b := m.undecided(right), m.undecided(wrong); a != length || b != length {
			t.Fatalf("of %d characters, %d wait if they are right and %d if not", length, a, b)
		}
	}
}

// FuzzStream checks that how a body is split changes nothing.
func FuzzStream(f *testing.F) {
	f.Add([]byte("a "+value+value[6:]+" b\n"+value[:20]), []byte{1, 7, 30})
	f.Add([]byte(base64.StdEncoding.EncodeToString([]byte("u:"+value))), []byte{0})
	m := &newSet(f).masker
	f.Fuzz(func(t *testing.T, body, sizes []byte) {
		var got []byte
		s, rest := stream{masker: m}, body
		for i := 0; len(sizes) > 0 && len(rest) > 0; i++ {
			size := min(int(sizes[i%len(sizes)])+1, len(rest))
			got, rest = append(got, s.next(rest[:size], false)...), rest[size:]
		}
		if got = append(got, s.next(rest, true)...); !bytes.Equal(got, m.mask(body)) || bytes.Contains(got, []byte(value)) {
			t.Errorf("%q became %q", body, got)
		}
	})
}

// messages joins the fragments of each WebSocket message.
func messages(frames io.Reader) (all []string) {
	var message []byte
	for {
		first, left, err := readFrameHead(frames)
		var payload []byte
		if err == nil {
			payload, err = readPiece(frames, &left, left)
		}
		switch {
		case err != nil:
			return append(all, string(message))
		case first&frameControl != 0:
			all = append(all, string(payload))
		case first&frameFinal != 0:
			all, message = append(all, string(message)+string(payload)), nil
		default:
			message = append(message, payload...)
		}
	}
}

func TestWebSocketMessageIsMaskedAcrossFrames(t *testing.T) {
	const text, ping = 1, frameFinal | 9
	huge := strings.Repeat("x", maxMessage-5)
	sent := bytes.Join([][]byte{
		frame(text, []byte(value[:9])), frame(ping, []byte(value)), frame(0, nil), frame(frameFinal, []byte(value[9:]+"!")),
		frame(frameFinal|text, []byte(huge+value)),
	}, nil)
	stars := strings.Repeat("*", len(value))
	got := messages(&maskedBody{next: newSet(t).masker.webSocketFrames(bytes.NewReader(sent))})
	if strings.Join(got, ",") != stars+","+stars+"!,"+huge+stars+"," {
		t.Errorf("got %.100q", got)
	}
}

// FuzzFrames checks that a server's frames, whatever they are, bring the value in no message.
func FuzzFrames(f *testing.F) {
	f.Add(append(frame(1, []byte(value[:9])), frame(frameFinal, []byte(value[9:]))...))
	f.Add(append([]byte{0, 0, 0, 0, byte(len(value))}, value...))
	f.Add([]byte{1, 0, 0, 0, 2, 0x1f, 0x8b})
	m := &newSet(f).masker
	f.Fuzz(func(t *testing.T, sent []byte) {
		enveloped, _ := io.ReadAll(&maskedBody{next: m.envelopes(bytes.NewReader(sent))})
		for _, message := range append(messages(&maskedBody{next: m.webSocketFrames(bytes.NewReader(sent))}), string(enveloped)) {
			if strings.Contains(message, value) {
				t.Errorf("%q brought %q", sent, message)
			}
		}
	})
}

// FuzzRequest checks that the value is sent only with a request that a server takes for a bound one,
// however often it decodes and cleans the path.
func FuzzRequest(f *testing.F) {
	for _, line := range []string{"POST /v1/a/run", "POST /v1/%2e%2e/run", "POST /v1/..;/run", "POST https://example.com/v1/a%3F/run?b", "GET /v1/a/run"} {
		f.Add(line, "Authorization: Bearer "+placeholder)
		f.Add(line, "Authorization: basic "+base64.StdEncoding.EncodeToString([]byte("a:"+placeholder)))
	}
	s, covered := newSet(f), regexp.MustCompile(`^POST /v1/.+/run$`)
	target, _ := hostrule.ParseTarget("example.com", 443)
	f.Fuzz(func(t *testing.T, line, headers string) {
		req, err := http.ReadRequest(bufio.NewReader(strings.NewReader(line + " HTTP/1.1\r\n" + headers + "\r\n\r\n")))
		if err != nil {
			return
		}
		out, done, err := s.admit(target, req)
		if err != nil {
			return
		}
		defer done()
		changed := false
		for name, texts := range out.Header {
			changed = changed || strings.Join(texts, "") != strings.Join(req.Header[name], "")
		}
		seen, _, _ := strings.Cut(out.URL.RequestURI(), "?")
		for range 3 {
			seen = regexp.MustCompile(`;[^/]*|[?#].*`).ReplaceAllString(strings.ReplaceAll(seen, `\`, "/"), "")
			if changed && !covered.MatchString(out.Method+" "+path.Clean(seen)) {
				t.Fatalf("%q got the value, and can be read as %q", line, seen)
			}
			seen, _ = url.PathUnescape(seen)
		}
	})
}

func TestMatchPath(t *testing.T) {
	for text, want := range map[string]bool{
		"/v1/* /v1/a/b": true, "/v1/* /v1/": true, "/v1/* /v1": false, "/v1 /v1": true, "/v1 /v1/": false,
		"/*/a/*.git /x/a/a/y.git": true, "/a*a /a": false, "/*b*b /b": false, "/v1/* /v1/a/*": true, "/v1/a/* /v1/*": false,
	} {
		if pattern, path, _ := strings.Cut(text, " "); MatchPath(pattern, path) != want {
			t.Errorf("%s: want %t", text, want)
		}
	}
}
