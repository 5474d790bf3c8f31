//go:build linux

package main

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
)

// One run starts this program four times, and a guest keeps what its packages allocated.
func TestPackagesAllocateLittleAtStart(t *testing.T) {
	const most = 2 << 20
	cmd := exec.CommandContext(t.Context(), filepath.Join(binDir, "sbx"), "--help")
	cmd.Env = []string{"GODEBUG=inittrace=1", "SBX_HOME=" + t.TempDir()}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	var total, largest int
	var culprit []byte
	for _, line := range regexp.MustCompile(`(?m)^init (\S+) .* (\d+) bytes`).FindAllSubmatch(output, -1) {
		size, _ := strconv.Atoi(string(line[2]))
		if total += size; size > largest {
			largest, culprit = size, line[1]
		}
	}
	if total == 0 || total > most {
		t.Errorf("packages allocate %d bytes, want at most %d; %s takes %d", total, most, culprit, largest)
	}
}
