package workspace

import (
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestHooksAreFoundInEveryKindOfRepository(t *testing.T) {
	const settings = "[core]\nhooksPath = hooks\n"
	for name, c := range map[string]struct {
		host  tree // the source is "source"
		hooks string
	}{
		"linked work tree": {tree{
			"main/.git/config": settings, "main/.git/worktrees/source/commondir": "../..\n",
			"source/.git": "gitdir: ../main/.git/worktrees/source\n", "source/hooks/other": "",
		}, "hooks"},
		"submodule": {tree{
			"source/.git/modules/lib/config": settings, "source/lib/.git": "gitdir: ../.git/modules/lib\n", "source/lib/hooks/other": "",
		}, "lib/hooks"},
		"repository above": {tree{".git/config": "[core]\nhooksPath = source/.husky/_\n", "source/.husky/other": ""}, ".husky"},
		"missing folder":   {tree{"source/.git/config": settings}, "hooks"},
		"link to nothing":  {tree{"source/.git/hooks": "->../tools/hooks"}, "tools/hooks"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, err := filepath.EvalSymlinks(c.host.into(t, t.TempDir()) + "/source")
			must(t, err)
			survey, err := SurveyFolder(t.Context(), dir, nil, nil, func(string) bool { return false })
			if err != nil || !slices.Contains(survey.Git, c.hooks) {
				t.Errorf("a mount would guard %q (%v)", survey.Git, err)
			}
			sandbox, _, inside := copied(t, dir)
			tree{c.hooks + "/pre-commit": "x", "plain": "x"}.into(t, inside)
			same(t, pullOf(t, sandbox).Hooks(), []string{c.hooks + "/pre-commit"})
		})
	}
}

func TestSurveyWaitsForNoFIFO(t *testing.T) {
	dir := tree{"clone/.git/": ""}.into(t, t.TempDir())
	must(t, unix.Mkfifo(dir+"/clone/.git/config", 0o600))
	_, err := SurveyFolder(t.Context(), dir, nil, nil, func(string) bool { return false })
	must(t, err)
}
