package guest

import (
	"errors"
	"slices"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
)

// KillTreeSupport answers [sdk.CapKillTree] for a guest that this process starts.
func KillTreeSupport() sdk.Support {
	return sdk.Unsupported("on macOS a kill reaches the command's process group, which a daemon can leave", "")
}

// Sweep does nothing on macOS, where only a living guest knows its processes.
func Sweep(string) error { return nil }

// HasProcesses reports whether [Sweep] would find any process.
func HasProcesses(string) bool { return false }

// forest remembers the process groups of one sandbox. It is not safe for concurrent use.
type forest struct {
	trees []tree
}

type tree struct {
	group int
}

func newForest(string) *forest { return &forest{} }

// startTree runs fork so that its child is the root of a new tree.
func (f *forest) startTree(fork func() (int, error)) (int, tree, error) {
	pid, err := fork()
	if err != nil {
		return 0, tree{}, err
	}
	f.trees = slices.DeleteFunc(f.trees, func(t tree) bool { return syscall.Kill(-t.group, 0) != nil })
	f.trees = append(f.trees, tree{group: pid})
	return pid, tree{group: pid}, nil
}

// killAll is given the commands that have not been reaped, by pid.
func (f *forest) killAll(running map[int]*child) (err error) {
	for _, t := range f.trees {
		err = errors.Join(err, t.kill(running[t.group] != nil))
	}
	return err
}

func (t tree) kill(leaderAlive bool) error {
	if !leaderAlive && !errors.Is(syscall.Kill(t.group, 0), syscall.ESRCH) {
		return nil // the group id has been reused
	}
	// A group of zombies answers EPERM.
	if err := syscall.Kill(-t.group, syscall.SIGKILL); !errors.Is(err, syscall.ESRCH) && !errors.Is(err, syscall.EPERM) {
		return err
	}
	return nil
}
