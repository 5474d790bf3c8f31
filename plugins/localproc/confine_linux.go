package localproc

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/cgroup"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// initPlan tells the init stage what to set up. The plugin makes every decision.
type initPlan struct {
	Hostname    string
	OpenNetwork bool
	Mounts      []mount // parents before their children
	Guards      []sdk.Guard

	// Trees holds, by index in Mounts, the descriptors of idmapped mounts.
	Trees map[int]int

	ScopeSockets bool
	TryNAT       bool // in a probe
	Reverts      bool // as in boxSpec

	// Landlock, if set, takes the place of the namespaces and their mounts.
	Landlock *landlockPlan

	// Guest is nil in a probe, which exits instead of starting the guest.
	Guest  *guest.Config
	Launch launchConfig

	cgroups []cgroup.Group // that have the limits
}

type mount struct {
	Kind   mountKind
	Target string
	Source string // a host path with no link in it, a link's target, a file's content or a size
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
	mountUsersFile // a mountFile that belongs to the sandbox's user, under root too
)

func (m mount) isBind() bool {
	return m.Kind == mountReadOnly || m.Kind == mountWritable || m.Kind == mountDevice
}

func (s *stage) confine(x box, spec boxSpec, v view, executable string, config guest.Config) error {
	plan := initPlan{OpenNetwork: spec.onHostNetwork(), Guest: &config}
	if err := s.limit(x, spec, &plan); err != nil {
		return fmt.Errorf("setting the sandbox's limits: %w", err)
	}
	actual := x
	var err error
	if actual.root, _, err = resolve(x.root); err != nil {
		return fmt.Errorf("finding localproc's root: %w", err)
	}
	if spec.Isolation.Landlock {
		config.Workspace, config.Env, config.StopSignal = x.workspace(), hostPathsEnv(x, v.shows), stopSignal
		// Java ignores TMPDIR and HOME.
		config.Env["JAVA_TOOL_OPTIONS"] = javaProperty("java.io.tmpdir", config.Env["TMPDIR"]) + " " + javaProperty("user.home", config.Env["HOME"])
		if spec.Isolation.UID != 0 {
			config.Env["USER"], config.Env["LOGNAME"] = sandboxUser, sandboxUser
		}
		// It leads the session of a command's terminal. In namespaces it is shown too.
		if v.accessTo(executable) == hidden && !contains(actual.workspace(), executable) {
			v.areas = append(v.areas, area{executable, readable})
		}
		return s.withLandlock(actual, spec, v, executable, plan)
	}
	config.Workspace, config.Env = insideWorkspace, confinedEnv(v)
	return s.withMounts(actual, spec, v, executable, plan)
}

// javaProperty quotes a value for JAVA_TOOL_OPTIONS, which has the shell's quotes and no escapes.
func javaProperty(name, value string) string {
	return "-D" + name + "='" + strings.ReplaceAll(value, "'", `'"'"'`) + "'"
}

func (s *stage) withMounts(x box, spec boxSpec, v view, executable string, plan initPlan) error {
	workspace := mount{mountWritable, insideWorkspace, x.hostWorkspace(spec)}
	if spec.readOnly() {
		workspace.Kind = mountReadOnly
	}
	mounts := append(kernelMounts(spec.Policy.Limits.Memory),
		workspace,
		mount{mountWritable, insideHome, x.path(homeDir)},
		mount{mountWritable, v.tempPath(), x.path(tmpDir)},
		mount{mountWritable, "/var/tmp", x.path(varTmpDir)},
		// Read-only, so that the sandbox cannot modify sbx's executable through the guest.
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
	caches, err := v.caches.mounts(spec)
	if err != nil {
		return err
	}
	mounts = append(mounts, caches...)
	var repository []mount
	if plan.Guest.Reader == nil { // a reader runs no command, and writes nothing
		linked, err := v.linkedMounts(x, spec)
		if err != nil {
			return fmt.Errorf("copying the files that /etc links to: %w", err)
		}
		repository = v.repositoryMounts(spec)
		mounts = slices.Concat(mounts, linked, repository, v.sshSettings(), v.cgroupMounts(plan.cgroups))
	}
	mounts = withIdentityFiles(mounts, x, spec, plan.Guest.Reader == nil)
	slices.SortStableFunc(mounts, func(a, b mount) int {
		return cmp.Compare(strings.Count(a.Target, "/"), strings.Count(b.Target, "/"))
	})
	plan.Hostname, plan.Mounts, plan.Guards, plan.Trees = x.id, mounts, v.guards, map[int]int{}
	// Abstract sockets belong to the network namespace, which an open network shares.
	plan.Reverts = spec.Reverts
	plan.ScopeSockets = spec.onHostNetwork() && landlockABI() >= scopingABI
	for i, m := range mounts {
		if m.Kind == mountReadOnly && isRoot() && slices.Contains(repository, m) {
			// git refuses a repository of another user. The rest of the sandbox works without it.
			if tree, err := idmappedTree(m.Source); err == nil {
				plan.Trees[i] = s.inherit(tree)
			}
		}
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

var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

func kernelMounts(memoryLimit int64) []mount {
	// Files in /dev/shm survive an OOM kill, so they must leave enough memory to run rm.
	scratchSize := "50%"
	if memoryLimit > 0 {
		scratchSize = strconv.FormatInt(memoryLimit/2+1, 10)
	}
	mounts := []mount{
		{Kind: mountProc, Target: "/proc"},
		{Kind: mountTerminals, Target: "/dev/pts"},
		{mountScratch, "/dev/shm", scratchSize},
		{mountLink, "/dev/ptmx", "pts/ptmx"},
		{mountLink, "/dev/fd", "/proc/self/fd"},
		{mountLink, "/dev/stdin", "/proc/self/fd/0"},
		{mountLink, "/dev/stdout", "/proc/self/fd/1"},
		{mountLink, "/dev/stderr", "/proc/self/fd/2"},
	}
	for _, device := range devices {
		if !isMissing(device) {
			mounts = append(mounts, mount{mountDevice, device, device})
		}
	}
	return mounts
}

// withIdentityFiles replaces the host's, so that the sandbox's user and host name resolve.
func withIdentityFiles(mounts []mount, x box, spec boxSpec, withNames bool) []mount {
	resolver := "nameserver " + sdk.GatewayAddress + "\n"
	if spec.openNetwork() && !spec.onHostNetwork() {
		own, _ := os.ReadFile("/etc/resolv.conf") // for its search domains
		resolver += string(own)
	}
	// A full disk must not keep a sandbox from starting. Its names then last until the next start.
	hosts := mount{mountFile, "/etc/hosts", x.hosts(spec)}
	if withNames && overwrite(x.path(hostsFile), []byte(hosts.Source)) == nil {
		hosts.Kind, hosts.Source = mountReadOnly, x.path(hostsFile)
	}
	wanted := []mount{
		{mountFile, "/etc/passwd", fmt.Sprintf("root:x:0:0::/root:/bin/sh\n%s:x:%d:%[2]d::%s:/bin/sh\nnobody:x:%d:%[4]d::/:/bin/false\n", sandboxUser, insideID, insideHome, nobodyID)},
		{mountFile, "/etc/group", fmt.Sprintf("root:x:0:\n%s:x:%d:\nnogroup:x:%d:\n", sandboxUser, insideID, nobodyID)},
		hosts,
		{mountFile, "/etc/hostname", x.id + "\n"},
	}
	if own := (mount{mountFile, "/etc/resolv.conf", resolver}); !spec.onHostNetwork() {
		if _, _, err := resolve(own.Target); err != nil {
			mounts = withNewEntry(mounts, own)
		} else {
			wanted = append(wanted, own)
		}
	}
	for _, m := range wanted {
		// /etc is read-only, so a file can only be mounted over one that the host has.
		if actual, _, err := resolve(m.Target); err == nil {
			mounts = append(mounts, mount{m.Kind, actual, m.Source})
		}
	}
	return mounts
}

// withNewEntry adds a file that a read-only folder lacks, by showing that folder's entries one by one.
func withNewEntry(mounts []mount, file mount) []mount {
	dir := filepath.Dir(file.Target)
	at := slices.Index(mounts, mount{mountReadOnly, dir, dir})
	entries, err := os.ReadDir(dir)
	if at < 0 || err != nil {
		return mounts
	}
	parts := []mount{file}
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		switch target, err := os.Readlink(name); {
		case name == file.Target: // a link that leads nowhere
		case err == nil:
			parts = append(parts, mount{mountLink, name, target})
		default:
			parts = append(parts, mount{mountReadOnly, name, name})
		}
	}
	return slices.Replace(mounts, at, at+1, parts...)
}

// inNamespaces makes s the init stage, to be started in new namespaces.
func (s *stage) inNamespaces(b initPlan) error {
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

func (s *stage) asInit(b initPlan, attr *syscall.SysProcAttr) error {
	s.Path, s.Args, s.Env, s.SysProcAttr = ownExecutable, []string{"sbx", initArg}, []string{"GOMAXPROCS=1", "GOGC=off"}, attr
	return s.setInput(b)
}

// setInput passes a value as JSON on standard input. A mount's guards can be too large for the environment.
func (s *stage) setInput(value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	fd, err := unix.MemfdCreate("input", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	input := os.NewFile(uintptr(fd), "input")
	s.Stdin = input
	_, err = input.WriteAt(encoded, 0)
	return err
}

const ownExecutable = "/proc/self/exe"
