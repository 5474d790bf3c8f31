package localproc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/apparmor"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// profileArg starts a process that prints the result of needsProfile.
	profileArg = "__localproc-needs-profile"

	apparmorSetting = "kernel.apparmor_restrict_unprivileged_userns"
)

// LeaveProfile executes the program again without the AppArmor profile that allows it user namespaces,
// so that nothing it starts inherits them. It returns if there is no such profile, and in the stages
// of a sandbox's start, which leave it later. Every process but the plugin calls it first.
func LeaveProfile() {
	if !apparmor.Held() || len(os.Args) > 1 && slices.Contains([]string{initArg, scopeArg, profileArg}, os.Args[1]) {
		return
	}
	runtime.LockOSThread() // a label changes for one thread, and exec keeps the caller's
	executable, err := os.Executable()
	if err = errors.Join(err, apparmor.LeaveOnExec()); err == nil {
		err = syscall.Exec(executable, os.Args, os.Environ())
	}
	fmt.Fprintln(os.Stderr, "sbx:", err)
	os.Exit(1)
}

// needsProfile reports whether AppArmor keeps user namespaces from this program, and a profile would
// allow them. Ubuntu's restriction spares root, who may still be asking for the other users.
func needsProfile() bool {
	if !apparmor.CanInstall() || apparmor.Held() {
		return false
	}
	if sysctl(apparmorSetting) == "1" {
		return true
	}
	_, err := syscall.ForkExec(os.DevNull+"/nothing", nil, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}})
	return errors.Is(err, unix.EACCES) // sysctls and containers refuse with other errors
}

// FindRepair returns nil if this host needs no repair that sbx can make.
func FindRepair(ctx context.Context) (*Repair, error) {
	// Only a new process shows whether a profile attaches.
	answer, err := exec.CommandContext(ctx, ownExecutable, profileArg).Output()
	if err != nil {
		return nil, fmt.Errorf("asking whether sbx needs an AppArmor profile: %w", err)
	}
	if needed, err := strconv.ParseBool(string(answer)); !needed {
		return nil, err
	}
	program, err := os.Executable() // with links resolved, as AppArmor sees it
	if err != nil {
		return nil, fmt.Errorf("finding sbx's executable: %w", err)
	}
	return profileRepair(program)
}

// profileRepair checks who could put another program at the path, which is all that a profile knows.
func profileRepair(program string) (*Repair, error) {
	const move = "copy sbx to a folder of root's with `sudo install`, such as /usr/local/bin, and run that copy"
	repair := &Repair{
		Summary: "Install an AppArmor profile that allows user namespaces to " + program,
		Script:  apparmor.Profile{Program: program}.InstallScript(),
	}
	for path := program; path != "/"; path = filepath.Dir(path) {
		var stat unix.Stat_t
		switch err := unix.Stat(path, &stat); {
		case err != nil:
			return nil, &os.PathError{Op: "stat", Path: path, Err: err}
		case stat.Mode&unix.S_IWOTH != 0: // even /tmp, once it has been emptied
			return nil, sdk.Errorf(sdk.CodeInvalid, "every user can write %s, and so could put another program at %s to get user namespaces; %s", path, program, move)
		case stat.Uid != 0 || stat.Gid != 0 && stat.Mode&unix.S_IWGRP != 0:
			repair.Warning = fmt.Sprintf("Not only root can write %s, and any program that is put at %s gets user namespaces too. To rule that out, %s.", path, program, move)
		}
	}
	return repair, nil
}
