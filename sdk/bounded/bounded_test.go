package bounded

import (
	"io"
	"strings"
	"testing"
)

func TestTailKeepsTheEndAsValidUTF8(t *testing.T) {
	const limit = 8 << 10
	var tail Tail
	for _, text := range []string{"first", strings.Repeat("é", limit), "end"} {
		if n, err := io.WriteString(&tail, text); n != len(text) || err != nil {
			t.Fatalf("wrote %d of %d bytes: %v", n, len(text), err)
		}
	}
	if got, want := tail.String(), "?"+strings.Repeat("é", limit/2-2)+"end"; got != want {
		t.Errorf("got %d bytes, %.10q...; want %d, %.10q...", len(got), got, len(want), want)
	}
}

func TestWriterRefusesEverythingAfterAnOverflow(t *testing.T) {
	var kept strings.Builder
	writer := Writer{To: &kept, Left: 4}
	for _, step := range []struct {
		text string
		fits bool
	}{{"abc", true}, {"de", false}, {"f", false}} {
		if _, err := io.WriteString(&writer, step.text); (err == nil) != step.fits || (writer.Left < 0) == step.fits {
			t.Errorf("writing %q gave %v, and Left is %d", step.text, err, writer.Left)
		}
	}
	if got := kept.String(); got != "abc" {
		t.Errorf("kept %q, want abc", got)
	}
}
