package archive_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/archive"
)

type entry struct {
	kind       byte
	name, data string
	mode       int64
}

func file(name, content string) entry    { return entry{tar.TypeReg, name, content, 0o644} }
func folder(name string) entry           { return entry{tar.TypeDir, name, "", 0o755} }
func link(name, target string) entry     { return entry{tar.TypeSymlink, name, target, 0o777} }
func hardLink(name, target string) entry { return entry{tar.TypeLink, name, target, 0o644} }
func (e entry) with(mode int64) entry    { e.mode = mode; return e }

var stamp = time.Unix(1_600_000_000, 123_456_789)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func build(t testing.TB, entries ...entry) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		header := &tar.Header{Typeflag: e.kind, Name: e.name, Mode: e.mode, ModTime: stamp, Format: tar.FormatPAX}
		if e.kind == tar.TypeReg {
			header.Size = int64(len(e.data))
		} else {
			header.Linkname = e.data
		}
		must(t, w.WriteHeader(header))
		_, err := io.WriteString(w, e.data[:header.Size])
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

// newRoot returns a folder that holds entries, and has a sibling, "outside",
// which must be unchanged when the test ends.
func newRoot(t testing.TB, entries ...entry) *os.Root {
	base := t.TempDir()
	inside, outside := filepath.Join(base, "inside"), filepath.Join(base, "outside")
	must(t, os.Mkdir(inside, 0o755))
	must(t, os.Mkdir(outside, 0o755))
	must(t, os.WriteFile(filepath.Join(outside, "secret"), []byte("s"), 0o600))
	before := describe(t, outside)
	root, err := os.OpenRoot(inside)
	must(t, err)
	t.Cleanup(func() {
		must(t, root.Close())
		siblings, err := os.ReadDir(base)
		must(t, err)
		if diff := cmp.Diff(before, describe(t, outside)); diff != "" || len(siblings) != 2 {
			t.Errorf("written outside the root: %v\n%s", siblings, diff)
		}
		_ = filepath.WalkDir(inside, func(name string, d fs.DirEntry, _ error) error {
			if d.IsDir() {
				_ = os.Chmod(name, 0o700)
			}
			return nil
		})
	})
	must(t, archive.Unpack(bytes.NewReader(build(t, entries...)), root))
	return root
}

func describe(t testing.TB, dir string) (lines []string) {
	must(t, filepath.WalkDir(dir, func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == dir {
			return err
		}
		info, err := d.Info()
		must(t, err)
		line := fmt.Sprintf("%s %v", name[len(dir)+1:], info.Mode())
		if target, err := os.Readlink(name); err == nil {
			line = name[len(dir)+1:] + " -> " + target
		} else if info.Mode().IsRegular() {
			content, err := os.ReadFile(name)
			must(t, err)
			line += " " + string(content)
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

func TestRoundTrip(t *testing.T) {
	source := newRoot(t,
		folder("top"), file("top/run", "#!").with(0o755), link("top/out", "../../outside"),
		folder("top/locked").with(0o555), file("top/locked/f", "ro").with(0o444), folder("top/empty"),
		file("top/"+strings.Repeat("é", 100)+"\n", ""), file("top/big", strings.Repeat("x", 300_000)))
	want := describe(t, filepath.Join(source.Name(), "top"))
	must(t, unix.Mkfifo(filepath.Join(source.Name(), "top/fifo"), 0o600))

	var packed bytes.Buffer
	must(t, archive.Pack(&packed, source, "top", "copy"))
	target := newRoot(t)
	for range 2 { // the second time over read-only files and folders
		must(t, archive.Unpack(bytes.NewReader(packed.Bytes()), target))
	}
	if diff := cmp.Diff(want, describe(t, filepath.Join(target.Name(), "copy"))); diff != "" {
		t.Error(diff)
	}
	for _, name := range []string{"run", "out", "locked", "locked/f"} {
		info, err := target.Lstat("copy/" + name)
		must(t, err)
		if !info.ModTime().Equal(stamp) {
			t.Errorf("%s was modified at %v, want %v", name, info.ModTime(), stamp)
		}
	}
}

func TestUnpack(t *testing.T) {
	for name, c := range map[string]struct {
		before, entries []entry
		code            sdk.Code
		want            []string
	}{
		"absolute":            {entries: []entry{file("/f", "x")}, code: sdk.CodeDenied},
		"dot dot":             {entries: []entry{file("a/../../outside/f", "x")}, code: sdk.CodeDenied},
		"device":              {entries: []entry{{kind: tar.TypeChar, name: "null"}}, code: sdk.CodeDenied},
		"hard link out":       {entries: []entry{hardLink("h", "../outside/secret")}, code: sdk.CodeDenied},
		"file as destination": {entries: []entry{file(".", "x")}, code: sdk.CodeInvalid},
		"hard link through link": {
			entries: []entry{link("l", "../outside"), hardLink("h", "l/secret")},
			code:    sdk.CodeDenied, want: []string{"l -> ../outside"},
		},
		"through own link": {
			entries: []entry{link("l", "../outside"), file("l/f", "x")},
			code:    sdk.CodeDenied, want: []string{"l -> ../outside"},
		},
		"through link that took a folder's place": {
			entries: []entry{folder("l"), link("l", "../outside"), file("l/f", "x")},
			code:    sdk.CodeDenied, want: []string{"l -> ../outside"},
		},
		"through inner link": {
			before: []entry{folder("d"), link("l", "d")}, entries: []entry{file("l/f", "x")},
			code: sdk.CodeDenied, want: []string{"d drwxr-xr-x", "l -> d"},
		},
		"file replaces link": {
			before: []entry{link("l", "../outside/secret")}, entries: []entry{file("l", "x")},
			want: []string{"l -rw-r--r-- x"},
		},
		"folder replaces link": {
			before: []entry{link("l", "../outside")}, entries: []entry{folder("l"), file("l/f", "x")},
			want: []string{"l drwxr-xr-x", "l/f -rw-r--r-- x"},
		},
		"file replaces empty folder": {
			before: []entry{folder("d")}, entries: []entry{file("d", "x")}, want: []string{"d -rw-r--r-- x"},
		},
		"file spares full folder": {
			before: []entry{folder("d"), file("d/f", "x")}, entries: []entry{file("d", "y")},
			code: sdk.CodeInvalid, want: []string{"d drwxr-xr-x", "d/f -rw-r--r-- x"},
		},
		"setuid": {entries: []entry{file("f", "x").with(0o6755)}, want: []string{"f -rwxr-xr-x x"}},
		"hard links": {
			entries: []entry{file("a", "x"), hardLink("b", "a"), hardLink("a", "a")},
			want:    []string{"a -rw-r--r-- x", "b -rw-r--r-- x"},
		},
		"back into a read-only folder": {
			entries: []entry{folder("./"), folder("d").with(0o500), file("e", ""), file("d/f", "x")},
			want:    []string{"d dr-x------", "d/f -rw-r--r-- x", "e -rw-r--r-- "},
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := newRoot(t, c.before...)
			if err := archive.Unpack(bytes.NewReader(build(t, c.entries...)), root); sdk.CodeOf(err) != c.code {
				t.Errorf("got %v (%s), want code %q", err, sdk.CodeOf(err), c.code)
			}
			if diff := cmp.Diff(c.want, describe(t, root.Name())); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestCutArchiveKeepsFilesWhole(t *testing.T) {
	content := strings.Repeat("new", 400)
	whole := build(t, file("f", content))
	for size := 0; size < len(whole); size += 128 {
		root := newRoot(t, file("f", "old"))
		if err := archive.Unpack(bytes.NewReader(whole[:size]), root); sdk.CodeOf(err) != sdk.CodeInvalid {
			t.Errorf("cut at %d: got %v, want it invalid", size, err)
		}
		got := strings.Join(describe(t, root.Name()), "\n")
		if got != "f -rw-r--r-- old" && got != "f -rw-r--r-- "+content {
			t.Errorf("cut at %d left %q", size, got)
		}
	}
}

func TestPackRefusals(t *testing.T) {
	root := newRoot(t, link("l", "../outside"))
	must(t, unix.Mkfifo(filepath.Join(root.Name(), "fifo"), 0o600))
	for name, want := range map[string]sdk.Code{
		"l": "", "missing": sdk.CodeNotFound, "fifo": sdk.CodeInvalid, "l/secret": sdk.CodeDenied, "../outside": sdk.CodeDenied,
	} {
		if err := archive.Pack(io.Discard, root, name, "x"); sdk.CodeOf(err) != want {
			t.Errorf("%s: got %v, want code %q", name, err, want)
		}
	}
}

// meddler calls a function before the first write.
type meddler struct {
	bytes.Buffer
	once func()
}

func (m *meddler) Write(p []byte) (int, error) {
	if m.Len() == 0 {
		m.once()
	}
	return m.Buffer.Write(p)
}

func TestPackFileThatChangesSize(t *testing.T) {
	const size = 1 << 20
	for newSize, want := range map[int64]int{size / 2: size / 2, size * 2: size} {
		source, target := newRoot(t, file("f", strings.Repeat("x", size))), newRoot(t)
		out := &meddler{once: func() { must(t, os.Truncate(filepath.Join(source.Name(), "f"), newSize)) }}
		must(t, archive.Pack(out, source, "f", "f"))
		must(t, archive.Unpack(out, target))
		got, err := target.ReadFile("f")
		must(t, err)
		if string(got) != strings.Repeat("x", want) {
			t.Errorf("resized to %d: got %d bytes, want %d of the original", newSize, len(got), want)
		}
	}
}

// FuzzUnpack relies on newRoot to notice writes outside.
func FuzzUnpack(f *testing.F) {
	f.Add([]byte{1, 0, 4, 0, 2, 0}, []byte{})
	f.Add([]byte{2, 0, 0, 3, 1, 5}, build(f, link("l", "../outside"), file("l/f", "x")))
	f.Fuzz(func(t *testing.T, recipe, raw []byte) {
		// Checksums stop most mutations of raw bytes, so entries are drawn too.
		names := []string{"a", "b", "a/secret", "a/b", "../outside", "../outside/secret", "..", "a/outside/secret", "."}
		kinds := []func(name, data string) entry{file, link, func(name, _ string) entry { return folder(name) }, hardLink}
		var entries []entry
		for ; len(recipe) >= 3; recipe = recipe[3:] {
			entries = append(entries, kinds[int(recipe[0])%len(kinds)](names[int(recipe[1])%len(names)], names[int(recipe[2])%len(names)]))
		}
		root := newRoot(t)
		_ = archive.Unpack(bytes.NewReader(build(t, entries...)), root)
		if !bytes.Contains(raw, []byte("GNU.sparse")) { // a few bytes could fill the disk
			_ = archive.Unpack(bytes.NewReader(raw), root)
		}
	})
}

func BenchmarkUnpack20000Files(b *testing.B) {
	var entries []entry
	for i := range 20_000 {
		entries = append(entries, file(fmt.Sprintf("src/pkg%d/f%d", i/50, i), "package x\n"))
	}
	packed := build(b, entries...)
	for b.Loop() {
		must(b, archive.Unpack(bytes.NewReader(packed), newRoot(b)))
	}
}

// watchedReader looks at the destination each time that the archive is waited for.
type watchedReader struct {
	io.Reader
	look func()
}

func (r watchedReader) Read(p []byte) (int, error) {
	r.look()
	return r.Reader.Read(p[:min(len(p), 8<<10)])
}

// A guest may be read, or killed, while it waits for the rest of a file.
func TestNoPartOfAFileEverHasItsName(t *testing.T) {
	for _, size := range []int{20 << 10, 300 << 10} {
		root, packed := newRoot(t), build(t, file("new", strings.Repeat("n", size)))
		look := func() {
			if info, err := root.Lstat("new"); err == nil && info.Size() != int64(size) {
				t.Fatalf("%d of %d bytes are there", info.Size(), size)
			}
		}
		if err := archive.Unpack(watchedReader{bytes.NewReader(packed[:size]), look}, root); sdk.CodeOf(err) != sdk.CodeInvalid {
			t.Errorf("a cut archive gave %v", err)
		}
		if left := describe(t, root.Name()); len(left) > 0 {
			t.Errorf("a cut archive left %q", left)
		}
		must(t, archive.Unpack(watchedReader{bytes.NewReader(packed), look}, root))
		_, err := root.Lstat("new")
		must(t, err)
	}
}
