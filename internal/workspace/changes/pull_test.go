package changes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestPullMergesIntoARenamedFileAndKeepsTheHostsMode(t *testing.T) {
	dir := fixture.Tree{"old": "1\n2\n3\n4\n5\n"}.Into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	fixture.Must(t, os.Remove(inside+"/old"))
	fixture.Tree{"d/new": "one\n2\n3\n4\n5\n"}.Into(t, inside)
	fixture.Tree{"old": "1\n2\n3\n4\nfive\n"}.Into(t, dir)
	fixture.Must(t, os.Chmod(dir+"/old", 0o600))
	fixture.Must(t, pullOf(t, c).Apply(t.Context()))
	fixture.Same(t, state(t, dir), state(t, fixture.Tree{"d/new": "one\n2\n3\n4\nfive\n"}.Into(t, t.TempDir())))
	fixture.Same(t, scanned(t, dir).Find("d/new").Mode, 0o600)
}

func TestPullReadsAloneOnlyWhatASurveyLeavesOut(t *testing.T) {
	dir := t.TempDir()
	c, rt, inside := copied(t, dir)
	made := fixture.Tree{"empty": "", "grows": "1", "large": strings.Repeat("x", sdk.MaxSurveyContent+1)}
	for i := range surveyPaths + 10 {
		made[fmt.Sprint("d/", i)] = fmt.Sprint(i, "\n")
	}
	made.Into(t, inside)
	w := workOf(t, c)
	fixture.Tree{"d/7": "edited after the scan", "grows": strings.Repeat("y", sdk.MaxSurveyContent+1)}.Into(t, inside)
	p, err := w.PlanPull(t.Context())
	fixture.Must(t, err)
	fixture.Must(t, errors.Join(p.Apply(t.Context()), p.Close()))
	fixture.Same(t, state(t, dir), state(t, inside))
	fixture.Same(t, slices.Sorted(slices.Values(rt.read)), []string{"grows", "large"})
	fixture.Same(t, p.Held().Digest(), scanned(t, dir).Digest())
}

func TestAPulledManifestKeepsOnlyTheFoldersThatAreLeft(t *testing.T) {
	dir := fixture.Tree{"file": "1", "folder/a/b": "2", "gone/a/b": "3", "gone/empty/": "", "left/a": "4", "part/a": "5", "part/b": "6"}.Into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	for _, name := range []string{"file", "folder", "gone", "left/a", "part"} {
		fixture.Must(t, os.RemoveAll(inside+"/"+name))
	}
	fixture.Tree{"file/a/b": "seven", "folder": "eight"}.Into(t, inside)
	w := workOf(t, c)
	w.Narrow([]string{"file", "folder", "gone", "left", "part/a"})
	p, err := w.PlanPull(t.Context())
	fixture.Must(t, err)
	fixture.Must(t, errors.Join(p.Apply(t.Context()), p.Close()))
	fixture.Same(t, p.Held().Paths(), []string{"file", "file/a", "file/a/b", "folder", "left", "part", "part/b"})
}

func TestPullNamesEveryConflict(t *testing.T) {
	outside := t.TempDir()
	dir := fixture.Tree{"binary": "\x00", "deleted": "1", "folder/f": "f", "link": "->a", "fine": "1"}.Into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	for _, name := range []string{inside + "/folder", inside + "/link", dir + "/link", dir + "/deleted"} {
		fixture.Must(t, os.RemoveAll(name))
	}
	fixture.Tree{"binary": "\x001", "deleted": "22", "folder": "x", "link": "->b", "fine": "22", "new": "1", "out/x": "", "in/config": ""}.Into(t, inside)
	fixture.Tree{"binary": "\x002", "folder/mine": "", "link": "->c", "new": "2", "out": "->" + outside, "in": "->.git", ".git/": ""}.Into(t, dir)
	before, p := state(t, dir), pullOf(t, c)
	var paths []string
	for _, conflict := range p.Conflicts {
		paths = append(paths, conflict.Path)
	}
	fixture.Same(t, paths, []string{"binary", "deleted", "folder", "in/config", "link", "new", "out/x"})
	if p.Apply(t.Context()) == nil {
		t.Error("it was applied")
	}
	fixture.Same(t, state(t, dir), before)
	fixture.Same(t, append(state(t, outside), state(t, dir+"/.git")...), nil)
}

func TestPullRollsBack(t *testing.T) {
	dir := fixture.Tree{"a": "1", "gone": "gone", "folder/f": "f", "link": "->a", "z": "1"}.Into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	for _, name := range []string{"gone", "folder", "link"} {
		fixture.Must(t, os.RemoveAll(inside+"/"+name))
	}
	fixture.Tree{"a": "22", "folder": "x", "link": "->z", "new/er/file": "y", "z": "22"}.Into(t, inside)
	p := pullOf(t, c)
	before := scanned(t, fixture.Tree{"z": "meanwhile"}.Into(t, dir))
	if err := p.Apply(t.Context()); err == nil || !strings.Contains(err.Error(), "the host changed z") {
		t.Fatalf("got %v", err)
	}
	fixture.Same(t, scanned(t, dir).Digest(), before.Digest())
	left, err := os.ReadDir(dir)
	fixture.Must(t, err)
	fixture.Same(t, len(left), 5)
}

func TestPullPointsOutLinksAndHooksAndSparesExcludedPaths(t *testing.T) {
	dir := fixture.Tree{".git/config": "[core]\nhooksPath = hooks\n", "hooks/pre-push": "", "secret": "1"}.Into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	c.Exclude = []string{"secret"}
	fixture.Tree{
		"secret": "22", "hooks/pre-commit": "x",
		"d/up": "->..", "d/inner": "->../hooks", "absolute": "->/x", "chained": "->d/up/..", "git": "->.git/config", "loop": "->loop",
	}.Into(t, inside)
	p := pullOf(t, c)
	fixture.Same(t, p.LinksOut(), []string{"absolute", "chained", "git"})
	fixture.Same(t, p.Hooks(), []string{"hooks/pre-commit"})
	fixture.Same(t, p.Excluded, []string{"secret"})
	fixture.Must(t, p.Apply(t.Context()))
	fixture.Same(t, scanned(t, dir).Find("secret").Size, 1)
}

func TestPullThatWaitsForAnotherCanBeCancelled(t *testing.T) {
	c, _, _ := copied(t, fixture.Tree{"a": "1"}.Into(t, t.TempDir()))
	first, err := workOf(t, c).PlanPull(t.Context())
	fixture.Must(t, err)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := workOf(t, c).PlanPull(cancelled); !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "waiting for the lock") {
		t.Errorf("got %v", err)
	}
	fixture.Must(t, first.Close())
	pullOf(t, c)
}
