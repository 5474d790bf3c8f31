package localproc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

const signalsWarning = "signals are not confined, so commands can stop or kill other processes of their user, the guest included; confining them needs Linux 6.12 or later"

func probeConfinement(ctx context.Context, root string) confinement {
	found := confinement{namespaces: probeNamespaces(ctx)}
	found.Scoped = landlockABI() >= scopingABI
	if found.levels = found.namespaces; found.levels.Available {
		return found
	}
	found.Landlock, found.UID = true, landlockUID(root)
	if err := probeLandlock(ctx, found.UID); err != nil {
		found.levels.Detail += fmt.Sprintf(", and Landlock cannot be used instead (%v)", err)
		found.levels.Fix += ", or " + unconfinedFix
		return found
	}
	found.levels = sdk.Supported(fmt.Sprintf("Landlock (ABI %d) and seccomp, since user namespaces are not available", landlockABI()))
	found.levels.Fix = namespacesStep()
	if !found.Scoped {
		found.levels.Detail += "; signals are not confined"
	}
	return found
}

func probeNamespaces(ctx context.Context) sdk.Support {
	var err error
	if !isOrdinaryHost() || !mountsInNamespaces() {
		err = buildTrialSandbox(ctx, initPlan{})
	}
	if err == nil {
		return sdk.Supported("user, mount, PID and IPC namespaces")
	}
	if errno := syscall.Errno(0); errors.As(err, &errno) {
		err = fmt.Errorf("making one: %w", errno)
	}
	fix, _ := hostFix()
	return sdk.Unsupported("this host does not let sbx use user namespaces ("+err.Error()+")", fix)
}

// isOrdinaryHost reports whether one successful mount proves that all of a sandbox's will succeed.
// In a container it does not: seccomp may filter the calls, and masking parts of /proc forbids
// mounting a new one.
func isOrdinaryHost() bool {
	filtered, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	if err != nil || filtered != 0 {
		return false
	}
	// The newest system call that is needed. If it exists, it rejects the descriptor or the caller.
	err = unix.MountSetattr(-1, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	if !errors.Is(err, unix.EBADF) && !errors.Is(err, unix.EPERM) {
		return false
	}
	mounts, err := mountinfo.GetMounts(nil)
	return err == nil && allowsNewRoot(mounts)
}

// allowsNewRoot reports whether the kernel will allow pivot_root and a new /proc:
// the root is not the initial ramdisk, and no mount covers a part of /proc.
func allowsNewRoot(mounts []*mountinfo.Info) (allowed bool) {
	for _, m := range mounts {
		switch {
		case m.Mountpoint == "/" && m.FSType == "rootfs":
			return false
		case m.Mountpoint == "/proc":
			// A new /proc must have the same value for these options as the existing one.
			allowed = m.Root == "/" && strings.HasPrefix(m.Options, "rw") && strings.Contains(m.Options, "relatime") && !strings.Contains(m.Options, "nodiratime")
		case strings.HasPrefix(m.Mountpoint, "/proc/") && m.Mountpoint != "/proc/sys/fs/binfmt_misc": // which covers an empty folder
			return false
		}
	}
	return allowed
}

// mountsInNamespaces forks a child that creates a sandbox's namespaces and changes a mount in
// them. No program is executed, so this takes a quarter of the time of buildTrialSandbox.
func mountsInNamespaces() bool {
	var trial stage
	defer trial.close()
	if trial.inNamespaces(initPlan{}) != nil {
		return false
	}
	trial.SysProcAttr.Unshareflags = unix.CLONE_NEWNS // with which Go makes the mounts private
	_, err := syscall.ForkExec(os.DevNull+"/nothing", nil, &syscall.ProcAttr{Sys: trial.SysProcAttr})
	return errors.Is(err, unix.ENOTDIR) // from exec, the last step
}

// probeNAT tries what the gateway does for a loopback of the sandbox's own.
func probeNAT(ctx context.Context) error { return buildTrialSandbox(ctx, initPlan{TryNAT: true}) }

func buildTrialSandbox(ctx context.Context, plan initPlan) error {
	var trial stage
	defer trial.close()
	plan.Hostname, plan.Mounts = "probe", kernelMounts(0)
	if err := trial.inNamespaces(plan); err != nil {
		return err
	}
	return trial.launch(ctx)
}

func probeLandlock(ctx context.Context, uid int) error {
	if abi := landlockABI(); abi < minABI {
		return fmt.Errorf("it needs ABI %d, from Linux 6.2, and this host has %d", minABI, abi)
	}
	if tracing := probeTracing(); !tracing.Available {
		return errors.New(tracing.Detail)
	}
	var trial stage
	defer trial.close()
	if err := trial.asInit(initPlan{Landlock: &landlockPlan{ABI: landlockABI(), UID: uid}}, &syscall.SysProcAttr{}); err != nil {
		return err
	}
	return trial.launch(ctx)
}

// hostFix says what would allow user namespaces, and whether that is one command on this host.
func hostFix() (fix string, oneStep bool) {
	if needsProfile() {
		return "run `sbx doctor --fix`, which installs an AppArmor profile for sbx", true
	}
	for _, setting := range []struct{ name, forbids, allows string }{
		{apparmorSetting, "1", "0"},
		{"kernel.unprivileged_userns_clone", "0", "1"},
		{"user.max_user_namespaces", "0", "15000"},
	} {
		if sysctl(setting.name) == setting.forbids {
			var settings unix.Statfs_t
			inContainer := unix.Statfs("/proc/sys", &settings) != nil || settings.Flags&unix.ST_RDONLY != 0
			return fmt.Sprintf("run `sudo sysctl -w %s=%s`", setting.name, setting.allows), !inContainer
		}
	}
	return "run sbx on Linux 5.12 or later, outside any container that forbids user namespaces", false
}

// sysctl is empty if the kernel has no such setting.
func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.TrimSpace(string(value))
}

// namespacesStep is empty unless one command would give this host user namespaces.
func namespacesStep() string {
	if fix, oneStep := hostFix(); oneStep {
		return "for user namespaces, and with them services, ports, allowlists and mounts, " + fix
	}
	return ""
}

func confinementWarnings(spec boxSpec) []string {
	var found []string
	made := spec.Isolation
	if made.Landlock {
		if step := namespacesStep(); step != "" {
			found = append(found, "this host confines sandboxes with Landlock, under which some programs fail; "+step)
		}
	}
	switch {
	case made.Scoped:
	case made.Landlock:
		found = append(found, signalsWarning)
	case spec.onHostNetwork():
		found = append(found, "with an open network the sandbox can reach the host's abstract Unix sockets, such as X11's; closing them needs Landlock on Linux 6.12 or later")
	}
	if made.Landlock && made.UID == 0 {
		if isRoot() {
			found = append(found, `commands run as uid 0, though with no capabilities; run sbx as another user, or as a root that can change users with root in backend "localproc" set to a folder that all users can reach`)
		}
		return found
	}
	for _, path := range spec.ReadPaths {
		if errors.Is(sandboxAccess(path, unix.R_OK), unix.EACCES) {
			found = append(found, fmt.Sprintf("read_paths names %s, which the sandbox's user may not read; `chmod -R o+rX` would let it", path))
		} else if made.Landlock && !isReachable(path) {
			found = append(found, fmt.Sprintf("read_paths names %s, which the sandbox's user cannot reach; `chmod o+x` on the folders above it would let it", path))
		}
	}
	return found
}
