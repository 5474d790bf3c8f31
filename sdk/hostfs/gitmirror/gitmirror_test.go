package gitmirror_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs/gitmirror"
)

func TestOnlyAFoldersOwnRepositoryIsShown(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"tree/.git": "gitdir: " + dir + "/main/.git/worktrees/tree", "main/.git/worktrees/tree/commondir": "../..", "main/.git/worktrees/tree/gitdir": dir + "/tree/.git",
		"main/sub/.git": "gitdir: ../.git/modules/sub", "main/.git/modules/sub/config": "[core]\n\tworktree = ../../../sub\n",
		"names-main/.git": "gitdir: ../main/.git", "names-tree/.git": "gitdir: ../main/.git/worktrees/tree", "names-sub/.git": "gitdir: ../main/.git/modules/sub",
		"forged/.git": "gitdir: own", "forged/own/commondir": "../../main/.git", "forged/own/gitdir": "../.git",
		"bare/inside/.git": "gitdir: ../worktrees/inside", "bare/worktrees/inside/commondir": "../..", "bare/worktrees/inside/gitdir": dir + "/bare/inside/.git",
		"beside/.git": "gitdir: ../bare/worktrees/beside", "bare/worktrees/beside/commondir": "../..", "bare/worktrees/beside/gitdir": dir + "/beside/.git",
	} {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(content+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	shown := func(source string, kind sdk.GuardKind, hidden ...string) string {
		if r := gitmirror.Find(sdk.Mount{Source: dir + "/" + source, Guards: []sdk.Guard{{Path: ".git", Kind: kind}}}, hidden...); r != nil {
			return r.Dir[len(dir)+1:]
		}
		return ""
	}
	for source, want := range map[string]string{
		"tree": "main/.git", "main/sub": "main/.git/modules/sub",
		"main": "", "names-main": "", "names-tree": "", "names-sub": "", "forged": "", "bare/inside": "", "beside": "",
	} {
		if got := shown(source, sdk.GuardReadOnly); got != want {
			t.Errorf("%s is shown %q, want %q", source, got, want)
		}
	}
	if got := shown("tree", sdk.GuardHidden) + shown("tree", sdk.GuardReadOnly, dir+"/main") + shown("tree", sdk.GuardReadOnly, dir+"/main/.git/state"); got != "" {
		t.Errorf("what is hidden is shown: %s", got)
	}
}
