package localproc

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

const sshDir = "/etc/ssh"

// sshSettings covers the files that ssh_config includes with copies. ssh refuses to start unless
// those belong to root or the user, and in the namespace of a user who is not root, root's
// files are nobody's.
func (v view) sshSettings() (mounts []mount) {
	if isRoot() {
		return nil
	}
	settings, _ := readPublic(filepath.Join(sshDir, "ssh_config"))
	for pending := sshIncludes(settings); len(pending) > 0; pending = pending[1:] {
		actual, _, _ := resolve(pending[0])
		if !v.shows(pending[0]) || !isOnlyRoots(actual) || slices.ContainsFunc(mounts, func(m mount) bool { return m.Target == actual }) {
			continue
		}
		if content, ok := readPublic(actual); ok {
			mounts, pending = append(mounts, mount{mountFile, actual, string(content)}), append(pending, sshIncludes(content)...)
		}
	}
	return mounts
}

func sshIncludes(settings []byte) (files []string) {
	for _, line := range regexp.MustCompile(`(?im)^[ \t]*include[ \t=]+([^#\n]*)`).FindAllSubmatch(settings, -1) {
		for pattern := range strings.FieldsSeq(string(line[1])) {
			if pattern = strings.Trim(pattern, `"`); !filepath.IsAbs(pattern) {
				pattern = filepath.Join(sshDir, pattern)
			}
			matches, _ := filepath.Glob(pattern) // a malformed one matches nothing
			files = append(files, matches...)
		}
	}
	return files
}

// isOnlyRoots is ssh's own check, so that a copy passes it only if the original does.
func isOnlyRoots(path string) bool {
	var stat syscall.Stat_t
	return syscall.Stat(path, &stat) == nil && stat.Uid == 0 && stat.Mode&0o022 == 0
}
