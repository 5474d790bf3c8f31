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

// idsInUse returns likely ids of running sandboxes, in any root. A guest's settings cannot be read
// from outside, but the kernel lists the paths of its socket and mounts.
func idsInUse() (ids []string) {
	sockets, _ := os.ReadFile("/proc/net/unix")
	paths := []string{string(sockets)}
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		if command, _ := os.ReadFile(path); bytes.Contains(command, []byte(guestArg)) {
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

// removeUnlistedCgroups is for a sandbox whose list of cgroups is gone. It looks where this
// process would have created them.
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
