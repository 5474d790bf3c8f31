package localproc

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// withLandlock makes s the init stage of a sandbox that has no namespaces, and
// so finds every file at its host path.
func (s *stage) withLandlock(x box, spec boxSpec, v view, executable string, plan initPlan) error {
	if landlockABI() < minABI {
		return fmt.Errorf("the sandbox was made with Landlock, and this host no longer has its ABI %d; use Linux 6.2 or later, or replace the sandbox", minABI)
	}
	workspace := area{x.workspace(), writable}
	if spec.readOnly() {
		workspace.access = readable
	}
	v.areas = append(v.areas, workspace, area{x.path(homeDir), writable}, area{x.path(tmpDir), writable}, area{"/proc", readable})
	if spec.openNetwork() { // the whole folder, since resolv.conf gets replaced and a rule stays with the old file
		v.areas = append(v.areas, area{"/run/systemd/resolve", readable})
	}
	for _, target := range v.linkedFromEtc(spec) {
		v.areas = append(v.areas, area{target.path, readable})
	}
	for _, group := range plan.cgroups {
		v.areas = append(v.areas, area{group.Dir, readable})
		if group.Unified { // a JVM reads it first
			v.areas = append(v.areas, area{group.ControllersFile(), readable})
		}
	}
	var grants []grant
	if isRoot() && spec.Isolation.UID == 0 {
		v.hidePrivateFiles("/etc")
		grants = append(grants, grant{"/etc", listRights})
	}
	grants = append(grants, v.grants()...)
	newTerminal, _, _ := resolve("/dev/ptmx")
	for _, device := range append([]string{newTerminal}, devices...) {
		grants = append(grants, grant{device, deviceRights})
	}
	// /dev/pts holds the user's terminals too, so the guest opens the sandbox's for its commands.
	// It writes the results of their calls to /proc/PID/mem.
	guestGrants := []grant{{executable, readRights}, {"/dev/pts", deviceRights}, {"/proc", unix.LANDLOCK_ACCESS_FS_WRITE_FILE}}
	plan.Landlock = &landlockPlan{ABI: landlockABI(), UID: spec.Isolation.UID, Temp: x.path(tmpDir), Grants: grants, GuestGrants: guestGrants}
	return s.asInit(plan, &syscall.SysProcAttr{})
}

// hidePrivateFiles hides what only an owner or a group may read, such as
// /etc/shadow, from commands that have to stay root.
func (v *view) hidePrivateFiles(dir string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error { // the callback returns only SkipDir
		if err != nil || entry.Type() == fs.ModeSymlink {
			return nil
		}
		if info, err := entry.Info(); err == nil && info.Mode()&0o004 != 0 && (!info.IsDir() || info.Mode()&0o001 != 0) {
			return nil
		}
		v.hide(path)
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
}

// grants translates the view to Landlock rules. A rule covers a whole subtree and can only add
// rights. So a folder that contains a stricter area gets the stricter rights, and each of its
// other entries gets a rule of its own.
func (v view) grants() []grant {
	var (
		grants []grant
		visit  func(path string, own access)
	)
	visit = func(path string, own access) {
		least := own
		for _, a := range v.areas {
			if a.path != path && contains(path, a.path) {
				least = min(least, a.access)
			}
		}
		if least != hidden {
			grants = append(grants, grant{path, map[access]rights{readable: readRights, writable: writeRights}[least]})
		}
		if least == own {
			return
		}
		entries, _ := os.ReadDir(path) // entries that cannot be listed get no rights
		for _, entry := range entries {
			inner := filepath.Join(path, entry.Name())
			if entry.Type() != fs.ModeSymlink && !slices.ContainsFunc(v.areas, func(a area) bool { return a.path == inner }) {
				visit(inner, own)
			}
		}
	}
	for _, a := range v.areas {
		if a.access != hidden && v.accessTo(a.path) == a.access {
			visit(a.path, a.access)
		}
	}
	return grants
}

// landlockUID is zero unless sbx is root, and can run commands as an
// unprivileged user who can reach their workspace.
func landlockUID(root string) int {
	if !isRoot() || !isReachable(filepath.Join(root, "workspace")) ||
		!hasCapabilities(unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_KILL) {
		return 0
	}
	id, _ := unprivilegedID() // zero if there is none
	return id
}

// isReachable reports whether all users may pass the existing folders above path.
func isReachable(path string) bool {
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		if actual, links, err := resolve(dir); err == nil && len(links) > 0 && !isReachable(actual) {
			return false
		}
		if info, err := os.Stat(dir); err == nil && info.Mode()&0o001 == 0 {
			return false
		}
	}
	return true
}
