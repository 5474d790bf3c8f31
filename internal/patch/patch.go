// Package patch writes changes to files in git's format, and merges texts.
package patch

import (
	"bufio"
	"crypto/sha1"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff/lcs"
)

// MaxText is the size of the largest file that is held in memory to be
// compared by lines. A larger one counts as binary, and is streamed.
const MaxText = 8 << 20

// maxLines is a similar limit, since each line takes memory of its own.
const maxLines = 500_000

// Mode is a file's kind, as git writes it.
type Mode string

// The modes.
const (
	Regular    Mode = "100644"
	Executable Mode = "100755"
	Link       Mode = "120000"
)

// Version is one side of a change. The zero value is no file.
type Version struct {
	Path    string
	Mode    Mode
	Content *io.SectionReader // a link's is its target; nil if it is not known
}

// File is a change to one file.
type File struct {
	Old, New    Version
	SameContent bool // then neither Content is needed
	Similarity  int  // of a rename, in percent

	// UTF8 makes text in any other encoding count as binary.
	UTF8 bool
}

// Stat sums up a change.
type Stat struct {
	Added, Removed int // lines
	Binary         bool
}

// Text reads content, and reports whether it can be compared by lines.
func Text(content *io.SectionReader) (text string, ok bool, err error) {
	if content.Size() > MaxText {
		return "", false, nil
	}
	var all strings.Builder
	all.Grow(int(content.Size()))
	_, err = io.Copy(&all, fromStart(content))
	text = all.String()
	return text, err == nil && !strings.Contains(text, "\x00") && strings.Count(text, "\n") <= maxLines, err
}

func fromStart(content *io.SectionReader) io.Reader {
	return io.NewSectionReader(content, 0, content.Size())
}

// Write writes the change as `git diff --binary` would. If a content is not
// known, it says only that the files differ, which `git apply` refuses.
func (f File) Write(to io.Writer) (Stat, error) {
	if f.Old.Mode != "" && f.New.Mode != "" && (f.Old.Mode == Link) != (f.New.Mode == Link) {
		removal, err := File{Old: f.Old, UTF8: f.UTF8}.Write(to)
		if err != nil {
			return removal, err
		}
		addition, err := File{New: f.New, UTF8: f.UTF8}.Write(to)
		return Stat{addition.Added, removal.Removed, addition.Binary || removal.Binary}, err
	}
	w := bufio.NewWriter(to)
	f.writeHeader(w)
	stat, err := f.writeContent(w)
	if err != nil {
		return stat, err
	}
	return stat, w.Flush()
}

func (f File) writeHeader(w io.Writer) {
	from, to := f.Old.Path, f.New.Path
	if from == "" || to == "" {
		from, to = from+to, from+to
	}
	fmt.Fprintf(w, "diff --git %s %s\n", Quote("a/"+from), Quote("b/"+to))
	switch {
	case f.Old.Mode == "":
		fmt.Fprintf(w, "new file mode %s\n", f.New.Mode)
	case f.New.Mode == "":
		fmt.Fprintf(w, "deleted file mode %s\n", f.Old.Mode)
	case f.Old.Mode != f.New.Mode:
		fmt.Fprintf(w, "old mode %s\nnew mode %s\n", f.Old.Mode, f.New.Mode)
	}
	if from != to {
		fmt.Fprintf(w, "similarity index %d%%\nrename from %s\nrename to %s\n", f.Similarity, Quote(from), Quote(to))
	}
}

func (f File) writeContent(w io.Writer) (Stat, error) {
	if f.SameContent {
		return Stat{}, nil
	}
	var texts, ids [2]string
	binary := false
	for i, v := range []*Version{&f.Old, &f.New} {
		if v.Mode == "" {
			v.Content = io.NewSectionReader(strings.NewReader(""), 0, 0)
		}
		if v.Content == nil {
			fmt.Fprintf(w, "Files %s and %s differ\n", f.Old.label("a/"), f.New.label("b/"))
			return Stat{}, nil
		}
		text, isText, err := Text(v.Content)
		if err == nil {
			ids[i], err = v.objectID()
		}
		if err != nil {
			return Stat{}, err
		}
		texts[i], binary = text, binary || !isText || f.UTF8 && !utf8.ValidString(text)
	}
	index := "index " + ids[0] + ".." + ids[1]
	if f.Old.Mode == f.New.Mode {
		index += " " + string(f.New.Mode)
	}
	fmt.Fprintln(w, index)
	if binary {
		return Stat{Binary: true}, writeBinary(w, f.New.Content)
	}
	a, b := splitLines(texts[0]), splitLines(texts[1])
	edits := compare(a, b)
	if len(edits) > 0 {
		fmt.Fprintf(w, "--- %s\n+++ %s\n", endName(f.Old.label("a/")), endName(f.New.label("b/")))
		writeHunks(w, a, b, edits)
	}
	added, removed := count(edits)
	return Stat{Added: added, Removed: removed}, nil
}

func (v Version) label(prefix string) string {
	if v.Mode == "" {
		return "/dev/null"
	}
	return Quote(prefix + v.Path)
}

// endName marks the end of a name with spaces, where a date could follow.
func endName(label string) string {
	if strings.Contains(label, " ") {
		return label + "\t"
	}
	return label
}

// objectID is git's name for the content, by which it checks a binary patch.
func (v Version) objectID() (string, error) {
	if v.Mode == "" {
		return strings.Repeat("0", 2*sha1.Size), nil
	}
	hash := sha1.New()
	fmt.Fprintf(hash, "blob %d\x00", v.Content.Size())
	_, err := io.Copy(hash, fromStart(v.Content))
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

func writeHunks(w io.Writer, a, b []string, edits []lcs.Diff) {
	const context = 3
	write := func(mark string, lines []string) {
		for _, line := range lines {
			if !strings.HasSuffix(line, "\n") {
				line += "\n\\ No newline at end of file\n"
			}
			fmt.Fprint(w, mark, line)
		}
	}
	for len(edits) > 0 {
		n := 1
		for n < len(edits) && edits[n].Start-edits[n-1].End <= 2*context {
			n++
		}
		first, last := edits[0], edits[n-1]
		before, after := min(context, first.Start), min(context, len(a)-last.End)
		fmt.Fprintf(w, "@@ -%s +%s @@\n", span(first.Start-before, last.End+after), span(first.ReplStart-before, last.ReplEnd+after))
		at := first.Start - before
		for _, e := range edits[:n] {
			write(" ", a[at:e.Start])
			write("-", a[e.Start:e.End])
			write("+", b[e.ReplStart:e.ReplEnd])
			at = e.End
		}
		write(" ", a[at:at+after])
		edits = edits[n:]
	}
}

func span(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(end)
	default:
		return fmt.Sprintf("%d,%d", start+1, end-start)
	}
}

// Quote writes a path as git does: unchanged, or else as a C string.
func Quote(path string) string {
	var quoted strings.Builder
	for _, c := range []byte(path) {
		switch i := strings.IndexByte("\a\b\t\n\v\f\r\"\\", c); {
		case i >= 0:
			quoted.WriteString(`\` + `abtnvfr"\`[i:i+1])
		case c < ' ' || c > '~':
			fmt.Fprintf(&quoted, `\%03o`, c)
		default:
			quoted.WriteByte(c)
		}
	}
	// Git leaves a folder that ends in a space bare, but cannot always read that back.
	if quoted.Len() == len(path) && !strings.Contains(path, " /") {
		return path
	}
	return `"` + quoted.String() + `"`
}
