package localproc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// insideID is the uid and gid of a confined sandbox's processes.
	insideID = 1000

	// dedicatedID is what they are on the host when sbx runs as root. It lies
	// above subordinate ids and the ranges that systemd hands out.
	dedicatedID = 2_000_000_000
	nobodyID    = 65534
)

func isRoot() bool { return os.Geteuid() == 0 }

// hasCapabilities supports only capabilities below 32.
func hasCapabilities(capabilities ...int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && !slices.ContainsFunc(capabilities, func(c int) bool { return sets[0].Effective&(1<<c) == 0 })
}

// unprivilegedID is the host's uid and gid for the sandboxes of root. In a
// container, only some ids may exist.
var unprivilegedID = sync.OnceValues(func() (int, error) {
	for _, id := range []int{dedicatedID, nobodyID} {
		if isMapped("/proc/self/uid_map", id) && isMapped("/proc/self/gid_map", id) {
			return id, nil
		}
	}
	return 0, errors.New("sbx runs as root in a user namespace that has no unprivileged id to run commands as")
})

func isMapped(mapFile string, id int) bool {
	ranges, _ := os.ReadFile(mapFile)
	for line := range strings.Lines(string(ranges)) {
		var first, outside, count int64
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil && first <= int64(id) && int64(id) < first+count {
			return true
		}
	}
	return false
}

func chownToSandbox(dir string, made isolation) error {
	if made.UID != 0 {
		return os.Lchown(dir, made.UID, made.UID)
	}
	if !isRoot() || made.Landlock {
		return nil
	}
	id, err := unprivilegedID()
	if err != nil {
		return err
	}
	return os.Lchown(dir, id, id)
}

// mapIdentity sets up the user namespace of an init stage that mounts sources.
func mapIdentity(attr *syscall.SysProcAttr, sources []string) error {
	if !isRoot() {
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: insideID, HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: insideID, HostID: os.Getegid(), Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, unix.CAP_DAC_OVERRIDE}
		return nil
	}
	id, err := unprivilegedID()
	if err != nil {
		return err
	}
	// The init stage stays root while it mounts. Its capabilities apply only to files whose owners are
	// mapped, and under sudo a source may be below a user's private folder, so map those owners too.
	// Commands cannot switch to these ids.
	uids, gids := []int{0, id}, []int{0, id}
	for _, source := range sources {
		for path := source; path != "/"; path = filepath.Dir(path) {
			var stat unix.Stat_t
			if unix.Stat(path, &stat) == nil && stat.Mode&0o005 != 0o005 {
				uids, gids = append(uids, int(stat.Uid)), append(gids, int(stat.Gid))
			}
		}
	}
	attr.UidMappings, attr.GidMappings = idMap(uids, id), idMap(gids, id)
	attr.GidMappingsEnableSetgroups = true
	return nil
}

func idMap(hostIDs []int, sandbox int) []syscall.SysProcIDMap {
	slices.Sort(hostIDs)
	var mappings []syscall.SysProcIDMap
	for inside, id := range slices.Compact(hostIDs) { // sorted, so root maps to root
		if id == sandbox {
			inside = insideID
		}
		mappings = append(mappings, syscall.SysProcIDMap{ContainerID: inside, HostID: id, Size: 1})
	}
	return mappings
}

func checkWritable(path string, made isolation) error {
	changesUser := isRoot() && (!made.Landlock || made.UID != 0)
	if made.UID != 0 && !isReachable(path) {
		return sdk.Errorf(sdk.CodeInvalid, "write_paths names %s, which the sandbox's user cannot reach; run `chmod o+x` on the folders above it", path)
	}
	err := unix.Access(path, unix.W_OK)
	if changesUser {
		err = sandboxAccess(path, unix.W_OK)
	}
	if err == nil {
		return nil
	}
	if id, _ := unprivilegedID(); changesUser && errors.Is(err, unix.EACCES) {
		return sdk.Errorf(sdk.CodeInvalid, "write_paths names %s, which the sandbox cannot write: sbx runs as root, so commands run as the host's uid %d, and no idmapped mount can be made there; run `chown -R %d %s`, or run sbx as the owner",
			path, id, id, path)
	}
	return sdk.Errorf(sdk.CodeInvalid, "write_paths names %s, which cannot be written: %w; move it to read_paths", path, err)
}

// sandboxAccess checks access to a path as the sandbox's user, ignoring the modes of the folders above it.
func sandboxAccess(path string, mode uint32) error {
	if !isRoot() {
		return unix.Access(path, mode)
	}
	id, err := unprivilegedID()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := errors.Join(unix.Setgroups(nil), unix.Setfsgid(id), unix.Setfsuid(id))
		if err == nil {
			err = unix.Faccessat2(int(file.Fd()), "", mode, unix.AT_EMPTY_PATH|unix.AT_EACCESS)
		}
		result <- err
	}()
	return <-result
}
