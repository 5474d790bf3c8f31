package docker

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk/hostfs/gitmirror"
)

// mirrorPath is where a container has the mirror of a [gitmirror.Repository].
const mirrorPath = ownPath + "/git"

// mirror holds the mirror's mount point and link. It has another name once either has moved.
func (s hostDir) mirror(r *gitmirror.Repository) string {
	return filepath.Join(string(s), "git-"+digestOf([]string{r.Dir, r.WorkTree}))
}

func (s hostDir) gitFile(content string) string {
	return filepath.Join(string(s), "gitfile-"+digestOf(content))
}

// withRepository adds a repository to the mounts of its work tree.
func (s hostDir) withRepository(mounts []mount.Mount, r *gitmirror.Repository, workspace string) []mount.Mount {
	for name, content := range r.GitFiles(mirrorPath) {
		for i := range mounts {
			if mounts[i].Target == path.Join(workspace, name) { // its guard
				mounts[i].Source = s.gitFile(content)
			}
		}
	}
	return append(mounts, bindMount(s.mirror(r), mirrorPath, true), bindMount(r.Dir, mirrorPath+r.Dir, true))
}

// prepareRepository makes what withRepository mounts. It replaces nothing that a running container has.
func (s hostDir) prepareRepository(r *gitmirror.Repository, workspace string) error {
	mirror := s.mirror(r)
	for _, dir := range []string{filepath.Join(mirror, r.Dir), filepath.Join(mirror, filepath.Dir(r.WorkTree))} {
		err := os.MkdirAll(dir, 0o700)
		for ; err == nil && within(dir, mirror); dir = filepath.Dir(dir) {
			err = os.Chmod(dir, 0o755)
		}
		if err != nil {
			return err
		}
	}
	if err := os.Symlink(workspace, filepath.Join(mirror, r.WorkTree)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	folder, err := os.Stat(r.WorkTree)
	if err != nil {
		return err
	}
	for _, content := range r.GitFiles(mirrorPath) {
		file := s.gitFile(content)
		if old, _ := os.ReadFile(file); string(old) != content {
			err = errors.Join(err, os.WriteFile(file, []byte(content), 0o600))
		}
		err = errors.Join(err, os.Chmod(file, 0o644))
		if uid, gid := ownerOf(folder); os.Geteuid() == 0 { // git refuses another user's
			err = errors.Join(err, os.Chown(file, int(uid), int(gid)))
		}
	}
	return err
}
