package patch

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestMerge(t *testing.T) {
	lines := func(letters string) string { return strings.Join(strings.Split(letters, ""), "\n") + "\n" }
	for _, c := range []struct{ ours, theirs, want string }{
		{"Abcde", "abcdE", "AbcdE"},
		{"Abcde", "AbcdE", "AbcdE"},
		{"xabcde", "abdey", "xabdey"},
		{"Abcde", "Xbcde", ""},
		{"Abcde", "aBcde", ""},
		{"abcdex", "abcdey", ""},
		{"ae", "abCde", ""},
	} {
		got, ok := Merge(lines("abcde"), lines(c.ours), lines(c.theirs))
		if ok != (c.want != "") || ok && got != lines(c.want) {
			t.Errorf("%+v: got %q, %v", c, got, ok)
		}
	}
}

func TestManyEditsStaySeparate(t *testing.T) {
	text := func(edited ...int) string {
		var all strings.Builder
		for i := range 5000 {
			fmt.Fprint(&all, i)
			for _, remainder := range edited {
				if i%10 == remainder {
					all.WriteString(" edited")
				}
			}
			all.WriteString("\n")
		}
		return all.String()
	}
	if added, removed := count(compare(splitLines(text()), splitLines(text(0)))); added != 500 || removed != 500 {
		t.Errorf("got +%d -%d", added, removed)
	}
	if got, ok := Merge(text(), text(0), text(5)); !ok || got != text(0, 5) {
		t.Errorf("the merge is wrong, or failed (%v)", !ok)
	}
}

// endless is content that takes no memory.
type endless struct{}

func (endless) ReadAt(p []byte, _ int64) (int, error) {
	for i := range p {
		p[i] = '\n'
	}
	return len(p), nil
}

func TestLargeTextIsStreamedAsBinary(t *testing.T) {
	for size, want := range map[int64]Stat{10: {Added: 10}, maxLines + 1: {Binary: true}, MaxText + 1: {Binary: true}} {
		stat, err := File{New: Version{"f", Regular, io.NewSectionReader(endless{}, 0, size)}}.Write(io.Discard)
		if err != nil || stat != want {
			t.Errorf("%d lines: got %+v, %v", size, stat, err)
		}
	}
}
