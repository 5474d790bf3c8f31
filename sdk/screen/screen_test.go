package screen

import (
	"slices"
	"strings"
	"testing"
)

func tokensOf(pieces ...string) (tokens []string) {
	var s Splitter
	for _, piece := range pieces {
		s.Split([]byte(piece), func(token []byte) { tokens = append(tokens, string(token)) })
	}
	return tokens
}

func modesAfter(output string) *Modes {
	var m Modes
	new(Splitter).Split([]byte(output), m.See)
	return &m
}

func TestSequencesSurviveAnyCut(t *testing.T) {
	want := []string{"\x1b[?1049h", "a", "\x1b]0;title\a", "\a", "\x1bP+q544e\x1b\\", "\x1b(B", "\x1b[1", "\x1b=", "\x1b]x\n", "\n"}
	whole := strings.Join(want, "")
	for i := range whole {
		if got := tokensOf(whole[:i], whole[i:]); !slices.Equal(got, want) {
			t.Errorf("cut at %d: got %q", i, got)
		}
	}
	if got := tokensOf("\x1b]" + strings.Repeat("x", longestSequence)); len(got) != 1 {
		t.Errorf("a sequence with no end gave %d tokens", len(got))
	}
}

func TestTransient(t *testing.T) {
	for want, tokens := range map[bool][]string{
		true:  {"\a", "\x1b[6n", "\x1b[>c", "\x1b[?u", "\x1b[?2026$p", "\x1b[18t", "\x1b[?4m", "\x1b]11;?\a", "\x1b]4;1;?\a", "\x1b]52;c;eA==\a", "\x1bP+q544e\x1b\\"},
		false: {"6n", "\x1b[2J", "\x1b[1;1H", "\x1b[31m", "\x1b[22;0t", "\x1b[>1u", "\x1b[2 q", "\x1b]0;why?\a", "\x1bc"},
	} {
		for _, token := range tokens {
			if Transient([]byte(token)) != want {
				t.Errorf("%q: want %t", token, want)
			}
		}
	}
}

func TestLeaveUndoesOnlyWhatIsSet(t *testing.T) {
	for output, want := range map[string]string{
		"plain\x1b[31m\x1b[0m\x1b[?1049h\x1b[?1049l": "",
		"\x1b[?1049h\x1b[?25l\x1bc":                  "",
		"\x1b[?1000;1006h\x1b[?25l":                  "\x1b[?1000l\x1b[?1006l\x1b[?25h",
		"\x1b[>1u\x1b[?1049h\x1b[>3u\x1b[>4;2m":      "\x1b[>4m\x1b[<u\x1b[?1049l\x1b[<u",
		"\x1b=\x1b[2;9r":                             noMargins + "\x1b>",
	} {
		m := modesAfter(output)
		if got := string(m.Leave()); got != want {
			t.Errorf("after %q: got %q, want %q", output, got, want)
		}
		if got := string(modesAfter(string(m.Enter())).Leave()); got != want {
			t.Errorf("after entering the modes of %q: got %q, want %q", output, got, want)
		}
	}
}

func TestReplayKeepsOldModes(t *testing.T) {
	var r Recent
	new(Splitter).Split([]byte("\x1b[?1049h\x1b[?2004h"+strings.Repeat("a line\r\n", recentSize)+"end"), r.Add)
	output, whole := r.Replay()
	text := string(output)
	if whole || len(text) > 2*recentSize+100 || !strings.HasPrefix(text, "\x1b[?1049h\x1b[?2004ha line") || !strings.HasSuffix(text, "end") {
		t.Errorf("got %d bytes that begin %.40q, and whole is %t", len(text), text, whole)
	}
}
