package changes

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
)

// interrupt runs do until just before the first step that stops at, with no
// cleanup, as a kill does. It reports whether that step came.
func interrupt(stops func(step, name string) bool, do func()) (cut bool) {
	type kill struct{}
	defer func(usual func(string, string)) {
		checkpoint = usual
		if reason := recover(); reason != nil {
			if _, cut = reason.(kill); !cut {
				panic(reason)
			}
		}
	}(checkpoint)
	checkpoint = func(step, name string) {
		if stops(step, name) {
			panic(kill{})
		}
	}
	do()
	return false
}

// atStep counts the steps that a kill can tell apart.
func atStep(n int) func(string, string) bool {
	return func(step, _ string) bool {
		if step != "flush" {
			n--
		}
		return n < 0
	}
}

func afterLastMove() func(string, string) bool {
	var done bool
	return func(step, name string) (stop bool) {
		stop, done = done, step == "rename" && name == "n/renamed"
		return stop
	}
}

// complexPull is a pull with every kind of move, into a folder with edits of its own.
type complexPull struct {
	Copy
	inside        string
	before, after []string
}

const lines = "1\n2\n3\n4\n5\n6\n7\n"

func newComplexPull(t *testing.T) *complexPull {
	dir := fixture.Tree{"merged": "m\n" + lines, "renamed": lines, "d/gone": "gone", "link": "->merged", "folder/e/f": "f", "file": "file"}.Into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	for _, name := range []string{"renamed", "d", "link", "folder", "file"} {
		fixture.Must(t, os.RemoveAll(inside+"/"+name))
	}
	pulled := fixture.Tree{"merged": "M\n" + lines, "n/renamed": lines, "link": "->file", "folder": "x", "file/new\xff": "new"}
	pulled.Into(t, inside)
	fixture.Tree{"merged": "m\n" + lines + "host\n", "renamed": lines + "host\n"}.Into(t, dir)
	pulled["merged"] += "host\n"
	pulled["n/renamed"] += "host\n"
	return &complexPull{Copy: c, inside: inside, before: state(t, dir), after: state(t, pulled.Into(t, t.TempDir()))}
}

// pullUntil pulls, and is interrupted before it records that at the latest.
func (g *complexPull) pullUntil(t *testing.T, stops func(step, name string) bool) bool {
	t.Helper()
	p := pullOf(t, g.Copy)
	return interrupt(stops, func() { fixture.Must(t, p.Apply(t.Context())) })
}

func (g *complexPull) pull(t *testing.T) *Pull {
	t.Helper()
	p, err := workOf(t, g.Copy).PlanPull(t.Context())
	fixture.Must(t, err)
	fixture.Same(t, p.Conflicts, nil)
	fixture.Must(t, p.Apply(t.Context()))
	g.Held = p.Held()
	fixture.Must(t, p.Close())
	fixture.Same(t, summary(workOf(t, g.Copy)), nil)
	fixture.Same(t, g.leftovers(t), nil)
	return p
}

func (g *complexPull) leftovers(t *testing.T) (names []string) {
	for _, pattern := range []string{g.Source + "/" + stagePrefix + "*", g.Journals + "/*", receiptOf(g.Baseline) + "*"} {
		found, err := filepath.Glob(pattern)
		fixture.Must(t, err)
		names = append(names, found...)
	}
	return names
}

func (g *complexPull) read(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(g.Source + "/" + name)
	fixture.Must(t, err)
	return string(content)
}

func (g *complexPull) recovered(t *testing.T) string {
	t.Helper()
	notes, err := RecoverFolder(t.Context(), g.Source, g.Journals)
	fixture.Must(t, err)
	return strings.Join(notes, "\n")
}

func TestPullInterruptedAtEveryStep(t *testing.T) {
	if testing.Short() {
		t.Skip("tries many cases on disk")
	}
	var undone, finished int
	for n, cut := 0, true; cut; n++ {
		g := newComplexPull(t)
		whole := scanned(t, g.Source).Digest()
		cut = g.pullUntil(t, atStep(n))
		if n%2 == 0 { // or else the pull does it
			g.recovered(t)
			if scanned(t, g.Source).Digest() == whole {
				undone++
			} else {
				finished++
				fixture.Same(t, state(t, g.Source), g.after)
			}
		}
		g.pull(t)
		fixture.Same(t, state(t, g.Source), g.after)
	}
	if undone < 5 || finished < 2 {
		t.Errorf("%d were undone and %d finished", undone, finished)
	}
}

func TestRecoveryInterruptedAtEveryStep(t *testing.T) {
	if testing.Short() {
		t.Skip("tries many cases on disk")
	}
	for n, cut := 0, true; cut; n++ {
		g := newComplexPull(t)
		fixture.Same(t, g.pullUntil(t, afterLastMove()), true)
		root, err := os.OpenRoot(g.Source)
		fixture.Must(t, err)
		h := hostFolder{root}
		cut = interrupt(atStep(n), func() {
			_, err := h.recoverStage(t.Context(), g.Journals, h.stages()[0])
			fixture.Must(t, err)
		})
		fixture.Must(t, root.Close())
		g.recovered(t)
		fixture.Same(t, state(t, g.Source), g.before)
		fixture.Same(t, g.leftovers(t), nil)
	}
}

func TestEditsAfterAnInterruptedPullAreKept(t *testing.T) {
	if testing.Short() {
		t.Skip("tries many cases on disk")
	}
	for n, cut := 0, true; cut; n++ {
		g := newComplexPull(t)
		cut = g.pullUntil(t, atStep(n))
		edited := map[string]bool{}
		for _, name := range []string{"merged", "renamed", "n/renamed", "file/new\xff"} {
			if content, err := os.ReadFile(g.Source + "/" + name); err == nil {
				fixture.Tree{name: string(content) + "later\n"}.Into(t, g.Source)
				edited[filepath.Base(name)] = true
			}
		}
		g.pull(t)
		for name, want := range map[string]string{"merged": "M\n" + lines + "host\n", "n/renamed": lines + "host\n", "file/new\xff": "new"} {
			if edited[filepath.Base(name)] {
				want += "later\n"
			}
			fixture.Same(t, g.read(t, name), want)
		}
		fixture.Same(t, len(state(t, g.Source)), len(g.after))
	}
}

func TestRecoveryOverwritesNothingAndDropsNothing(t *testing.T) {
	g := newComplexPull(t)
	g.pullUntil(t, afterLastMove())
	fixture.Must(t, os.RemoveAll(g.Source+"/n"))
	fixture.Tree{"renamed": "another"}.Into(t, g.Source)
	note := g.recovered(t)
	beside := strings.TrimSuffix(note[strings.LastIndex(note, " ")+1:], ".")
	fixture.Same(t, g.read(t, beside), lines+"host\n")
	fixture.Same(t, g.read(t, "renamed"), "another")
	fixture.Same(t, g.leftovers(t), nil)
}

func TestUnrecordedPullIsTheBaseOfTheNext(t *testing.T) {
	g := newComplexPull(t)
	fixture.Same(t, g.pullUntil(t, func(string, string) bool { return false }), false)
	for _, c := range pullOf(t, g.Copy).Pulled { // a dry run
		fixture.Same(t, c.Outcome, Present)
	}
	fixture.Tree{"merged": "again\n" + lines, "file/new\xff": "newer"}.Into(t, g.inside)
	g.pull(t)
	fixture.Same(t, g.read(t, "merged"), "again\n"+lines+"host\n")
	fixture.Same(t, g.read(t, "file/new\xff"), "newer")

	// An editor saves what it had before the pull.
	g = newComplexPull(t)
	g.pullUntil(t, func(string, string) bool { return false })
	fixture.Tree{"merged": "m\n" + lines + "host\nlater\n"}.Into(t, g.Source)
	g.pull(t)
	fixture.Same(t, g.read(t, "merged"), "M\n"+lines+"host\nlater\n")
}

func TestInterruptedPullIsFoundFromOtherFolders(t *testing.T) {
	for name, from := range map[string]func(*complexPull) string{
		"above": func(g *complexPull) string { return filepath.Dir(g.Source) },
		"below": func(g *complexPull) string { return g.Source + "/file" },
		"moved": func(g *complexPull) string {
			fixture.Must(t, os.Rename(g.Source, g.Source+"-moved"))
			g.Source += "-moved"
			return g.Source
		},
	} {
		g := newComplexPull(t)
		g.pullUntil(t, afterLastMove())
		notes, err := RecoverFolder(t.Context(), from(g), g.Journals)
		fixture.Must(t, err)
		if len(notes) != 1 || !slices.Equal(state(t, g.Source), g.before) {
			t.Errorf("%s: not undone: %q", name, notes)
		}
	}
}

func TestStageWithoutAJournalIsNeverObeyed(t *testing.T) {
	genuine := newComplexPull(t)
	genuine.pullUntil(t, afterLastMove())
	stage := filepath.Base(genuine.leftovers(t)[0])

	g := newComplexPull(t)
	g.Journals = genuine.Journals
	fixture.Must(t, os.CopyFS(g.Source+"/"+stage, os.DirFS(genuine.Source+"/"+stage)))
	fixture.Tree{
		".sbx-pull-AAAAAAAA/.gitignore": "*\n", ".sbx-pull-AAAAAAAA/new-0": "a copy",
		".sbx-pull-BBBBBBBB/.gitignore": "*\n", ".sbx-pull-BBBBBBBB/old-0": "the only one",
	}.Into(t, g.Source)
	note := g.recovered(t)
	if !strings.Contains(note, stage) || !strings.Contains(note, "BBBBBBBB") || strings.Contains(note, "AAAAAAAA") {
		t.Errorf("got %q", note)
	}
	fixture.Same(t, state(t, g.Source), g.before)
	fixture.Same(t, g.read(t, ".sbx-pull-BBBBBBBB/old-0"), "the only one")
	if _, err := os.Lstat(g.Source + "/.sbx-pull-AAAAAAAA"); !hostpath.IsMissing(err) {
		t.Errorf("mere copies were kept: %v", err)
	}

	fixture.Tree{".sbx-pull-CCCCCCCC/old-0": "x", "n/.SBX-PULL-CCCCCCCC": "x"}.Into(t, g.inside)
	fixture.Same(t, pullOf(t, g.Copy).Excluded, []string{".sbx-pull-CCCCCCCC/old-0", "n/.SBX-PULL-CCCCCCCC"})

	// What is planted in a genuine stage gets no name that the host acts on.
	planted, err := filepath.Glob(genuine.Source + "/" + stage + "/" + string(linked) + "*")
	fixture.Must(t, err)
	fixture.Must(t, os.WriteFile(planted[0], []byte("planted"), 0o644))
	genuine.recovered(t)
	fixture.Same(t, genuine.read(t, "merged"), "M\n"+lines+"host\n")
}

func TestPullFlushesBeforeEachStepThatReliesOnIt(t *testing.T) {
	g := newComplexPull(t)
	var steps []string
	g.pullUntil(t, func(step, name string) bool {
		switch inStage := strings.HasPrefix(name, stagePrefix); {
		case step == "store" && filepath.Dir(name) == g.Journals:
			step = "journal"
		case step == "link" || step == "rename" && inStage && !strings.Contains(name, string(emptyFolders)):
			step = "set aside"
		case step == "rename" && !inStage:
			step = "put"
		case step != "stage" && step != "flush" && step != "clear" && step != "discard":
			return false
		}
		steps = append(steps, step)
		return false
	})
	fixture.Same(t, slices.Compact(steps), []string{"stage", "flush", "journal", "set aside", "flush", "put", "flush", "journal", "clear", "flush", "discard"})
}
