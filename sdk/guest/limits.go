package guest

import (
	"os"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// limitEvents holds, by limit, a cgroup's file of event counters.
type limitEvents map[sdk.Capability]*os.File

// containerLimits finds the limits of a container whose cgroup, v2 or v1, is
// shown in dir. Where there is no limit, a kill is the host's doing.
func containerLimits(dir string) limitEvents {
	events := limitEvents{}
	for _, files := range []struct {
		limit          sdk.Capability
		value, counter string
	}{
		{sdk.CapLimitMemory, "memory.max", "memory.events"},
		{sdk.CapLimitMemory, "memory/memory.limit_in_bytes", "memory/memory.oom_control"},
		{sdk.CapLimitPIDs, "pids.max", "pids.events"},
		{sdk.CapLimitPIDs, "pids/pids.max", "pids/pids.events"},
	} {
		const unlimited = 1 << 62 // v1's way to say "max"
		text, _ := os.ReadFile(dir + "/" + files.value)
		if value, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err != nil || value >= unlimited {
			continue
		}
		if file, err := os.Open(dir + "/" + files.counter); err == nil {
			events[files.limit] = file
		}
	}
	return events
}

// watch returns a function that names a limit which has been reached since.
func (e limitEvents) watch() func() sdk.Capability {
	kills, refusals := e.count(sdk.CapLimitMemory, "oom_kill"), e.count(sdk.CapLimitPIDs, "max")
	return func() sdk.Capability {
		switch {
		case e.count(sdk.CapLimitMemory, "oom_kill") > kills:
			return sdk.CapLimitMemory
		case e.count(sdk.CapLimitPIDs, "max") > refusals:
			return sdk.CapLimitPIDs
		default:
			return ""
		}
	}
}

func (e limitEvents) count(limit sdk.Capability, event string) uint64 {
	if e[limit] == nil {
		return 0
	}
	var text [512]byte
	length, _ := e[limit].ReadAt(text[:], 0) // a short read is an error
	for line := range strings.Lines(string(text[:length])) {
		if number, found := strings.CutPrefix(line, event+" "); found {
			count, _ := strconv.ParseUint(strings.TrimSpace(number), 10, 64)
			return count
		}
	}
	return 0
}
