package changes

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
)

// restored passes a copy's manifest and notes through their stored form.
func restored(t *testing.T, c Copy, held workspace.Manifest, notes Notes) Copy {
	t.Helper()
	var err error
	c.Held, c.Notes, err = Decode(Encode(held, notes))
	fixture.Must(t, err)
	return c
}

func atRisk(t *testing.T, c Copy) *Work {
	t.Helper()
	w, err := c.AtRisk(t.Context())
	fixture.Must(t, err)
	t.Cleanup(func() { fixture.Must(t, w.Close()) })
	return w
}

func overwritten(t *testing.T, c Copy) *Work {
	t.Helper()
	host := scanned(t, c.Source)
	w, err := c.Overwritten(t.Context(), host, host)
	fixture.Must(t, err)
	t.Cleanup(func() { fixture.Must(t, w.Close()) })
	return w
}

func afterPull(t *testing.T, c Copy) Copy {
	t.Helper()
	p, err := workOf(t, c).PlanPull(t.Context())
	fixture.Must(t, err)
	fixture.Must(t, p.Apply(t.Context()))
	fixture.Must(t, p.Close())
	return restored(t, c, p.Held(), p.HeldNotes())
}

// saveAndOpen returns the work as it is once its sandbox and baseline are gone.
func saveAndOpen(t *testing.T, w *Work, source string) *Work {
	t.Helper()
	var file bytes.Buffer
	out := zip.NewWriter(&file)
	fixture.Must(t, w.Save(t.Context(), out))
	fixture.Must(t, out.Close())
	in, err := zip.NewReader(bytes.NewReader(file.Bytes()), int64(file.Len()))
	fixture.Must(t, err)
	saved, err := Copy{Source: source, Journals: t.TempDir()}.OpenSaved(t.Context(), in, "")
	fixture.Must(t, err)
	t.Cleanup(func() { fixture.Must(t, saved.Close()) })
	return saved
}

func pullAll(t *testing.T, w *Work) {
	t.Helper()
	p, err := w.PlanPull(t.Context())
	fixture.Must(t, err)
	fixture.Same(t, p.Conflicts, nil)
	fixture.Must(t, p.Apply(t.Context()))
	fixture.Must(t, p.Close())
}

func text(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	fixture.Must(t, err)
	return string(content)
}

func TestWhatSetupMadeIsComparedByContent(t *testing.T) {
	c, _, inside := copied(t, fixture.Tree{"patched": "1", "dropped": "1", "both": "1", "deleted": "1"}.Into(t, t.TempDir()))
	fixture.Tree{"made": "1", "touched": "1", "stealthy": "1", "cleaned": "1", "patched": "2"}.Into(t, inside)
	fixture.Must(t, os.Remove(inside+"/dropped"))
	notes, _, err := c.NoteSetup(t.Context())
	fixture.Must(t, err)
	c = restored(t, c, c.Held, notes)
	fixture.Same(t, atRisk(t, c).Paths(), nil)

	before, err := os.Stat(inside + "/stealthy")
	fixture.Must(t, err)
	fixture.Tree{"touched": "1", "stealthy": "2", "both": "2", "old": "1"}.Into(t, inside)
	fixture.Tree{"both": "2"}.Into(t, c.Source)
	fixture.Must(t, os.Chtimes(inside+"/stealthy", time.Time{}, before.ModTime()))
	fixture.Must(t, os.Chtimes(inside+"/old", time.Time{}, time.Unix(1, 0)))
	fixture.Must(t, os.Remove(inside+"/cleaned"))
	fixture.Must(t, os.Remove(inside+"/deleted"))
	fixture.Same(t, summary(atRisk(t, c)), []string{"delete deleted", "create old", "create stealthy"})
}

func TestOnlyFilesWithNewStampsAreHashed(t *testing.T) {
	c, rt, inside := copied(t, fixture.Tree{"a": "1", "d/b": "1"}.Into(t, t.TempDir()))
	rt.stamps = true
	_, _, err := c.NoteSent(t.Context())
	fixture.Must(t, err)
	fixture.Same(t, atRisk(t, c).Paths(), nil)
	fixture.Same(t, rt.hashed, nil)

	fixture.Tree{"d/b": "2"}.Into(t, inside)
	fixture.Must(t, os.Chtimes(inside+"/d/b", time.Time{}, time.Unix(0, c.Held.Find("d/b").ModTime)))
	for range 2 {
		fixture.Same(t, atRisk(t, c).Paths(), []string{"d/b"})
		fixture.Same(t, rt.hashed, []string{"d/b"})
	}
}

func TestAPullThatIsUndoneIsWorkAgain(t *testing.T) {
	const base = "1\n2\n3\n4\n5\n6\n"
	c, _, inside := copied(t, fixture.Tree{"f": base, "gone": "x"}.Into(t, t.TempDir()))
	fixture.Tree{"f": base + "first\n", "new": "1"}.Into(t, inside)
	fixture.Must(t, os.Remove(inside+"/gone"))
	c = afterPull(t, c)
	fixture.Tree{"f": base + "first\nsecond\n"}.Into(t, inside)
	c = afterPull(t, c)
	fixture.Same(t, atRisk(t, c).Paths(), nil)

	fixture.Tree{"f": "host\n" + base + "first\nsecond\n"}.Into(t, c.Source)
	fixture.Same(t, overwritten(t, c).Paths(), nil)

	for _, undone := range []string{base, base + "first\n"} {
		fixture.Tree{"f": undone, "gone": "x"}.Into(t, c.Source)
		fixture.Must(t, os.Remove(c.Source+"/new"))
		want := []string{"change f", "delete gone", "create new"}
		fixture.Same(t, summary(atRisk(t, c)), want)
		w := overwritten(t, c)
		fixture.Same(t, summary(w), want)
		fixture.Same(t, w.Unpulled(), nil)
		pullAll(t, saveAndOpen(t, w, c.Source))
		fixture.Same(t, state(t, c.Source), state(t, inside))
	}
}

// afterSync syncs as the engine does, and returns the paths that it had to save.
func afterSync(t *testing.T, c Copy) (Copy, []string) {
	t.Helper()
	w, to := overwritten(t, c), scanned(t, c.Source)
	sent, err := c.Baseline.Sync(t.Context(), c.Runtime, c.Source, c.Held, to, workspace.SyncOptions{Keep: w.SyncNotes().OldVersions()})
	fixture.Must(t, err)
	return restored(t, c, sent, w.SyncNotes().Syncing(c.Held, to).Synced(c.Held, sent)), w.Paths()
}

func TestAChangeIsWorkAgainAfterItWasSyncedBack(t *testing.T) {
	const base = "1\n2\n3\n4\n"
	c, _, inside := copied(t, fixture.Tree{"merged": base, "patched": base}.Into(t, t.TempDir()))
	fixture.Tree{"merged": base + "work\n"}.Into(t, inside)
	c = afterPull(t, c)
	fixture.Tree{"patched": base + "work\n"}.Into(t, inside)
	var saved []string
	for _, step := range []struct {
		host fixture.Tree
		want []string
	}{
		{fixture.Tree{"merged": "host\n" + base + "work\n", "patched": base + "work\n"}, nil},
		{fixture.Tree{"merged": "again\n" + base + "work\n"}, nil},
		{fixture.Tree{"merged": base, "patched": base}, []string{"merged", "patched"}},
		{fixture.Tree{"merged": "later\n", "patched": "later\n"}, nil},
	} {
		step.host.Into(t, c.Source)
		c, saved = afterSync(t, c)
		fixture.Same(t, saved, step.want)
	}
}

func TestASyncThatHoldsBackOverwritesNothing(t *testing.T) {
	c, _, inside := copied(t, fixture.Tree{"both": "1", "patched": "1", "rebased": "1"}.Into(t, t.TempDir()))
	fixture.Tree{"both": "sandbox", "patched": "work"}.Into(t, inside)
	host := scanned(t, fixture.Tree{"both": "host", "patched": "work", "rebased": "2"}.Into(t, c.Source))
	to := host.Keeping(workspace.Interrupted(c.Held, host), func(string) bool { return true })
	w, err := c.Overwritten(t.Context(), to, host)
	fixture.Must(t, errors.Join(err, w.Close()))
	fixture.Same(t, w.Paths(), nil)

	c = restored(t, c, to, w.SyncNotes().Syncing(c.Held, host).Synced(c.Held, to))
	fixture.Tree{"rebased": "2"}.Into(t, inside)
	fixture.Tree{"patched": "1", "rebased": "3"}.Into(t, c.Source)
	fixture.Same(t, atRisk(t, c).Paths(), []string{"both", "patched"})
}

func TestEditsCountAfterAnUnfinishedSync(t *testing.T) {
	const base = "1\n2\n3\n4\n"
	dir := fixture.Tree{"sent": "1", "unsent": "1", "removed": "1", "kept": "1", "edited": base, "other": "1"}.Into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	fixture.Must(t, os.Remove(dir+"/removed"))
	fixture.Must(t, os.Remove(dir+"/kept"))
	for _, version := range []string{"2", "3"} {
		to := scanned(t, fixture.Tree{"sent": version, "unsent": version, "added": version, "edited": version + "\n" + base}.Into(t, dir))
		c = restored(t, c, workspace.Interrupted(c.Held, to), c.Notes.Syncing(c.Held, to))
	}
	fixture.Tree{"sent": "2"}.Into(t, inside)
	fixture.Must(t, os.Remove(inside+"/removed"))
	fixture.Same(t, summary(workOf(t, c)), nil)

	fixture.Tree{"edited": base + "work\n", "other": "2"}.Into(t, inside)
	fixture.Same(t, summary(workOf(t, c)), []string{"change edited", "change other"})
	fixture.Same(t, overwritten(t, c).Paths(), []string{"edited"})
	c = afterPull(t, c)
	fixture.Same(t, text(t, dir+"/edited"), "3\n"+base+"work\n")

	to := scanned(t, dir)
	notes := c.Notes.Syncing(c.Held, to).Synced(c.Held, to)
	fixture.Same(t, fmt.Sprint(len(notes.unconfirmed), notes.beforeSync.Empty()), "0 true")
}

func TestOverwrittenScansOnlyWhereASyncWouldWrite(t *testing.T) {
	dir := fixture.Tree{"both": "1", "agreed": "1", "host": "1", "removed": "1", "d/sandbox": "1", "back": "1", "deleted": "1"}.Into(t, t.TempDir())
	c, rt, inside := copied(t, dir)
	fixture.Tree{"both": "22", "agreed": "22", "host": "22", "new": "22", "back": "22"}.Into(t, dir)
	fixture.Must(t, os.Remove(dir+"/removed"))
	fixture.Tree{"both": "333", "agreed": "22", "removed": "333", "new": "333", "d/sandbox": "333", ".gitignore": "new"}.Into(t, inside)
	fixture.Must(t, os.Remove(inside+"/back"))
	fixture.Must(t, os.Remove(inside+"/deleted"))
	fixture.Same(t, overwritten(t, c).Paths(), []string{"back", "both", "new", "removed"})
	fixture.Same(t, slices.Compact(rt.listed), []string{"."})
}

func TestOverwrittenSeesFoldersAndFilesChangePlaces(t *testing.T) {
	dir := fixture.Tree{"filed/a": "1", "linked/a": "1", "file": "1", "folder/a": "1"}.Into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	fixture.Must(t, os.RemoveAll(dir+"/folder"))
	fixture.Tree{"filed/a": "22", "linked/a": "22", "file": "22", "folder": "22"}.Into(t, dir)
	fixture.Must(t, os.Mkdir(dir+"/empty", 0o755))
	for _, name := range []string{"filed", "linked", "file"} {
		fixture.Must(t, os.RemoveAll(inside+"/"+name))
	}
	fixture.Tree{"filed": "333", "empty": "333", "file/d/mine": "333", "folder/mine": "333"}.Into(t, inside)
	fixture.Must(t, os.Symlink("folder", inside+"/linked"))
	fixture.Same(t, overwritten(t, c).Paths(), []string{"empty", "file", "file/d/mine", "filed", "filed/a", "folder/mine", "linked", "linked/a"})
}

func TestSavedWorkReproducesTheSandbox(t *testing.T) {
	if testing.Short() {
		t.Skip("tries many cases on disk")
	}
	for seed := range uint64(25) {
		host := t.TempDir()
		randomFiles(t, rand.New(rand.NewPCG(seed, 1)), host, 2)
		c, _, inside := copied(t, host)
		randomFiles(t, rand.New(rand.NewPCG(seed, 2)), inside, 2)
		saved := saveAndOpen(t, atRisk(t, c), host)
		fixture.Same(t, summary(saved), summary(workOf(t, c)))

		whole := t.TempDir()
		_, err := saved.Export(t.Context(), whole)
		fixture.Must(t, err)
		for _, line := range state(t, whole) {
			if !slices.Contains(state(t, inside), line) {
				t.Errorf("seed %d: exported %s", seed, line)
			}
		}
		pullAll(t, saved)
		fixture.Same(t, state(t, host), state(t, inside))
	}
}

func TestSavedWorkMergesWithLaterEdits(t *testing.T) {
	const base = "1\n2\n3\n4\n"
	c, _, inside := copied(t, fixture.Tree{"f": base}.Into(t, t.TempDir()))
	fixture.Tree{"f": base + "work\n"}.Into(t, inside)
	saved := saveAndOpen(t, atRisk(t, c), c.Source)
	fixture.Tree{"f": "host\n" + base}.Into(t, c.Source)
	pullAll(t, saved)
	fixture.Same(t, text(t, c.Source+"/f"), "host\n"+base+"work\n")
}

func TestFitKeepsTheSmallestFiles(t *testing.T) {
	c, _, inside := copied(t, fixture.Tree{"deleted": "1"}.Into(t, t.TempDir()))
	fixture.Must(t, os.Remove(inside+"/deleted"))
	fixture.Tree{"large": strings.Repeat("l", 90), "small": strings.Repeat("s", 40), "twin": strings.Repeat("s", 40), "tiny": "t"}.Into(t, inside)
	w := atRisk(t, c)
	fixture.Same(t, w.Fit(131), nil)
	fixture.Same(t, w.Fit(100), []string{"large"})
	fixture.Same(t, fmt.Sprint(w.Paths(), w.Size()), "[deleted small tiny twin] 41")
}

func TestNarrow(t *testing.T) {
	c, _, inside := copied(t, fixture.Tree{"d/a": "1", "d/same": "1", "dd": "1", "from": "moved"}.Into(t, t.TempDir()))
	fixture.Tree{"d/a": "2", "dd": "2"}.Into(t, inside)
	fixture.Must(t, os.Rename(inside+"/from", inside+"/to"))
	w := workOf(t, c)
	fixture.Same(t, w.Narrow([]string{"d", "from", "d/same", "typo"}), []string{"typo"})
	fixture.Same(t, summary(w), []string{"change d/a", "rename from to"})
}

func TestDamagedNotesAreRefused(t *testing.T) {
	c, _, inside := copied(t, fixture.Tree{"f": "1"}.Into(t, t.TempDir()))
	fixture.Tree{"made": "1"}.Into(t, inside)
	notes, _, err := c.NoteSetup(t.Context())
	fixture.Must(t, err)
	notes.SetupRefs = []string{"abc"}
	data := Encode(c.Held, notes)
	fixture.Same(t, restored(t, c, c.Held, notes).Notes.SetupRefs, notes.SetupRefs)
	for _, damaged := range [][]byte{data[:len(data)-1], data[:5], append(slices.Clone(data), 99, 0)} {
		if _, _, err := Decode(damaged); err == nil {
			t.Errorf("decoded %q", damaged)
		}
	}
}
