package local

import (
	"bytes"
	"fmt"
	"os"
)

// shortAlias returns a short path that leads to dir until it is released.
func shortAlias(dir string) (alias string, release func(), err error) {
	file, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d", file.Fd()), func() { _ = file.Close() }, nil
}

// machineID falls back on the host's name, since containers often have no id.
func machineID() string {
	if id, _ := os.ReadFile("/etc/machine-id"); len(bytes.TrimSpace(id)) > 0 {
		return string(bytes.TrimSpace(id))
	}
	name, _ := os.Hostname()
	return name
}
