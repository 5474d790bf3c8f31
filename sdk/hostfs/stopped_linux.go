package hostfs

import (
	"bytes"
	"os"
	"strconv"
)

// Stopped reports whether a signal has stopped a process. A debugger does not count.
func Stopped(pid int) bool {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat") // one that is gone is not stopped
	return bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" T"))
}
