package workspace

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
)

func TestPullMergesIntoARenamedFileAndKeepsTheHostsMode(t *testing.T) {
	dir := tree{"old": "1\n2\n3\n4\n5\n"}.into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	must(t, os.Remove(inside+"/old"))
	tree{"d/new": "one\n2\n3\n4\n5\n"}.into(t, inside)
	tree{"old": "1\n2\n3\n4\nfive\n"}.into(t, dir)
	must(t, os.Chmod(dir+"/old", 0o600))
	must(t, pullOf(t, c).Apply(t.Context()))
	same(t, state(t, dir), state(t, tree{"d/new": "one\n2\n3\n4\nfive\n"}.into(t, t.TempDir())))
	same(t, scanned(t, dir).find("d/new").mode, 0o600)
}

func TestPullNamesEveryConflict(t *testing.T) {
	outside := t.TempDir()
	dir := tree{"binary": "\x00", "deleted": "1", "folder/f": "f", "link": "->a", "fine": "1"}.into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	for _, name := range []string{inside + "/folder", inside + "/link", dir + "/link", dir + "/deleted"} {
		must(t, os.RemoveAll(name))
	}
	tree{"binary": "\x001", "deleted": "22", "folder": "x", "link": "->b", "fine": "22", "new": "1", "out/x": "", "in/config": ""}.into(t, inside)
	tree{"binary": "\x002", "folder/mine": "", "link": "->c", "new": "2", "out": "->" + outside, "in": "->.git", ".git/": ""}.into(t, dir)
	before, p := state(t, dir), pullOf(t, c)
	var paths []string
	for _, conflict := range p.Conflicts {
		paths = append(paths, conflict.Path)
	}
	same(t, paths, []string{"binary", "deleted", "folder", "in/config", "link", "new", "out/x"})
	if p.Apply(t.Context()) == nil {
		t.Error("it was applied")
	}
	same(t, state(t, dir), before)
	same(t, append(state(t, outside), state(t, dir+"/.git")...), nil)
}

func TestPullRollsBack(t *testing.T) {
	dir := tree{"a": "1", "gone": "gone", "folder/f": "f", "link": "->a", "z": "1"}.into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	for _, name := range []string{"gone", "folder", "link"} {
		must(t, os.RemoveAll(inside+"/"+name))
	}
	tree{"a": "22", "folder": "x", "link": "->z", "new/er/file": "y", "z": "22"}.into(t, inside)
	p := pullOf(t, c)
	before := scanned(t, tree{"z": "meanwhile"}.into(t, dir))
	if err := p.Apply(t.Context()); err == nil || !strings.Contains(err.Error(), "the host changed z") {
		t.Fatalf("got %v", err)
	}
	same(t, scanned(t, dir).Digest(), before.Digest())
	left, err := os.ReadDir(dir)
	must(t, err)
	same(t, len(left), 5)
}

func TestPullPointsOutLinksAndHooksAndSparesExcludedPaths(t *testing.T) {
	dir := tree{".git/config": "[core]\nhooksPath = hooks\n", "hooks/pre-push": "", "secret": "1"}.into(t, t.TempDir())
	c, _, inside := copied(t, dir)
	c.Exclude = []string{"secret"}
	tree{
		"secret": "22", "hooks/pre-commit": "x",
		"d/up": "->..", "d/inner": "->../hooks", "absolute": "->/x", "chained": "->d/up/..", "git": "->.git/config", "loop": "->loop",
	}.into(t, inside)
	p := pullOf(t, c)
	same(t, p.LinksOut(), []string{"absolute", "chained", "git"})
	same(t, p.Hooks(), []string{"hooks/pre-commit"})
	same(t, p.Excluded, []string{"secret"})
	must(t, p.Apply(t.Context()))
	same(t, scanned(t, dir).find("secret").size, 1)
}

func TestPullThatWaitsForAnotherCanBeCancelled(t *testing.T) {
	c, _, _ := copied(t, tree{"a": "1"}.into(t, t.TempDir()))
	first, err := workOf(t, c).PlanPull(t.Context())
	must(t, err)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := workOf(t, c).PlanPull(cancelled); !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "waiting for the lock") {
		t.Errorf("got %v", err)
	}
	must(t, first.Close())
	pullOf(t, c)
}
