package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestContainerLimitsAreReported(t *testing.T) {
	const v2Memory, v1Memory = "low 0\nhigh 0\nmax 9\noom 9\noom_kill %d\noom_group_kill 0\n", "oom_kill_disable 0\nunder_oom 0\noom_kill %d\n"
	for _, c := range []struct {
		valueFile, value, counterFile, counters string
		want                                    sdk.Capability
	}{
		{"memory.max", "67108864", "memory.events", v2Memory, sdk.CapLimitMemory},
		{"memory.max", "max", "memory.events", v2Memory, ""},
		{"memory/memory.limit_in_bytes", "67108864", "memory/memory.oom_control", v1Memory, sdk.CapLimitMemory},
		{"memory/memory.limit_in_bytes", "9223372036854771712", "memory/memory.oom_control", v1Memory, ""},
		{"pids.max", "64", "pids.events", "max %d\n", sdk.CapLimitPIDs},
		{"pids/pids.max", "64", "pids/pids.events", "max %d\n", sdk.CapLimitPIDs},
		{"pids/pids.max", "max", "pids/pids.events", "max %d\n", ""},
	} {
		dir := t.TempDir()
		write := func(name, content string) {
			path := filepath.Join(dir, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		write(c.valueFile, "max\n")
		write(c.counterFile, fmt.Sprintf(c.counters, 3))
		limits := containerLimits(dir)
		write(c.valueFile, c.value+"\n") // after the guest has started
		reached := limits.watch()
		if got := reached(); got != "" {
			t.Errorf("%s: earlier events were reported as %s", c.counterFile, got)
		}
		write(c.counterFile, fmt.Sprintf(c.counters, 4))
		if got := reached(); got != c.want {
			t.Errorf("%s is %s: got %q, want %q", c.valueFile, c.value, got, c.want)
		}
	}
}
