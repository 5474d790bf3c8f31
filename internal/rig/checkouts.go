package rig

import (
	"os"
	"os/exec"
	"testing"
)

const checkoutsScript = `
git config --global user.name test; git config --global user.email test@example.com; git config --global protocol.file.allow always
below=
for name in inner library main; do
  git init -q $name
  echo $name >$name/file
  [ -z "$below" ] || git -C $name submodule -q add ../$below sub
  git -C $name add .; git -C $name commit -qm $name
  below=$name
done
git -C main worktree add -q ../worktree
for name in main worktree; do git -C $name submodule -q update --init --recursive; done
`

// Checkouts makes git work trees in dir. "main" has the submodule "sub", which has one of
// that name too, and "worktree" is a linked worktree of it. Each has a "file" and one commit,
// whose subject is "main", "library" and "inner" from the top down.
func Checkouts(t testing.TB, dir string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", checkoutsScript)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "GIT_CONFIG_NOSYSTEM=1"}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("making git work trees: %v\n%s", err, output)
	}
}
