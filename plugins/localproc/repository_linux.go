package localproc

import (
	"path/filepath"

	"github.com/sbx-provisioner/sbx/sdk/hostfs/gitmirror"
)

// insideMirror is where a sandbox has the mirror of a [gitmirror.Repository].
const insideMirror = insideSbx + "/git"

// repositoryMounts show the repository of a mounted worktree or submodule.
func (v view) repositoryMounts(spec boxSpec) []mount {
	if spec.Mount == nil {
		return nil
	}
	r := gitmirror.Find(*spec.Mount, v.secret...)
	if r == nil {
		return nil
	}
	mounts := []mount{{mountReadOnly, insideMirror + r.Dir, r.Dir}, {mountLink, insideMirror + r.WorkTree, insideWorkspace}}
	for name, content := range r.GitFiles(insideMirror) {
		mounts = append(mounts, mount{mountUsersFile, filepath.Join(insideWorkspace, name), content})
	}
	return mounts
}
