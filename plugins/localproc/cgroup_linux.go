package localproc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

// controllers are the kernel's names for what enforces each limit.
var controllers = map[sdk.Capability]string{sdk.CapLimitCPU: "cpu", sdk.CapLimitMemory: "memory", sdk.CapLimitPIDs: "pids"}

// cgroup is a folder in one hierarchy.
type cgroup struct {
	dir     string
	top     string // where the hierarchy is mounted
	unified bool   // v2
}

// ownCgroups holds this process's cgroups: by controller in v1, and under "" in v2.
type ownCgroups map[string]cgroup

func findOwnCgroups() ownCgroups {
	memberships, _ := os.ReadFile("/proc/self/cgroup") // a kernel without cgroups has none
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	return parseOwnCgroups(string(memberships), string(mounts))
}

func parseOwnCgroups(memberships, mounts string) ownCgroups {
	own := ownCgroups{}
	for mount := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(mount, " - ")
		if !strings.HasPrefix(after, "cgroup") {
			continue
		}
		place, filesystem := strings.Fields(before), strings.Fields(after)
		if len(place) < 5 || len(filesystem) < 3 {
			continue
		}
		subtree, top, unified, options := place[3], place[4], filesystem[0] == "cgroup2", strings.Split(filesystem[2], ",")
		for membership := range strings.Lines(memberships) {
			fields := strings.SplitN(strings.TrimSpace(membership), ":", 3)
			if len(fields) < 3 || !contains(subtree, fields[2]) || strings.HasPrefix(fields[2], "/..") {
				continue
			}
			for name := range strings.SplitSeq(fields[1], ",") {
				if unified && name == "" || !unified && slices.Contains(options, name) {
					own[name] = cgroup{dir: filepath.Join(top, strings.TrimPrefix(fields[2], subtree)), top: top, unified: unified}
				}
			}
		}
	}
	return own
}

// isUnified reports whether a controller can only be had from v2.
func (own ownCgroups) isUnified(controller string) bool {
	return own[controller].dir == "" && own[""].dir != ""
}

// parent returns the cgroup in which to make one that has the controller.
func (own ownCgroups) parent(controller string) (cgroup, error) {
	if !own.isUnified(controller) {
		if own[controller].dir == "" {
			return cgroup{}, fmt.Errorf("no cgroup hierarchy with the %s controller is mounted", controller)
		}
		return own[controller], nil
	}
	// Except at the top, a v2 cgroup with processes hands no controller down. So
	// whoever is delegated a subtree runs in a leaf of it.
	self := own[""]
	for _, dir := range []string{self.dir, filepath.Dir(self.dir)} {
		if contains(self.top, dir) && lists(dir+"/cgroup.subtree_control", controller) && unix.Access(dir+"/cgroup.procs", unix.W_OK) == nil {
			return cgroup{dir: dir, top: self.top, unified: true}, nil
		}
	}
	return cgroup{}, fmt.Errorf("sbx's cgroup, %s, is in no subtree that is delegated to it with the %s controller", self.dir, controller)
}

func lists(file, word string) bool {
	words, _ := os.ReadFile(file)
	return slices.Contains(strings.Fields(string(words)), word)
}

func (c cgroup) child(name string) cgroup {
	c.dir = filepath.Join(c.dir, name)
	return c
}

// members is the cgroup that commands join. In v2 it lies below the one with
// the limits, because its files may be the sandbox's user's, and a process can
// mount its own cgroup in namespaces of its own.
func (c cgroup) members() cgroup {
	if c.unified {
		return c.child("commands")
	}
	return c
}

func (c cgroup) write(file, value string) error {
	f, err := os.OpenFile(filepath.Join(c.dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func (c cgroup) limit(which sdk.Capability, limits sdk.Limits) error {
	switch which {
	case sdk.CapLimitCPU:
		return c.limitCPU(limits.CPU)
	case sdk.CapLimitMemory:
		return c.limitMemory(strconv.FormatInt(limits.Memory, 10))
	default:
		const mostPIDs = 1 << 22 // that the kernel can have
		return c.write("pids.max", strconv.FormatInt(min(limits.PIDs, mostPIDs), 10))
	}
}

func (c cgroup) limitCPU(cores float64) error {
	period := 100_000.0 // microseconds
	if cores < 0.01 {
		period *= 10 // the least quota is a millisecond
	}
	quota := fmt.Sprintf("%.0f", cores*period)
	if c.unified {
		return c.write("cpu.max", fmt.Sprintf("%s %.0f", quota, period))
	}
	return errors.Join(c.write("cpu.cfs_period_us", fmt.Sprintf("%.0f", period)), c.write("cpu.cfs_quota_us", quota))
}

func (c cgroup) limitMemory(bytes string) error {
	file, swap := "memory.limit_in_bytes", bytes // v1 counts memory and swap together
	if c.unified {
		file, swap = "memory.max", "0"
	}
	if err := c.write(file, bytes); err != nil {
		return err
	}
	if isMissing(filepath.Join(c.dir, c.swapFile())) {
		return c.checkSwap()
	}
	return c.write(c.swapFile(), swap)
}

func (c cgroup) swapFile() string {
	if c.unified {
		return "memory.swap.max"
	}
	return "memory.memsw.limit_in_bytes"
}

var errSwap = errors.New("this machine has swap, which its cgroups do not count")

func (c cgroup) checkSwap() error {
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil || system.Totalswap == 0 {
		return err
	}
	if isMissing(filepath.Join(c.dir, c.swapFile())) && !isMissing(c.dir) {
		return errSwap
	}
	return nil
}

// eventsFile counts the times that a limit was reached. CPU has none.
func (c cgroup) eventsFile(which sdk.Capability) string {
	switch {
	case which == sdk.CapLimitPIDs:
		return filepath.Join(c.dir, "pids.events")
	case which != sdk.CapLimitMemory:
		return ""
	case c.unified:
		return filepath.Join(c.dir, "memory.events")
	default:
		return filepath.Join(c.dir, "memory.oom_control")
	}
}
