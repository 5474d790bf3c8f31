package docker

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// Paths in a container.
const (
	tempPath     = "/tmp"
	fallbackHome = "/home/sbx"  // for a user who has none
	lastHome     = "/tmp/.home" // if that cannot be made, in a root that is read-only

	ownPath         = "/.sbx"
	guestPath       = ownPath + "/bin"
	reservationPath = ownPath + "/claim" // where the workspace's volume is mounted if a host folder is the workspace
	privatePath     = ownPath + "/run"
	relaySocket     = privatePath + "/" + socketName
	sharedPath      = privatePath + "/shared"
)

const (
	// stopSignal is SIGRTMIN+3, which commands do not send by accident.
	stopSignal = syscall.Signal(37)

	// guestThreads are the guest's own, on top of limits.pids.
	guestThreads = 16

	cpuPeriod       = 100_000 // microseconds
	hostGateway     = "host-gateway"
	noNewPrivileges = "no-new-privileges"
)

// blueprint has every input for creating a sandbox's container.
type blueprint struct {
	spec
	reservation reservation
	origin      origin
	guest       guestProgram
	generation  int
	created     time.Time     // of the sandbox, not of this container
	image       string        // the origin's, a snapshot's, or a commit of the previous container
	previous    containerInfo // zero for the first, unless it starts from a snapshot

	overlays *overlays // for the first, if its volumes are
	masked   []string  // the paths that the engine masks, if any volume is an overlay

	home    string  // if it is a volume
	shared  string  // the folder for the guest's socket, if there is one
	compose string  // the project to join, if any
	bound   binding // zero unless the workspace is mounted

	hostPorts map[string]uint16 // the numbers to prefer, by name
	ports     []sdk.Port        // with the numbers that they get
}

// shape is a digest of the settings that only a new container can change.
func (s spec) shape() string {
	return digestOf([]any{s.options, s.policy.Level, s.policy.Network, s.lifetime, s.guardKinds()}) + s.cacheShape() + s.portShape()
}

func (p blueprint) user() string { return cmp.Or(p.bound.User, p.User, p.origin.User) }

func (p blueprint) runsAsRoot() bool {
	name, _, _ := strings.Cut(p.user(), ":")
	return name == "" || name == "0" || name == "root"
}

func (p blueprint) strict() bool { return p.policy.Level != sdk.LevelFull }

func noHealthcheck() *container.HealthConfig { return &container.HealthConfig{Test: []string{"NONE"}} }

func (p blueprint) config() *container.Config {
	settings := guest.Config{
		ID: p.reservation.ref.ID, Workspace: p.workspace(), Env: p.origin.variables(), Shell: p.Shell, User: p.user(), Groups: p.GroupAdd,
		SocketPath: relaySocket, StopSignal: stopSignal, Expiry: p.lifetime.From(p.created),
		Container: &guest.Container{
			PrivateDir: privatePath, Threads: guestThreads, SharedWorkspace: p.mount != nil,
			SpareHomes: []string{fallbackHome, lastHome}, RegisterUser: !p.mountsAccounts(), Tops: p.tops(false),
		},
	}
	if p.shared != "" {
		settings.Container.SharedSocket = sharedPath + "/" + socketName
	}
	if p.home != "" {
		settings.Env["HOME"] = p.home
	}
	folders := p.folders()
	if folders[p.home] && p.home != p.workspace() {
		settings.Container.Home = p.home
	}
	for _, temp := range []string{tempPath, p.origin.ownFolder()} {
		if folders[temp] {
			settings.Container.TempDirs = append(settings.Container.TempDirs, temp)
		}
	}
	// An old runc gives a tmpfs the mode of the folder that it covers.
	for _, t := range p.Tmpfs {
		settings.Container.TempDirs = append(settings.Container.TempDirs, t.Target)
	}
	// The engine adds the image's variables to these, unless they are overridden.
	var env []string
	for _, name := range guestSensitiveVariables(p.origin.variables()) {
		if name != "GOMAXPROCS" {
			env = append(env, name+"=")
		}
	}
	return &container.Config{
		Image: p.image, Entrypoint: p.guest.command(), Cmd: settings.Args(), Env: append(env, settings.Environ()...),
		Hostname: p.reservation.ref.ID, User: "0:0", WorkingDir: "/", Labels: p.labels(),
		StopSignal: strconv.Itoa(int(stopSignal)), Healthcheck: noHealthcheck(),
	}
}

func (o origin) variables() map[string]string {
	variables := map[string]string{}
	for _, entry := range o.Env {
		if name, value, ok := strings.Cut(entry, "="); ok {
			variables[name] = value
		}
	}
	return variables
}

// guestSensitiveVariables names the variables that would change how the guest's
// executable is loaded or runs.
func guestSensitiveVariables(variables map[string]string) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		for _, prefix := range []string{"LD_", "GLIBC_", "MALLOC_", "GRPC_", "GODEBUG", "GOGC", "GOMAXPROCS", "GOMEMLIMIT", "GOTRACEBACK"} {
			if strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
		}
	}
	return names
}

func (p blueprint) labels() map[string]string {
	encoded, _ := json.Marshal(p.origin) // strings always encode
	labels := p.reservation.labels(roleSandbox)
	labels[labelGeneration], labels[labelOrigin] = strconv.Itoa(p.generation), string(encoded)
	lifetime, _ := json.Marshal(p.lifetime) // and so do numbers
	labels[labelCreated], labels[labelLifetime] = p.created.UTC().Format(time.RFC3339Nano), string(lifetime)
	labels[labelShape], labels[labelLimits], labels[labelHome] = p.shape(), digestOf(p.policy.Limits), p.home
	// Even if empty, or an image could give them.
	labels[labelWorkspace], labels[labelNames] = p.given.WorkspacePath, encodeNames(p.names())
	labels[labelMount], labels[labelCovered] = p.mountSource(), strings.Join(p.covered(), " ")
	if p.mount != nil {
		given, _ := json.Marshal(p.given) // it was decoded from JSON
		labels[labelSpec], labels[labelBinding] = string(given), digestOf(p.bound)
	}
	for name, value := range composeLabels(p.compose, p.reservation.name, p.shape()) {
		switch {
		case p.compose != "":
			labels[name] = value
		case p.previous.labels[name] != "":
			labels[name] = "" // or it would be inherited from the commit
		}
	}
	return labels
}

// folders returns the paths that are the sandbox's own volumes, and whether
// each is writable. A path that has become one stays one, so its files are kept.
func (p blueprint) folders() map[string]bool {
	folders := map[string]bool{}
	// Left to the engine, an image's volumes would be anonymous and writable.
	for _, target := range p.origin.Volumes {
		folders[path.Join("/", target)] = !p.strict()
	}
	// At every level, so that no commit has the jobs' journals and the services' data.
	for _, temp := range p.tempFolders() {
		folders[temp] = true
	}
	if p.home != "" && !within(p.home, p.workspace()) {
		folders[p.home] = true
	}
	folders[p.workspace()] = p.policy.Level != sdk.LevelReadOnly
	for target := range folders {
		for _, parent := range []string{tempPath, p.home, p.workspace()} {
			if parent != "" && folders[parent] && within(target, parent) {
				folders[target] = true
			}
		}
	}
	for _, m := range p.Mounts {
		delete(folders, m.Target)
	}
	for _, t := range p.Tmpfs {
		delete(folders, t.Target)
	}
	for _, cache := range p.cacheMounts() {
		maps.DeleteFunc(folders, func(target string, _ bool) bool { return within(target, cache.Target) })
	}
	return folders
}

// ownFolder is where the guest keeps jobs' output and services' data.
func (o origin) ownFolder() string {
	return path.Join("/", cmp.Or(o.variables()["TMPDIR"], tempPath), sdk.OwnFolder)
}

// tempFolders has the image's TMPDIR too, unless that lies in another mount. A system
// folder must not become writable, so there it has only the guest's own subfolder.
func (p blueprint) tempFolders() []string {
	named, mounted := path.Clean(p.origin.variables()["TMPDIR"]), []string{tempPath, p.workspace(), ownPath, "/dev", "/proc", "/sys"}
	if !path.IsAbs(named) || isSystemFolder(named) {
		named, mounted = p.origin.ownFolder(), append(mounted, p.origin.Volumes...)
	}
	holds := func(folder string) bool { return folder != "" && within(named, folder) }
	// It keeps its volume when the home around it gets one.
	inHome := holds(p.home) && !p.previous.hasVolume(folderVolume(p.reservation.ref.ID, named))
	if inHome || slices.ContainsFunc(mounted, holds) ||
		slices.ContainsFunc(p.Mounts, func(m mountSettings) bool { return holds(m.Target) }) ||
		slices.ContainsFunc(p.Tmpfs, func(t tmpfsSettings) bool { return holds(t.Target) }) {
		return []string{tempPath}
	}
	return []string{tempPath, named}
}

// covered names the sandbox's volumes whose path now has a mount, a tmpfs or a cache. They
// keep their files until that is removed.
func (p blueprint) covered() (names []string) {
	if p.generation == 1 {
		return nil
	}
	names = strings.Fields(p.previous.labels[labelCovered])
	for _, m := range p.previous.mounts {
		if m.Name == folderVolume(p.reservation.ref.ID, m.Destination) {
			names = append(names, m.Name)
		}
	}
	for _, m := range p.volumes() {
		names = slices.DeleteFunc(names, func(name string) bool { return name == m.Source })
	}
	return names
}

func (p blueprint) volumes() (mounts []mount.Mount) {
	folders := p.folders()
	for _, target := range slices.Sorted(maps.Keys(folders)) {
		name, role := volumeAt(p.reservation.ref.ID, target, p.workspace()), roleFolder
		if target == p.workspace() {
			role = roleWorkspace
		}
		// It stays empty then, but isSandbox still looks for it.
		if role == roleWorkspace && p.mount != nil {
			target = reservationPath
		}
		// A new volume starts with what the image has there. An old one that
		// was emptied stays empty.
		options := &mount.VolumeOptions{Labels: p.reservation.labels(role), NoCopy: p.previous.hasVolume(name)}
		if overlay := p.overlays.options(name, target); overlay != nil {
			options.DriverConfig = &mount.Driver{Name: "local", Options: overlay}
		}
		mounts = append(mounts, mount.Mount{Type: mount.TypeVolume, Source: name, Target: target, ReadOnly: !folders[target], VolumeOptions: options})
	}
	return mounts
}

func (p blueprint) hostConfig() *container.HostConfig {
	host := &container.HostConfig{
		NetworkMode: "none", IpcMode: container.IPCModePrivate, Init: new(false), ReadonlyRootfs: p.strict(),
		SecurityOpt: []string{noNewPrivileges}, CapAdd: p.CapAdd, Runtime: p.Runtime, ShmSize: p.ShmSize,
		Resources: resources(p.policy.Limits),
		Mounts:    append(slices.Concat(p.volumes(), p.bound.Mounts, p.cacheMounts()), p.guest.mount(p.reservation, true)),
		Tmpfs:     map[string]string{privatePath: "size=64k,mode=700"},
		Sysctls:   map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"}, // Docker's default, but not Podman's
	}
	if p.policy.Network.Mode == sdk.NetworkOpen {
		host.NetworkMode = "bridge"
	} else if name := p.reservation.ref.ID; p.ExtraHosts[name] == "" {
		// The engine lists the host name only for a container that has an address.
		host.ExtraHosts = []string{name + ":127.0.1.1"}
	}
	if held := p.held(); len(held) > 0 {
		host.Mounts, host.MaskedPaths = append(host.Mounts, held...), slices.Compact(append(slices.Clip(p.masked), heldPath))
	}
	host.CapDrop = unlessAdded(p.CapAdd, "NET_RAW", "MKNOD")
	host.DeviceRequests, _ = p.devices() // parseSpec has checked it
	for _, name := range slices.Sorted(maps.Keys(p.ExtraHosts)) {
		host.ExtraHosts = append(host.ExtraHosts, name+":"+p.ExtraHosts[name])
	}
	for _, n := range p.names() {
		host.ExtraHosts = append(host.ExtraHosts, n.Name+":"+n.Address)
	}
	// Unlike with Binds, Docker makes no missing folder for Mounts.
	if p.shared != "" {
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: p.shared, Target: sharedPath})
	}
	for _, m := range p.Mounts {
		host.Mounts = append(host.Mounts, m.mount())
	}
	for _, t := range p.Tmpfs {
		host.Tmpfs[t.Target] = t.options()
	}
	return host
}

func (m mountSettings) mount() mount.Mount {
	if m.Volume == "" {
		bind := bindMount(m.Source, m.Target, !m.Writable)
		bind.BindOptions.CreateMountpoint = m.Create
		return bind
	}
	return mount.Mount{Type: mount.TypeVolume, Source: m.Volume, Target: m.Target, ReadOnly: !m.Writable, VolumeOptions: &mount.VolumeOptions{NoCopy: !m.Writable}}
}

func resources(limits sdk.Limits) container.Resources {
	r := container.Resources{Memory: limits.Memory, MemorySwap: limits.Memory}
	if limits.CPU > 0 {
		r.CPUPeriod, r.CPUQuota = cpuPeriod, int64(math.Round(limits.CPU*cpuPeriod))
	}
	if limits.PIDs > 0 {
		r.PidsLimit = new(limits.PIDs + guestThreads)
	}
	return r
}

// limitsOf is the reverse of resources.
func limitsOf(r container.Resources) sdk.Limits {
	limits := sdk.Limits{Memory: r.Memory, CPU: float64(max(r.CPUQuota, 0)) / cpuPeriod}
	if r.PidsLimit != nil {
		limits.PIDs = max(*r.PidsLimit-guestThreads, 0)
	}
	return limits
}
