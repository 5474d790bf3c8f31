// Package cgroup finds, creates and removes cgroups, in v1 and v2.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A Controller is the part of the kernel that enforces one limit.
type Controller string

// The controllers that sbx uses.
const (
	CPU    Controller = "cpu"
	Memory Controller = "memory"
	PIDs   Controller = "pids"
)

// A Group is a folder in one hierarchy.
type Group struct {
	Dir     string
	Top     string // where the hierarchy is mounted
	Unified bool   // v2
}

// Own holds this process's cgroups: by controller in v1, and under "" in v2.
type Own map[Controller]Group

// FindOwn returns no groups if the kernel has no cgroups.
func FindOwn() Own {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	return locate(string(memberships), mounts)
}

// locate finds the folder of each line of /proc/self/cgroup among the cgroup mounts.
func locate(memberships string, mounts []*mountinfo.Info) Own {
	own := Own{}
	for _, mount := range mounts {
		unified, options := mount.FSType == "cgroup2", strings.Split(mount.VFSOptions, ",")
		for membership := range strings.Lines(memberships) {
			fields := strings.SplitN(strings.TrimSpace(membership), ":", 3)
			if len(fields) < 3 || !within(mount.Root, fields[2]) || strings.HasPrefix(fields[2], "/..") {
				continue
			}
			dir := filepath.Join(mount.Mountpoint, strings.TrimPrefix(fields[2], mount.Root))
			for name := range strings.SplitSeq(fields[1], ",") {
				if unified && name == "" || !unified && slices.Contains(options, name) {
					own[Controller(name)] = Group{Dir: dir, Top: mount.Mountpoint, Unified: unified}
				}
			}
		}
	}
	return own
}

func within(dir, path string) bool { return dir == "/" || strings.HasPrefix(path+"/", dir+"/") }

// Unified returns this process's v2 cgroup.
func (own Own) Unified() Group { return own[""] }

// OnlyUnified reports whether v2 is the only hierarchy that can have a controller.
func (own Own) OnlyUnified(controller Controller) bool {
	return own[controller].Dir == "" && own.Unified().Dir != ""
}

// Parent returns the cgroup in which to create one that has the controller.
func (own Own) Parent(controller Controller) (Group, error) {
	if !own.OnlyUnified(controller) {
		if own[controller].Dir == "" {
			return Group{}, fmt.Errorf("no cgroup hierarchy with the %s controller is mounted", controller)
		}
		return own[controller], nil
	}
	// Only the top v2 cgroup can both have processes and enable controllers for its
	// children. A process with a delegated subtree therefore runs in a leaf of it.
	self := own.Unified()
	for _, dir := range []string{self.Dir, filepath.Dir(self.Dir)} {
		parent := Group{Dir: dir, Top: self.Top, Unified: true}
		if within(self.Top, dir) && parent.lists("cgroup.subtree_control", controller) && unix.Access(parent.ProcsFile(), unix.W_OK) == nil {
			return parent, nil
		}
	}
	return Group{}, fmt.Errorf("sbx's cgroup, %s, is in no subtree that is delegated to it with the %s controller", self.Dir, controller)
}

// Has reports whether a controller is available in a v2 cgroup.
func (g Group) Has(controller Controller) bool { return g.lists("cgroup.controllers", controller) }

func (g Group) lists(file string, controller Controller) bool {
	words, _ := os.ReadFile(filepath.Join(g.Dir, file))
	return slices.Contains(strings.Fields(string(words)), string(controller))
}

// Child returns a cgroup below g, which need not exist.
func (g Group) Child(name string) Group {
	g.Dir = filepath.Join(g.Dir, name)
	return g
}

// Members returns the cgroup that commands join. In v2 it is a child of the one
// with the limits: the sandbox's user may own its files, and a process in its own
// namespaces can mount its cgroup and write to them.
func (g Group) Members() Group {
	if g.Unified {
		return g.Child("commands")
	}
	return g
}

// Branch is the name of the first folder on the way from the top to g.
func (g Group) Branch() string {
	first, _, _ := strings.Cut(strings.TrimPrefix(g.Dir, g.Top+"/"), "/")
	return first
}

// ControllersFile lists the controllers of g's whole hierarchy, in v2.
func (g Group) ControllersFile() string { return filepath.Join(g.Top, "cgroup.controllers") }

// ProcsFile is the file to which a pid is written to move that process into g.
func (g Group) ProcsFile() string { return filepath.Join(g.Dir, "cgroup.procs") }

// Delegate moves this process, which must be alone in the v2 cgroup g, to a new
// leaf. It then enables for g's children those of the controllers that g has.
func (g Group) Delegate(leaf string, controllers []Controller) error {
	if err := os.Mkdir(g.Child(leaf).Dir, 0o755); err != nil {
		return err
	}
	if err := g.Child(leaf).write("cgroup.procs", "0"); err != nil {
		return err
	}
	for _, controller := range controllers {
		if g.Has(controller) {
			if err := g.write("cgroup.subtree_control", "+"+string(controller)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g Group) write(file, value string) error {
	f, err := os.OpenFile(filepath.Join(g.Dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// Remove deletes a cgroup and its children, waiting for their killed processes to exit.
func Remove(ctx context.Context, dir string) error {
	entries, _ := os.ReadDir(dir) // Rmdir reports what this misses
	for _, entry := range entries {
		if entry.IsDir() {
			if err := Remove(ctx, dir+"/"+entry.Name()); err != nil {
				return err
			}
		}
	}
	for {
		switch err := unix.Rmdir(dir); {
		case errors.Is(err, unix.ENOENT):
			return nil
		case !errors.Is(err, unix.EBUSY) || ctx.Err() != nil:
			return err
		}
		time.Sleep(2 * time.Millisecond) // v1 has no event for the last process's exit
	}
}
