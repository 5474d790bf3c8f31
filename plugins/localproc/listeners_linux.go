package localproc

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// hasForeignListener reports whether a process outside the sandbox listens on a port of the
// loopback that they share. If a process of the sandbox hides its descriptors, that cannot be told.
func (x box) hasForeignListener(port uint16, spec boxSpec) bool {
	guest, running, err := x.lockHolder()
	if err != nil || !running {
		return false
	}
	foreign := map[string]bool{}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table) // there may be no IPv6
		for line := range strings.Lines(string(text)) {
			const local, state, uid, inode, listening = 1, 3, 7, 9, "0A"
			row := strings.Fields(line)
			if len(row) <= inode || row[state] != listening || !isOnLoopback(row[local], port) {
				continue
			}
			// An unconfined service may have a daemon of another user listen for it, as `docker run` does.
			if spec.confined() || row[uid] == strconv.Itoa(os.Geteuid()) {
				foreign["socket:["+row[inode]+"]"] = true
			}
		}
	}
	for _, process := range withDescendants(guest)[1:] {
		dir := fmt.Sprintf("/proc/%d/fd", process)
		descriptors, err := os.ReadDir(dir)
		for _, fd := range descriptors {
			var target string
			target, err = os.Readlink(filepath.Join(dir, fd.Name()))
			delete(foreign, target)
		}
		if os.IsPermission(err) {
			return false
		}
	}
	return len(foreign) > 0
}

// isOnLoopback reports whether an address of /proc/net/tcp takes connections to a port of 127.0.0.1 or ::1.
func isOnLoopback(address string, port uint16) bool {
	ip, found := strings.CutSuffix(address, fmt.Sprintf(":%04X", port))
	switch strings.TrimLeft(ip, "0") {
	case "", "100007F", "1000000", "FFFF00000100007F": // in little-endian words
		return found
	default:
		return false
	}
}

func withDescendants(root int) []int {
	children := map[string][]int{}
	processes, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is well formed
	for _, path := range processes {
		stat, _ := os.ReadFile(path) // it may have ended
		if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); len(fields) > 1 {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			children[fields[1]] = append(children[fields[1]], pid)
		}
	}
	found := []int{root}
	for i := 0; i < len(found); i++ {
		parent := strconv.Itoa(found[i])
		found = append(found, children[parent]...)
		delete(children, parent)
	}
	return found
}
