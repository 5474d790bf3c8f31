package journal

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
)

// disk is a job's folder, which takes half of each write while it is full.
type disk struct {
	files map[string]string
	full  bool
}

type file struct {
	*disk
	name string
}

func (f file) Write(p []byte) (int, error) {
	if f.full {
		f.files[f.name] += string(p[:len(p)/2])
		return len(p) / 2, errors.New("no space")
	}
	f.files[f.name] += string(p)
	return len(p), nil
}

func (file) Close() error { return nil }

// reader returns a function that reads on, and spells out what it got.
func (d *disk) reader(t *testing.T) func(Entry) string {
	var got []string
	r := Reader{
		Read: func(name string, from int64) ([]byte, error) { return []byte(d.files[name][from:]), nil },
		Emit: func(p Piece) error {
			got = append(got, fmt.Sprintf("%d:%s-%d", p.Offset, p.Data, p.Dropped))
			return nil
		},
	}
	return func(e Entry) string {
		got = nil
		if err := r.Advance(e, slices.Collect(maps.Keys(d.files))); err != nil {
			t.Fatal(err)
		}
		return strings.Join(got, " ")
	}
}

func want(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFullDiskLeavesAGap(t *testing.T) {
	d := &disk{files: map[string]string{}}
	w := Writer{Create: func(name string) (io.WriteCloser, error) { return file{d, name}, nil }}
	for i, text := range []string{"one", "two", "three", "four"} {
		d.full = i%2 == 1
		w.Append(false, []byte(text))
	}
	want(t, d.reader(t)(Entry{Exit: &Exit{Output: w.Offset}}), "0:one-0 3:-3 6:three-0 11:-4")
}

func TestUnfinishedRecordWaits(t *testing.T) {
	d := &disk{files: map[string]string{}}
	next := d.reader(t)
	for _, step := range [][2]string{{"1", ""}, {" 3\nab", ""}, {"c2 1", "0:abc-0"}, {"\nd", "3:d-0"}} {
		d.files["0.log"] += step[0]
		want(t, next(Entry{}), step[1])
	}
}

func TestDamageIsSkipped(t *testing.T) {
	for _, damage := range []string{"1 -5\nx", "1 99999999999999999999\nx", "3 1\nx", "\n\n", "1 0\n"} {
		d := &disk{files: map[string]string{"0.log": "1 1\na" + damage, "9.log": "2 1\nb", "-1.log": "1 1\nx", "09.log": "1 1\nx", "5": "1 1\nx"}}
		want(t, d.reader(t)(Entry{}), "0:a-0 1:-8 9:b-0")
	}
}

func TestDamagedExitIsNoSuccess(t *testing.T) {
	want(t, Parse("a", "", "0 exited 0 1\n", false).Status(), "ended")
	for _, text := range []string{"", "0", "0 exited 0 1", "256 exited 0 1\n", "0 fine 0 1\n", "0 exited -1 1\n"} {
		want(t, Parse("a", "{", text, false).Status(), "lost")
	}
}
