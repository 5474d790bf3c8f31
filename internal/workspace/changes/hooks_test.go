package changes

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
	"github.com/sbx-provisioner/sbx/internal/workspace/mount"
)

func TestHooksAreFoundInEveryKindOfRepository(t *testing.T) {
	const settings = "[core]\nhooksPath = hooks\n"
	for name, c := range map[string]struct {
		host  fixture.Tree // the source is "source"
		hooks string
	}{
		"linked work tree": {fixture.Tree{
			"main/.git/config": settings, "main/.git/worktrees/source/commondir": "../..\n",
			"source/.git": "gitdir: ../main/.git/worktrees/source\n", "source/hooks/other": "",
		}, "hooks"},
		"submodule": {fixture.Tree{
			"source/.git/modules/lib/config": settings, "source/lib/.git": "gitdir: ../.git/modules/lib\n", "source/lib/hooks/other": "",
		}, "lib/hooks"},
		"repository above": {fixture.Tree{".git/config": "[core]\nhooksPath = source/.husky/_\n", "source/.husky/other": ""}, ".husky"},
		"missing folder":   {fixture.Tree{"source/.git/config": settings}, "hooks"},
		"link to nothing":  {fixture.Tree{"source/.git/hooks": "->../tools/hooks"}, "tools/hooks"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, err := filepath.EvalSymlinks(c.host.Into(t, t.TempDir()) + "/source")
			fixture.Must(t, err)
			survey, err := mount.Scan(t.Context(), dir, nil, nil, func(string) bool { return false })
			if err != nil || !slices.Contains(survey.Git, c.hooks) {
				t.Errorf("a mount would guard %q (%v)", survey.Git, err)
			}
			sandbox, _, inside := copied(t, dir)
			fixture.Tree{c.hooks + "/pre-commit": "x", "plain": "x"}.Into(t, inside)
			fixture.Same(t, pullOf(t, sandbox).Hooks(), []string{c.hooks + "/pre-commit"})
		})
	}
}
