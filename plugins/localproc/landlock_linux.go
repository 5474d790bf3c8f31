package localproc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/seccomp"
)

// Landlock is called directly: its library restricts the whole process, and the guest must
// restrict only the thread that starts commands.

// The versions of Landlock that matter here.
const (
	minABI     = 3 // the first to cover truncation
	ioctlABI   = 5
	scopingABI = 6
	socketsABI = 9 // covers Unix sockets that have a path
)

// abiVariable caps the version, to try out an older kernel. What is enforced
// and what is reported both come from landlockABI.
const abiVariable = "SBX_LOCALPROC_LANDLOCK_ABI"

// landlockABI is zero if the kernel has no Landlock.
func landlockABI() int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	if limit, err := strconv.ParseUint(os.Getenv(abiVariable), 10, 16); err == nil {
		return min(int(abi), int(limit))
	}
	return int(abi)
}

// rights are Landlock's file access rights.
type rights uint64

const (
	listRights   rights = unix.LANDLOCK_ACCESS_FS_READ_DIR
	readRights          = listRights | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_EXECUTE
	deviceRights rights = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	writeRights         = minABIRights &^ (unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK)

	minABIRights rights = unix.LANDLOCK_ACCESS_FS_TRUNCATE<<1 - 1 // all that minABI knows
	fileRights          = deviceRights | unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
)

// grant gives rights to a path, which contains no link, and to everything below it.
type grant struct {
	Path   string
	Rights rights
}

// landlockPlan is the part of an initPlan for a sandbox without namespaces.
type landlockPlan struct {
	ABI    int
	UID    int
	Temp   string
	Grants []grant

	// GuestGrants apply to the guest but not to its commands.
	GuestGrants []grant
}

// enforce confines the init stage, and so the guest. It passes the launcher a second ruleset,
// which puts commands in a Landlock domain nested in the guest's.
func (p landlockPlan) enforce(openNetwork bool, launch *launchConfig) error {
	own, err := p.ruleset(slices.Concat(p.Grants, p.GuestGrants))
	if err != nil {
		return err
	}
	commands, err := p.ruleset(p.Grants)
	if err != nil {
		return err
	}
	if _, err := unix.FcntlInt(uintptr(commands), unix.F_SETFD, 0); err != nil {
		return err
	}
	sandbox := seccomp.Sandbox{Temp: p.Temp, OpenNetwork: openNetwork, Scoped: p.ABI >= scopingABI, UnixSockets: p.ABI >= socketsABI}
	for _, g := range p.Grants {
		if g.Rights == writeRights {
			sandbox.Writable = append(sandbox.Writable, g.Path)
		}
	}
	launch.Restrictions = &commandRestrictions{Ruleset: commands, Sandbox: sandbox}
	root := isRoot() // before the user changes
	if err := dropPrivileges(p.UID); err != nil {
		return fmt.Errorf("dropping privileges: %w", err)
	}
	if err := restrictThread(own); err != nil {
		return err
	}
	return seccomp.IsolateFromHost(root)
}

func (p landlockPlan) ruleset(grants []grant) (int, error) {
	attr := unix.LandlockRulesetAttr{Handled_access_fs: uint64(minABIRights)}
	if p.ABI >= ioctlABI {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	}
	if p.ABI >= scopingABI {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	if p.ABI >= socketsABI { // never granted, so only the sandbox's own sockets are reachable
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	ruleset, err := newRuleset(attr)
	if err != nil {
		return -1, err
	}
	for _, g := range grants {
		if err := addRule(ruleset, g.Path, g.Rights&rights(attr.Handled_access_fs)); err != nil && !errors.Is(err, unix.ENOENT) {
			return -1, fmt.Errorf("opening %s to the sandbox: %w", g.Path, err)
		}
	}
	return ruleset, nil
}

func newRuleset(attr unix.LandlockRulesetAttr) (int, error) {
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return -1, fmt.Errorf("making a Landlock ruleset: %w", errno)
	}
	return int(ruleset), nil
}

func addRule(ruleset int, path string, allowed rights) error {
	fd, err := openPath(path)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	if !isDir(fd) {
		allowed &= fileRights
	}
	attr := unix.LandlockPathBeneathAttr{Allowed_access: uint64(allowed), Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(ruleset), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&attr)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// restrictThread applies a ruleset to the calling thread and all that it starts, and closes it.
func restrictThread(ruleset int) error {
	defer func() { _ = unix.Close(ruleset) }()
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset), 0, 0); errno != 0 {
		return fmt.Errorf("enforcing a Landlock ruleset: %w", errno)
	}
	return nil
}

func scopeSockets() error {
	ruleset, err := newRuleset(unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET})
	if err != nil {
		return err
	}
	return restrictThread(ruleset)
}
