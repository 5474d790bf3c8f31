package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/system"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs/gitmirror"
)

const copyInstead = "use an engine on this machine, or remove mount from the workspace to copy it"

// binding has the mounts for a mounted workspace, computed from the folder's current contents.
type binding struct {
	User   string // the container's user who writes as the folder's owner
	Mounts []mount.Mount

	workspace  string
	repository *gitmirror.Repository // if the folder is a worktree or a submodule
}

func hasSecurityOption(info *system.Info, name string) bool {
	return slices.ContainsFunc(info.SecurityOptions, func(option string) bool { return strings.HasPrefix(option, "name="+name) })
}

// mountSupport decides from the engine's address. verifySameFolder makes the real check.
func (e *engine) mountSupport(info *system.Info) sdk.Support {
	switch {
	case !e.Endpoint.IsLocal():
		return sdk.Unsupported("the engine at "+e.Endpoint.Address+" may not have this machine's files", "use an engine's unix:// address, or remove mount from the workspace to copy it")
	case hasSecurityOption(info, "userns"):
		return sdk.Unsupported("the engine remaps users, so none of a container's can own your files", "use an engine without userns-remap, or remove mount from the workspace to copy it")
	default:
		return sdk.Supported("a bind mount, and one more for each guard")
	}
}

func (s spec) mountSource() string {
	if s.mount == nil {
		return ""
	}
	return s.mount.Source
}

func (s spec) cannotMount(format string, args ...any) error {
	return sdk.Errorf(sdk.CodeInvalid, "the workspace cannot mount %s: %s", s.mount.Source, fmt.Sprintf(format, args...))
}

// checkMount refuses the settings that would be a way around the guards, or
// have the engine make mount points in the folder.
func (s spec) checkMount() error {
	if s.mount == nil {
		return nil
	}
	for _, name := range s.CapAdd {
		if name == "ALL" || name == "SYS_ADMIN" || name == "DAC_READ_SEARCH" {
			return s.cannotMount("%s in cap_add can get past its guards; remove that", name)
		}
	}
	var targets []string
	for _, m := range s.Mounts {
		if m.Source != "" && (within(resolved(m.Source), s.mount.Source) || within(s.mount.Source, resolved(m.Source))) {
			return s.cannotMount("%s, in mounts, would be a way around its guards; remove that entry", m.Source)
		}
		targets = append(targets, m.Target)
	}
	for _, t := range s.Tmpfs {
		targets = append(targets, t.Target)
	}
	return s.checkOutsideMount(targets, "choose a target outside "+s.workspace())
}

func (s spec) checkOutsideMount(targets []string, fix string) error {
	for _, target := range targets {
		if target = filepath.Join("/", target); s.mount != nil && target != s.workspace() && within(target, s.workspace()) {
			return s.cannotMount("the engine would make a folder in it for %s; %s", target, fix)
		}
	}
	return nil
}

// bind computes the binding of a spec's folder. It changes nothing.
func (b *backend) bind(ctx context.Context, e *engine, s spec, ref sdk.Ref) (bound binding, err error) {
	if s.mount == nil {
		return bound, nil
	}
	info, err := e.CachedInfo(ctx, false)
	if err != nil {
		return bound, err
	}
	if support := e.mountSupport(info); !support.Available {
		return bound, sdk.Errorf(sdk.CodeUnsupported, "the workspace cannot be mounted: %s; %s", support.Detail, support.Fix)
	}
	source, home := s.mount.Source, resolved(b.home)
	folder, err := os.Stat(source)
	switch {
	case err != nil || !folder.IsDir() || source == "/" || !filepath.IsAbs(source):
		return bound, s.cannotMount("it is not a project's folder; check the workspace's source")
	case resolved(source) != source:
		return bound, s.cannotMount("its path leads through a link; name %s instead", resolved(source))
	case within(source, home):
		return bound, s.cannotMount("%s is sbx's own folder, which holds its state; keep the files elsewhere", b.home)
	}
	bound.workspace = s.workspace()
	if bound.User, err = s.ownerInside(folder, hasSecurityOption(info, "rootless")); err != nil {
		return bound, err
	}
	if bound.Mounts, err = s.guardedMounts(home, b.hostDirOf(ref)); err != nil {
		return bound, err
	}
	if bound.repository = gitmirror.Find(*s.mount, home); bound.repository != nil {
		bound.Mounts = b.hostDirOf(ref).withRepository(bound.Mounts, bound.repository, s.workspace())
	}
	for _, m := range bound.Mounts {
		// Podman joins a mount's fields with commas, and parses them again.
		if e.Podman && strings.ContainsAny(m.Source+m.Target, ",\"\r\n") {
			return bound, s.cannotMount("Podman cannot mount %q at %q, for the comma, quote or line break; rename it", m.Source, m.Target)
		}
	}
	return bound, nil
}

func ownerOf(folder fs.FileInfo) (uid, gid uint32) {
	if stat, ok := folder.Sys().(*syscall.Stat_t); ok {
		return stat.Uid, stat.Gid
	}
	return math.MaxUint32, math.MaxUint32 // no user's
}

// ownerInside returns the container's user who writes as the folder's owner.
func (s spec) ownerInside(folder fs.FileInfo, rootless bool) (string, error) {
	uid, gid := ownerOf(folder)
	if rootless {
		if int(uid) != os.Geteuid() {
			return "", s.cannotMount("it belongs to uid %d, and a rootless engine can write only as you; mount a folder of your own", uid)
		}
		uid, gid = 0, 0
	}
	owner := strconv.FormatUint(uint64(uid), 10)
	name, group, _ := strings.Cut(s.User, ":")
	if name != "" && name != owner && (name != "root" || uid != 0) {
		return "", s.cannotMount("commands must run as its owner, who is uid %s in the container, but user is %q; remove user, or give that uid", owner, s.User)
	}
	return owner + ":" + cmp.Or(group, strconv.FormatUint(uint64(gid), 10)), nil
}

func (s spec) mountWarnings(sockets []string) (lines []string) {
	if s.mount == nil {
		return nil
	}
	if folder, err := os.Stat(s.mount.Source); err == nil && s.policy.Level != sdk.LevelReadOnly {
		if uid, _ := ownerOf(folder); uid == 0 {
			lines = append(lines, fmt.Sprintf("%s belongs to root, so the sandbox can leave setuid-root files there; give the folder to another user, or copy the workspace", s.mount.Source))
		}
	}
	if holdsSocket(s.mount.Source, sockets) {
		lines = append(lines, fmt.Sprintf("%s holds an engine's socket, which gives the sandbox control of that engine's machine unless it is excluded", s.mount.Source))
	}
	return lines
}

// verifySameFolder checks that the source's path is the same folder for the engine as for
// sbx. Behind a local socket there may be another machine, or the host of a container that
// sbx runs in. It compares modification times, so that nothing has to be written.
func (b *backend) verifySameFolder(ctx context.Context, e *engine, res reservation, source string) error {
	h := helper{reservation: res, mounts: []mount.Mount{bindMount(source, defaultWorkspace, true)}}
	if err := e.prepareMounts(ctx, res, h.mounts); err != nil {
		return explainUnshared(err, source)
	}
	return explainUnshared(b.withHelper(ctx, e, h, func() bool { return false }, func(id string) error {
		before, err := os.Stat(source)
		if err != nil {
			return err
		}
		seen, err := e.ContainerStatPath(ctx, id, defaultWorkspace)
		if err != nil {
			return e.Wrap(err, "looking at %s", source)
		}
		after, err := os.Stat(source)
		if err == nil && (seen.Mtime.Before(before.ModTime()) || seen.Mtime.After(after.ModTime())) {
			return fmt.Errorf("it has another folder at %s", source)
		}
		return err
	}), source)
}

// explainUnshared explains an engine's error about a path of this machine.
func explainUnshared(err error, path string) error {
	if code := sdk.CodeOf(err); err == nil || code == sdk.CodeUnavailable || code == sdk.CodeUnsupported || !strings.Contains(err.Error(), path) {
		return err
	}
	return sdk.Errorf(sdk.CodeUnsupported, "the workspace cannot be mounted, because the engine does not see this machine's files (%s); %s", err.Error(), copyInstead)
}

// mountedSpec returns the spec of a container whose workspace is mounted.
func (e *engine) mountedSpec(x containerInfo, details container.InspectResponse) (spec, error) {
	var made sdk.Spec
	if err := json.Unmarshal([]byte(x.labels[labelSpec]), &made); err != nil {
		return spec{}, fmt.Errorf("reading the label %s of container %.12s: %w", labelSpec, x.id, err)
	}
	if !e.Podman { // where limits change in place
		made.Policy.Limits = limitsOf(details.HostConfig.Resources)
	}
	return parseSpec(made)
}

// rebind prepares the start of a container whose workspace is mounted. Its
// mounts are fixed, so if the folder now calls for others, rebind starts the
// next generation instead.
func (b *backend) rebind(ctx context.Context, e *engine, x containerInfo, details container.InspectResponse) (replaced bool, err error) {
	s, err := e.mountedSpec(x, details)
	if err != nil {
		return false, err
	}
	bound, err := b.bind(ctx, e, s, x.ref())
	if err != nil {
		return false, err
	}
	if digestOf(bound) == x.labels[labelBinding] {
		return false, b.hostDirOf(x.ref()).prepareBinding(bound)
	}
	if err := b.rebuild(ctx, e, x, details, s); err != nil {
		return false, err
	}
	_, next, err := b.find(ctx, x.ref())
	if err != nil {
		return false, err
	}
	return true, e.removeSuperseded(ctx, next)
}

func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}
