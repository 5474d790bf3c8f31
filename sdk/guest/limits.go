package guest

import (
	"os"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// limitEvents holds a cgroup's files, by limit.
type limitEvents struct {
	counters map[sdk.Capability]*os.File
	values   map[sdk.Capability]string // paths; nil if each counter is known to have a limit
}

// containerLimits finds the limits of a container whose cgroup, v2 or v1, is
// shown in dir.
func containerLimits(dir string) limitEvents {
	events := limitEvents{counters: map[sdk.Capability]*os.File{}, values: map[sdk.Capability]string{}}
	for _, files := range []struct {
		limit          sdk.Capability
		value, counter string
	}{
		{sdk.CapLimitMemory, "memory.max", "memory.events"},
		{sdk.CapLimitMemory, "memory/memory.limit_in_bytes", "memory/memory.oom_control"},
		{sdk.CapLimitPIDs, "pids.max", "pids.events"},
		{sdk.CapLimitPIDs, "pids/pids.max", "pids/pids.events"},
	} {
		if file, err := os.Open(dir + "/" + files.counter); err == nil {
			events.counters[files.limit], events.values[files.limit] = file, dir+"/"+files.value
		}
	}
	return events
}

// inForce reads the limit each time, since one can be added to a running container. If
// there is none, an OOM kill was caused by the host.
func (e limitEvents) inForce(limit sdk.Capability) bool {
	if e.values == nil {
		return true
	}
	const unlimited = 1 << 62 // v1's way to say "max"
	text, _ := os.ReadFile(e.values[limit])
	value, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return err == nil && value < unlimited
}

// watch returns a function that names a limit which has been reached since.
func (e limitEvents) watch() func() sdk.Capability {
	kills, refusals := e.count(sdk.CapLimitMemory, "oom_kill"), e.count(sdk.CapLimitPIDs, "max")
	return func() sdk.Capability {
		switch {
		case e.count(sdk.CapLimitMemory, "oom_kill") > kills && e.inForce(sdk.CapLimitMemory):
			return sdk.CapLimitMemory
		case e.count(sdk.CapLimitPIDs, "max") > refusals && e.inForce(sdk.CapLimitPIDs):
			return sdk.CapLimitPIDs
		default:
			return ""
		}
	}
}

func (e limitEvents) count(limit sdk.Capability, event string) uint64 {
	if e.counters[limit] == nil {
		return 0
	}
	var text [512]byte
	length, _ := e.counters[limit].ReadAt(text[:], 0) // a short read is an error
	for line := range strings.Lines(string(text[:length])) {
		if number, found := strings.CutPrefix(line, event+" "); found {
			count, _ := strconv.ParseUint(strings.TrimSpace(number), 10, 64)
			return count
		}
	}
	return 0
}
