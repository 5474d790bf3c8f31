package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Limit sets the one of limits that the controller enforces.
func (g Group) Limit(controller Controller, limits sdk.Limits) error {
	switch controller {
	case CPU:
		return g.limitCPU(limits.CPU)
	case Memory:
		return g.limitMemory(strconv.FormatInt(limits.Memory, 10))
	default:
		const maxPIDs = 1 << 22 // the kernel's own maximum
		return g.write("pids.max", strconv.FormatInt(min(limits.PIDs, maxPIDs), 10))
	}
}

func (g Group) limitCPU(cores float64) error {
	period := 100_000.0 // microseconds
	if cores < 0.01 {
		period *= 10 // the least quota is a millisecond
	}
	quota := fmt.Sprintf("%.0f", cores*period)
	if g.Unified {
		return g.write("cpu.max", fmt.Sprintf("%s %.0f", quota, period))
	}
	return errors.Join(g.write("cpu.cfs_period_us", fmt.Sprintf("%.0f", period)), g.write("cpu.cfs_quota_us", quota))
}

func (g Group) limitMemory(bytes string) error {
	file, swap := "memory.limit_in_bytes", bytes // v1 counts memory and swap together
	if g.Unified {
		file, swap = "memory.max", "0"
	}
	if err := g.write(file, bytes); err != nil {
		return err
	}
	if missing(filepath.Join(g.Dir, g.swapFile())) {
		return g.CheckSwap()
	}
	return g.write(g.swapFile(), swap)
}

func (g Group) swapFile() string {
	if g.Unified {
		return "memory.swap.max"
	}
	return "memory.memsw.limit_in_bytes"
}

func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, os.ErrNotExist)
}

// ErrSwap says that a process could exceed a memory limit by swapping.
var ErrSwap = errors.New("this machine has swap, which its cgroups do not count")

// CheckSwap returns [ErrSwap] if the machine has swap and g cannot limit it.
func (g Group) CheckSwap() error {
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil || system.Totalswap == 0 {
		return err
	}
	if missing(filepath.Join(g.Dir, g.swapFile())) && !missing(g.Dir) {
		return ErrSwap
	}
	return nil
}

// EventsFile counts how often the controller's limit was reached. It is empty for CPU.
func (g Group) EventsFile(controller Controller) string {
	switch {
	case controller == PIDs:
		return filepath.Join(g.Dir, "pids.events")
	case controller != Memory:
		return ""
	case g.Unified:
		return filepath.Join(g.Dir, "memory.events")
	default:
		return filepath.Join(g.Dir, "memory.oom_control")
	}
}
