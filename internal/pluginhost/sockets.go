package pluginhost

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	socketsName = "run"

	// launchPrefix is how go-plugin's name for the folder of one launch begins.
	launchPrefix = "plugin-dir"
)

// socketFolder returns where a plugin's socket should be for the moment that
// connecting takes, or "" for the temporary folder.
func socketFolder(home string) (path string, done func()) {
	path = filepath.Join(home, socketsName)
	_ = os.Mkdir(path, 0o700) // opening it tells; with no home yet, none is made for this
	folder, err := os.Open(path)
	if err != nil {
		return "", func() {}
	}
	if unix.Access(path, unix.W_OK) != nil || syscall.Flock(int(folder.Fd()), syscall.LOCK_SH) != nil {
		path = ""
	}
	return path, func() { _ = folder.Close() }
}

// sweepSockets removes what a killed sbx left. Launches share a lock on the
// folder, so whoever can have it alone knows that nothing in it is in use.
func sweepSockets(home string) {
	folder, err := os.Open(filepath.Join(home, socketsName))
	if err != nil {
		return
	}
	defer folder.Close()
	if syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		return
	}
	names, _ := folder.Readdirnames(0) // it is only litter
	for _, name := range names {
		// SBX_HOME may be a folder that had a "run" of its own.
		if strings.HasPrefix(name, launchPrefix) {
			_ = os.RemoveAll(filepath.Join(folder.Name(), name))
		}
	}
}
