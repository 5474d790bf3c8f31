package localproc

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	limitsFix = "run sbx as root or in a systemd session with cgroup v2, use the Docker backend, or remove the limit"
	swapFix   = "boot with swapaccount=1, turn swap off, or remove the limit"
)

// probeLimits asks the kernel, but makes no cgroup or scope: that would slow
// every sandbox down. checkLimits makes them, for one that has limits.
func probeLimits() map[sdk.Capability]sdk.Support {
	own := findOwnCgroups()
	found := map[sdk.Capability]sdk.Support{}
	for limit, controller := range controllers {
		found[limit] = own.probe(controller)
	}
	return found
}

func (own ownCgroups) probe(controller string) sdk.Support {
	if tracing := probeTracing(); !tracing.Available {
		return tracing
	}
	if own.takesSystemd(controller) {
		return own.probeSystemd(controller)
	}
	parent, err := own.parent(controller)
	if err != nil {
		return sdk.Unsupported(err.Error(), limitsFix)
	}
	if err := unix.Access(parent.dir, unix.W_OK); err != nil {
		return parent.refused(err)
	}
	// The top of v2 has no files for limits to judge by.
	if controller == "memory" && (!parent.unified || parent.dir != parent.top) && parent.checkSwap() != nil {
		return sdk.Unsupported(errSwap.Error(), swapFix)
	}
	if parent.unified {
		return sdk.Supported("cgroup v2's " + controller + " controller")
	}
	return sdk.Supported("cgroup v1's " + controller + " controller")
}

func (c cgroup) refused(err error) sdk.Support {
	return sdk.Unsupported(fmt.Sprintf("sbx cannot make a cgroup in %s (%v)", c.dir, err), limitsFix)
}

func checkLimits(ctx context.Context, spec boxSpec) error {
	if needsScope(spec) {
		return tryScope(ctx)
	}
	for _, which := range spec.limits() {
		if err := require(which, findOwnCgroups().try(controllers[which])); err != nil {
			return err
		}
	}
	return nil
}

func (own ownCgroups) try(controller string) sdk.Support {
	parent, err := own.parent(controller)
	if err != nil {
		return sdk.Unsupported(err.Error(), limitsFix)
	}
	// Trials share one name, so that each removes what a killed one has left.
	trial := parent.child("sbx-probe")
	if err := ignoreExisting(unix.Mkdir(trial.dir, 0o755)); err != nil {
		return parent.refused(err)
	}
	defer func() { _ = unix.Rmdir(trial.dir) }()
	if controller == "memory" && trial.checkSwap() != nil {
		return sdk.Unsupported(errSwap.Error(), swapFix)
	}
	return sdk.Supported("a cgroup")
}

// probeTracing asks whether the guest may trace its commands. See launcher.
func probeTracing() sdk.Support {
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); strings.TrimSpace(string(scope)) >= "2" {
		return sdk.Unsupported("the guest has to trace its commands, which this host forbids", "run `sudo sysctl -w kernel.yama.ptrace_scope=1`, or use the Docker backend")
	}
	return sdk.Supported("ptrace")
}

// limit makes the sandbox's cgroups, and gives the launcher its way into them.
func (s *stage) limit(x box, spec boxSpec, orders *launchOrders) error {
	if len(spec.limits()) == 0 {
		return nil
	}
	own := findOwnCgroups()
	groups := map[sdk.Capability]cgroup{}
	var dirs, joined []string
	for _, which := range spec.limits() {
		parent, err := own.parent(controllers[which])
		if err != nil {
			return sdk.Errorf(sdk.CodeUnsupported, "%w; %s", err, limitsFix)
		}
		group := parent.child(x.cgroupName())
		groups[which] = group
		dirs, joined = append(dirs, group.dir, group.members().dir), append(joined, group.members().dir)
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
	orders.Events = map[sdk.Capability]int{}
	for which, group := range groups {
		if err := group.limit(which, spec.Policy.Limits); err != nil {
			return err
		}
		if path := group.eventsFile(which); path != "" {
			events, err := os.Open(path)
			if err != nil {
				return err
			}
			orders.Events[which] = s.inherit(events)
		}
	}
	// The kernel judges a move by the rights of whoever opened the file.
	for _, dir := range slices.Compact(joined) {
		members, err := os.OpenFile(dir+"/cgroup.procs", os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		orders.Cgroups = append(orders.Cgroups, s.inherit(members))
	}
	return nil
}

// removeCgroups follows the killing of the sandbox's processes.
func (x box) cgroupName() string {
	return fmt.Sprintf("sbx-%s-%.4x", x.id, sha256.Sum256([]byte(x.root)))
}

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
		// A line that was cut off names somebody else's cgroup.
		if dir, whole := strings.CutSuffix(line, "\n"); whole {
			if err := removeCgroup(ctx, dir); err != nil {
				return fmt.Errorf("removing the cgroup %s: %w", dir, err)
			}
		}
	}
	return os.Remove(x.path(cgroupsFile))
}

func removeCgroup(ctx context.Context, dir string) error {
	entries, _ := os.ReadDir(dir) // the removal reports what this misses
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeCgroup(ctx, dir+"/"+entry.Name()); err != nil {
				return err
			}
		}
	}
	for {
		switch err := unix.Rmdir(dir); {
		case errors.Is(err, unix.ENOENT):
			return nil
		case !errors.Is(err, unix.EBUSY) || ctx.Err() != nil:
			return err
		}
		time.Sleep(2 * time.Millisecond) // v1 does not tell when the last process has gone
	}
}
