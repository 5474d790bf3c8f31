package local

import (
	"bytes"
	"os"
)

// machineID falls back on the host's name, since containers often have no id.
func machineID() string {
	if id, _ := os.ReadFile("/etc/machine-id"); len(bytes.TrimSpace(id)) > 0 {
		return string(bytes.TrimSpace(id))
	}
	name, _ := os.Hostname()
	return name
}
