package localproc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// blueprint is all that the init stage builds. Deciding is left to the plugin.
type blueprint struct {
	Hostname    string
	OpenNetwork bool
	Mounts      []mount // parents before their children
	Guards      []sdk.Guard

	// Trees holds, by index in Mounts, the descriptors of idmapped mounts.
	Trees map[int]int

	// Guest is nil in a probe, which ends where the guest would start.
	Guest *guest.Config
}

type mount struct {
	Kind   mountKind
	Target string
	Source string // a host path with no link in it, a link's target or a file's content
}

type mountKind int

const (
	mountReadOnly mountKind = iota
	mountWritable
	mountDevice
	mountMask // an empty read-only folder
	mountScratch
	mountProc
	mountTerminals
	mountLink
	mountFile
)

func (m mount) isBind() bool {
	return m.Kind == mountReadOnly || m.Kind == mountWritable || m.Kind == mountDevice
}

func (s *stage) confine(x box, spec boxSpec, v view, executable string, config guest.Config) error {
	var err error
	if x.root, _, err = trace(x.root); err != nil {
		return fmt.Errorf("finding localproc's root: %w", err)
	}
	workspace := mount{mountWritable, insideWorkspace, cmp.Or(spec.mountSource(), x.workspace())}
	if spec.readOnly() {
		workspace.Kind = mountReadOnly
	}
	mounts := append(kernelMounts(),
		workspace,
		mount{mountWritable, insideHome, x.path(homeDir)},
		mount{mountWritable, "/tmp", x.path(tmpDir)},
		mount{mountWritable, "/var/tmp", x.path(varTmpDir)},
		// Started from a read-only mount, the guest is no way to change sbx itself.
		mount{mountReadOnly, insideGuest, executable},
	)
	kinds := map[access]mountKind{hidden: mountMask, readable: mountReadOnly, writable: mountWritable}
	for _, a := range v.areas {
		mounts = append(mounts, mount{kinds[a.access], a.path, a.path})
	}
	for _, l := range v.links {
		if v.accessTo(l.path) == hidden {
			mounts = append(mounts, mount{mountLink, l.path, l.target})
		}
	}
	mounts = append(mounts, identityFiles(x.id, spec.openNetwork())...)
	slices.SortStableFunc(mounts, func(a, b mount) int {
		return cmp.Compare(strings.Count(a.Target, "/"), strings.Count(b.Target, "/"))
	})
	plan := blueprint{Hostname: x.id, OpenNetwork: spec.openNetwork(), Mounts: mounts, Guards: v.guards, Trees: map[int]int{}, Guest: &config}
	for i, m := range mounts {
		isShared := m == workspace && spec.Mount != nil || m.Kind == mountWritable && slices.Contains(v.writable(), m.Source)
		if !isShared {
			continue
		}
		tree, err := sharedTree(m.Source, m == workspace)
		if err != nil {
			return err
		}
		if tree != nil {
			plan.Trees[i] = s.inherit(tree)
		}
	}
	return s.inNamespaces(plan)
}

func kernelMounts() []mount {
	mounts := []mount{
		{Kind: mountProc, Target: "/proc"},
		{Kind: mountTerminals, Target: "/dev/pts"},
		{Kind: mountScratch, Target: "/dev/shm"},
		{mountLink, "/dev/ptmx", "pts/ptmx"},
		{mountLink, "/dev/fd", "/proc/self/fd"},
		{mountLink, "/dev/stdin", "/proc/self/fd/0"},
		{mountLink, "/dev/stdout", "/proc/self/fd/1"},
		{mountLink, "/dev/stderr", "/proc/self/fd/2"},
	}
	for _, device := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"} {
		if !isMissing(device) {
			mounts = append(mounts, mount{mountDevice, device, device})
		}
	}
	return mounts
}

// identityFiles stand in for the host's, so that the sandbox's user and host
// name resolve.
func identityFiles(hostname string, openNetwork bool) []mount {
	hosts := "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 " + hostname + "\n"
	if openNetwork {
		const maxHosts = 32 << 10 // a block list would slow every start
		own, _ := os.ReadFile("/etc/hosts")
		if len(own) > maxHosts {
			own = own[:strings.LastIndexByte(string(own[:maxHosts]), '\n')+1]
		}
		hosts += string(own)
	}
	wanted := []mount{
		{mountFile, "/etc/passwd", fmt.Sprintf("root:x:0:0::/root:/bin/sh\n%s:x:%d:%[2]d::%s:/bin/sh\nnobody:x:%d:%[4]d::/:/bin/false\n", sandboxUser, insideID, insideHome, nobodyID)},
		{mountFile, "/etc/group", fmt.Sprintf("root:x:0:\n%s:x:%d:\nnogroup:x:%d:\n", sandboxUser, insideID, nobodyID)},
		{mountFile, "/etc/hosts", hosts},
		{mountFile, "/etc/hostname", hostname + "\n"},
	}
	var mounts []mount
	for _, m := range wanted {
		// /etc is read-only, so only a file that the host has can be covered.
		if actual, _, err := trace(m.Target); err == nil {
			mounts = append(mounts, mount{m.Kind, actual, m.Source})
		}
	}
	return mounts
}

// inNamespaces makes s the init stage, to be started in new namespaces.
func (s *stage) inNamespaces(b blueprint) error {
	attr := &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
	}
	if !b.OpenNetwork {
		attr.Cloneflags |= unix.CLONE_NEWNET
	}
	sources := []string{ownExecutable}
	for _, m := range b.Mounts {
		if m.isBind() {
			sources = append(sources, m.Source)
		}
	}
	if err := mapIdentity(attr, sources); err != nil {
		return err
	}
	return s.asInit(b, attr)
}

func (s *stage) asInit(b blueprint, attr *syscall.SysProcAttr) error {
	s.Path, s.Args, s.Env, s.SysProcAttr = ownExecutable, []string{"sbx", initWord}, []string{"GOMAXPROCS=1", "GOGC=off"}, attr
	return s.feed(b)
}

// feed gives the process its orders on standard input, since a mount's guards
// can outgrow the environment.
func (s *stage) feed(orders any) error {
	encoded, err := json.Marshal(orders)
	if err != nil {
		return err
	}
	fd, err := unix.MemfdCreate("orders", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	input := os.NewFile(uintptr(fd), "orders")
	s.Stdin = input
	_, err = input.WriteAt(encoded, 0)
	return err
}

const ownExecutable = "/proc/self/exe"

// probeConfinement builds a small sandbox, since a host can allow namespaces
// and still forbid mounting in them.
func probeConfinement(ctx context.Context) sdk.Support {
	var trial stage
	defer trial.close()
	if err := trial.inNamespaces(blueprint{Hostname: "probe", Mounts: kernelMounts()}); err != nil {
		return sdk.Unsupported(err.Error(), unconfinedFix)
	}
	if err := trial.launch(ctx); err != nil {
		if errno := syscall.Errno(0); errors.As(err, &errno) {
			err = fmt.Errorf("making a user namespace: %w", errno)
		}
		return sdk.Unsupported("this host does not let sbx confine processes ("+err.Error()+")", hostFix()+", or "+unconfinedFix)
	}
	return sdk.Supported("user, mount, PID and IPC namespaces")
}

// hostFix names the setting that forbids user namespaces, if one does.
func hostFix() string {
	for _, setting := range []struct{ name, forbids, allows string }{
		{"kernel.apparmor_restrict_unprivileged_userns", "1", "0"},
		{"kernel.unprivileged_userns_clone", "0", "1"},
		{"user.max_user_namespaces", "0", "15000"},
	} {
		value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(setting.name, ".", "/"))
		if strings.TrimSpace(string(value)) == setting.forbids {
			return fmt.Sprintf("run `sudo sysctl -w %s=%s`", setting.name, setting.allows)
		}
	}
	return "use Linux 5.12 or later, outside any container that forbids user namespaces"
}

func confinementWarnings(spec boxSpec) []string {
	var found []string
	if spec.openNetwork() && !canScopeSockets() {
		found = append(found, "with an open network the sandbox can reach the host's abstract Unix sockets, such as X11's; closing them takes Landlock on Linux 6.12 or later")
	}
	for _, path := range spec.ReadPaths {
		if errors.Is(sandboxAccess(path, unix.R_OK), unix.EACCES) {
			found = append(found, fmt.Sprintf("read_paths names %s, which the sandbox's user may not read; `chmod -R o+rX` would let it", path))
		}
	}
	return found
}
