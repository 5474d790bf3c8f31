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

// socketFolder returns the folder for a plugin's socket, or "" for the temporary
// folder. Call done once the plugin is connected.
func socketFolder(home string) (path string, done func()) {
	path = filepath.Join(home, socketsName)
	_ = os.Mkdir(path, 0o700) // Open reports a failure; a missing home is not created just for this
	folder, err := os.Open(path)
	if err != nil {
		return "", func() {}
	}
	if unix.Access(path, unix.W_OK) != nil || syscall.Flock(int(folder.Fd()), syscall.LOCK_SH) != nil {
		path = ""
	}
	return path, func() { _ = folder.Close() }
}

// sweepSockets removes the sockets that a killed sbx left. Each launch holds a shared
// lock on the folder, so an exclusive lock proves that none is in use.
func sweepSockets(home string) {
	folder, err := os.Open(filepath.Join(home, socketsName))
	if err != nil {
		return
	}
	defer folder.Close()
	if syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		return
	}
	names, _ := folder.Readdirnames(0) // stale sockets do no harm
	for _, name := range names {
		// SBX_HOME may be a folder that already had an unrelated "run" folder.
		if strings.HasPrefix(name, launchPrefix) {
			_ = os.RemoveAll(filepath.Join(folder.Name(), name))
		}
	}
}
