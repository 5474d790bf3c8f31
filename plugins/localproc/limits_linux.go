package localproc

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/cgroup"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	limitsFix = "run sbx as root or in a systemd session with cgroup v2, use the Docker backend, or remove the limit"
	swapFix   = "boot with swapaccount=1, turn swap off, or remove the limit"
)

var controllers = map[sdk.Capability]cgroup.Controller{sdk.CapLimitCPU: cgroup.CPU, sdk.CapLimitMemory: cgroup.Memory, sdk.CapLimitPIDs: cgroup.PIDs}

// probeLimits creates no cgroup or systemd scope, which would slow down every sandbox. checkLimits
// does, for a sandbox that has limits.
func probeLimits() map[sdk.Capability]sdk.Support {
	own := cgroup.FindOwn()
	found := map[sdk.Capability]sdk.Support{}
	for limit, controller := range controllers {
		found[limit] = probeController(own, controller)
	}
	return found
}

func probeController(own cgroup.Own, controller cgroup.Controller) sdk.Support {
	if tracing := probeTracing(); !tracing.Available {
		return tracing
	}
	if needsSystemd(own, controller) {
		return probeSystemd(own, controller)
	}
	parent, err := own.Parent(controller)
	if err != nil {
		return sdk.Unsupported(err.Error(), limitsFix)
	}
	if err := unix.Access(parent.Dir, unix.W_OK); err != nil {
		return cannotCreateIn(parent, err)
	}
	// The top v2 cgroup has no limit files to check.
	if controller == cgroup.Memory && (!parent.Unified || parent.Dir != parent.Top) && parent.CheckSwap() != nil {
		return sdk.Unsupported(cgroup.ErrSwap.Error(), swapFix)
	}
	if parent.Unified {
		return sdk.Supported("cgroup v2's " + string(controller) + " controller")
	}
	return sdk.Supported("cgroup v1's " + string(controller) + " controller")
}

func cannotCreateIn(parent cgroup.Group, err error) sdk.Support {
	return sdk.Unsupported(fmt.Sprintf("sbx cannot make a cgroup in %s (%v)", parent.Dir, err), limitsFix)
}

func checkLimits(ctx context.Context, spec boxSpec) error {
	if needsScope(spec) {
		return tryScope(ctx)
	}
	for _, which := range spec.limits() {
		if err := require(which, tryCgroup(controllers[which])); err != nil {
			return err
		}
	}
	return nil
}

func tryCgroup(controller cgroup.Controller) sdk.Support {
	parent, err := cgroup.FindOwn().Parent(controller)
	if err != nil {
		return sdk.Unsupported(err.Error(), limitsFix)
	}
	// All probes use one name, so each removes what a killed one has left.
	trial := parent.Child("sbx-probe")
	if err := ignoreExisting(unix.Mkdir(trial.Dir, 0o755)); err != nil {
		return cannotCreateIn(parent, err)
	}
	defer func() { _ = unix.Rmdir(trial.Dir) }()
	if controller == cgroup.Memory && trial.CheckSwap() != nil {
		return sdk.Unsupported(cgroup.ErrSwap.Error(), swapFix)
	}
	return sdk.Supported("a cgroup")
}

// probeTracing asks whether the guest may trace its commands. See launcher.
func probeTracing() sdk.Support {
	if sysctl("kernel.yama.ptrace_scope") >= "2" {
		return sdk.Unsupported("the guest has to trace its commands, which this host forbids", "run `sudo sysctl -w kernel.yama.ptrace_scope=1`, or use the Docker backend")
	}
	return sdk.Supported("ptrace")
}

// limit creates the sandbox's cgroups, and passes the launcher descriptors for joining them.
func (s *stage) limit(x box, spec boxSpec, plan *initPlan) error {
	if len(spec.limits()) == 0 {
		return nil
	}
	own := cgroup.FindOwn()
	groups := map[sdk.Capability]cgroup.Group{}
	var dirs, joined []string
	for _, which := range spec.limits() {
		parent, err := own.Parent(controllers[which])
		if err != nil {
			return sdk.Errorf(sdk.CodeUnsupported, "%w; %s", err, limitsFix)
		}
		group := parent.Child(x.cgroupName())
		if groups[which] = group; !slices.Contains(plan.cgroups, group) {
			plan.cgroups = append(plan.cgroups, group)
		}
		members := group.Members()
		if spec.Isolation.Landlock { // which keeps them from writing to it; and runtimes look for limits only where they are
			members = group
		}
		dirs, joined = append(dirs, group.Dir, members.Dir), append(joined, members.ProcsFile())
		if members != group {
			dirs = append(dirs, group.Child(group.Branch()).Dir) // a mount point: see cgroupCover
		}
	}
	slices.Sort(dirs)
	slices.Sort(joined)
	dirs = slices.Compact(dirs)
	if err := os.WriteFile(x.path(cgroupsFile), []byte(strings.Join(dirs, "\n")+"\n"), 0o600); err != nil {
		return err
	}
	for _, dir := range dirs {
		if err := ignoreExisting(os.Mkdir(dir, 0o755)); err != nil {
			return err
		}
	}
	config := &plan.Launch
	config.Events = map[sdk.Capability]int{}
	for which, group := range groups {
		if err := group.Limit(controllers[which], spec.Policy.Limits); err != nil {
			return err
		}
		if path := group.EventsFile(controllers[which]); path != "" {
			events, err := os.Open(path)
			if err != nil {
				return err
			}
			config.Events[which] = s.inherit(events)
		}
	}
	// The kernel checks a move against the credentials of the process that opened the file.
	for _, procs := range slices.Compact(joined) {
		members, err := os.OpenFile(procs, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		config.Cgroups = append(config.Cgroups, s.inherit(members))
	}
	return nil
}

// cgroupMounts let runtimes size themselves to the limits. They look up the hierarchies in
// /proc/self/mountinfo, and their own folder in /proc/self/cgroup. So each hierarchy is mounted
// as on the host, and then masked, but for that folder.
func (v view) cgroupMounts(groups []cgroup.Group) (mounts []mount) {
	if len(groups) == 0 {
		return nil
	}
	var tops []string
	for _, group := range groups {
		tops = append(tops, group.Top)
		if v.accessTo(group.Dir) == hidden {
			mounts = append(mounts, mount{mountReadOnly, group.Members().Dir, group.Dir})
		}
	}
	own := cgroup.FindOwn()
	for _, controller := range []cgroup.Controller{cgroup.CPU, cgroup.Memory, "cpuacct", "cpuset"} { // in v1, a JVM needs all four
		tops = append(tops, own[controller].Top)
	}
	slices.Sort(tops)
	for _, top := range slices.Compact(tops) {
		if top != "" && v.accessTo(top) == hidden {
			mounts = append(append(mounts, mount{mountReadOnly, top, top}), cgroupCover(top, groups)...)
		}
	}
	return mounts
}

// cgroupCover hides a hierarchy. A JVM takes it for v2 only if its top is cgroup2 and lists the
// controllers, so there the cover is the sandbox's own cgroup, as in a container.
func cgroupCover(top string, groups []cgroup.Group) []mount {
	for _, group := range groups {
		if group.Unified && group.Top == top {
			branch := filepath.Join(top, group.Branch())
			return []mount{{mountReadOnly, top, group.Dir}, {mountReadOnly, group.ControllersFile(), group.ControllersFile()}, {mountMask, branch, branch}}
		}
	}
	return []mount{{mountMask, top, top}}
}

func (x box) cgroupName() string {
	return fmt.Sprintf("sbx-%s-%.4x", x.id, sha256.Sum256([]byte(x.root)))
}

// removeCgroups is called after the sandbox's processes have been killed.
func (x box) removeCgroups(ctx context.Context) error {
	record, err := os.ReadFile(x.path(cgroupsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return x.records().ErrUnreadable(err)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for line := range strings.Lines(string(record)) {
		// A truncated line could name an unrelated cgroup.
		if dir, complete := strings.CutSuffix(line, "\n"); complete {
			if err := cgroup.Remove(ctx, dir); err != nil {
				return fmt.Errorf("removing the cgroup %s: %w", dir, err)
			}
		}
	}
	return os.Remove(x.path(cgroupsFile))
}
