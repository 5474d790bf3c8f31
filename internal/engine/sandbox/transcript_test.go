package sandbox

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestTranscriptMasksSecretsHoweverTheyArrive(t *testing.T) {
	const token, key = "hunter2-token", "-----BEGIN-----\nc2VjcmV0a2V5\n{\n"
	var lines []string
	output := newTranscript([]string{token, key, "2-token-more", ""}, func(line string) { lines = append(lines, line) })
	stream := output.stream()
	padding := strings.Repeat("x", maxLine-3)
	for _, b := range fmt.Appendf(nil, "a %s b\r%s%s-more\n%s\n%s%s\nlast", token, key, token, base64.StdEncoding.EncodeToString([]byte(token+"\n")), padding, token) {
		if _, err := stream.Write([]byte{b}); err != nil {
			t.Fatal(err)
		}
	}
	tail := output.finish()
	want := []string{"a *** b", "***", "***", "{", "***", "***bgo=", padding + "***…", "last"}
	if !slices.Equal(lines, want) {
		t.Errorf("got  %.40q\nwant %.40q", lines, want)
	}
	if !strings.HasSuffix(tail, "\n  last") {
		t.Errorf("the tail is %q", tail)
	}
}
