package docker

import (
	"context"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
)

// placeholderTime is the modification time of what sbx has made among the user's files only so
// that it can be mounted. A build leaves that out, or else starting a container could change the
// context that it was built from. The first write to one moves its time, and it then counts.
func placeholderTime() time.Time { return time.Unix(987654322, 0) }

// createHostPoints makes the missing sources of mounts with create, and the missing targets that lie
// in another mount's source. The engine would make them root's, and a source only since Docker 23.
// It gets to try, and to report a failure, where this fails.
func (e *engine) createHostPoints(ctx context.Context, host *container.HostConfig) {
	mounts := slices.Clone(host.Mounts)
	for target := range host.Tmpfs {
		mounts = append(mounts, mount.Mount{Type: mount.TypeTmpfs, Target: target})
	}
	for _, m := range mounts {
		if m.BindOptions != nil && m.BindOptions.CreateMountpoint && e.sharesPath(ctx, m.Source) {
			existing := m.Source
			for !exists(existing) && existing != path.Dir(existing) {
				existing = path.Dir(existing)
			}
			makePlaceholder(existing, relativeTo(existing, m.Source), true)
		}
	}
	for _, m := range mounts {
		var holder mount.Mount
		for _, other := range mounts {
			if relativeTo(other.Target, m.Target) != "" && within(path.Clean(m.Target), path.Clean(other.Target)) && len(other.Target) > len(holder.Target) {
				holder = other
			}
		}
		if holder.Type != mount.TypeBind || holder.ReadOnly || !e.sharesPath(ctx, holder.Source) {
			continue
		}
		if m.Type != mount.TypeBind {
			makePlaceholder(holder.Source, relativeTo(holder.Target, m.Target), true)
		} else if source, err := os.Stat(m.Source); err == nil {
			makePlaceholder(holder.Source, relativeTo(holder.Target, m.Target), source.IsDir())
		}
	}
}

func relativeTo(folder, name string) string {
	return strings.TrimPrefix(strings.TrimPrefix(path.Clean(name), path.Clean(folder)), "/")
}

// makePlaceholder makes an empty folder or file, and the folders above it. It stays below top, where a
// sandbox may have put links.
func makePlaceholder(top, name string, isFolder bool) {
	root, err := os.OpenRoot(top)
	if err != nil {
		return
	}
	defer root.Close()
	if _, err := root.Lstat(name); name == "" || !isMissing(err) {
		return
	}
	// A folder that is a placeholder stays one when it gets another.
	var marked []string
	for step := name; step != "."; step = path.Dir(step) {
		if _, err := root.Lstat(step); isMissing(err) || isPlaceholder(root.FS(), step) {
			marked = append(marked, step)
		}
	}
	if isPlaceholder(root.FS(), ".") {
		marked = append(marked, ".")
	}
	if isFolder {
		_ = root.MkdirAll(name, 0o777)
	} else if root.MkdirAll(path.Dir(name), 0o777) == nil {
		if file, err := root.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o666); err == nil {
			_ = file.Close() // nothing was written
		}
	}
	for _, step := range marked {
		_ = root.Chtimes(step, time.Time{}, placeholderTime())
	}
}

// isPlaceholder reports whether sbx has made a path and all that is below it, and nothing has been written there.
func isPlaceholder(files fs.FS, name string) bool {
	info, err := fs.Lstat(files, name)
	if err != nil || !info.ModTime().Equal(placeholderTime()) {
		return false
	}
	if !info.IsDir() {
		return info.Mode().IsRegular() && info.Size() == 0
	}
	entries, err := fs.ReadDir(files, name)
	return err == nil && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return !isPlaceholder(files, path.Join(name, entry.Name())) })
}
