package hostfs

import (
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
