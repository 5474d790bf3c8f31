package localproc

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
)

// idsInUse guesses at the ids of running sandboxes, of any root. A guest's own
// settings cannot be read, but the kernel remembers the paths of its socket and mounts.
func idsInUse() (ids []string) {
	sources := []string{"/proc/net/unix"}
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		if command, _ := os.ReadFile(path); bytes.Contains(command, []byte(guestWord)) {
			sources = append(sources, filepath.Join(filepath.Dir(path), "mountinfo"))
		}
	}
	private := regexp.MustCompile(`/([a-z0-9-]+)` + regexp.QuoteMeta(privateSuffix) + `/(?:` + socketFile + `|` + homeDir + `)\b`)
	for _, path := range sources {
		text, _ := os.ReadFile(path) // the process may have ended
		for _, match := range private.FindAllSubmatch(text, -1) {
			ids = append(ids, string(match[1]))
		}
	}
	return ids
}

// removeUnlistedCgroups looks where this process would have made them.
func (x box) removeUnlistedCgroups(ctx context.Context) (err error) {
	own := findOwnCgroups()
	for _, controller := range controllers {
		if parent, none := own.parent(controller); none == nil {
			if dir := parent.child(x.cgroupName()).dir; !isMissing(dir) {
				err = errors.Join(err, removeCgroup(ctx, dir))
			}
		}
	}
	return err
}
