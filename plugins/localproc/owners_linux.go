package localproc

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"

	"github.com/moby/sys/mountinfo"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/cgroup"
)

// idsInUse guesses at the ids of running sandboxes, of any root. A guest's own
// settings cannot be read, but the kernel remembers the paths of its socket and mounts.
func idsInUse() (ids []string) {
	sockets, _ := os.ReadFile("/proc/net/unix")
	paths := []string{string(sockets)}
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		if command, _ := os.ReadFile(path); bytes.Contains(command, []byte(guestWord)) {
			table, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "mountinfo")) // the process may have ended
			mounts, _ := mountinfo.GetMountsFromReader(bytes.NewReader(table), nil)
			for _, mount := range mounts {
				paths = append(paths, mount.Root)
			}
		}
	}
	private := regexp.MustCompile(`/([a-z0-9-]+)` + regexp.QuoteMeta(privateSuffix) + `/(?:` + socketFile + `|` + homeDir + `)\b`)
	for _, path := range paths {
		for _, match := range private.FindAllStringSubmatch(path, -1) {
			ids = append(ids, match[1])
		}
	}
	return ids
}

// removeUnlistedCgroups looks where this process would have made them.
func (x box) removeUnlistedCgroups(ctx context.Context) (err error) {
	own := cgroup.FindOwn()
	for _, controller := range controllers {
		if parent, none := own.Parent(controller); none == nil {
			if dir := parent.Child(x.cgroupName()).Dir; !isMissing(dir) {
				err = errors.Join(err, cgroup.Remove(ctx, dir))
			}
		}
	}
	return err
}
