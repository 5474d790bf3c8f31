package treecopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Index has each entry's inode and change time, which no unprivileged process can choose. So where
// [TracksChanges] is true, it tells which entries have changed, without reading them.
type Index struct {
	tops []entry // one for each tree
}

// entry is one file, link or folder of an [Index].
type entry struct {
	name     string
	inode    uint64 // zero if the entry cannot be checked, and so is always replaced
	changed  int64  // zero if it never matches
	folder   bool
	linked   bool    // it, or something in it, may have other names
	children []entry // sorted by name
}

func (e *entry) record(stat *unix.Stat_t) {
	e.inode, e.changed, e.folder = stat.Ino, stat.Ctim.Nano(), widen(stat.Mode)&unix.S_IFMT == unix.S_IFDIR
	e.linked = !e.folder && stat.Nlink > 1
}

func (e *entry) child(name string) *entry {
	i, found := slices.BinarySearchFunc(e.children, name, func(e entry, name string) int { return strings.Compare(e.name, name) })
	if !found {
		return nil
	}
	return &e.children[i]
}

// NewIndex describes the To of each tree, which nothing may be changing. It also returns the size of their data.
func NewIndex(ctx context.Context, req Request) (_ *Index, size int64, _ error) {
	index, x := &Index{tops: make([]entry, len(req.Trees))}, newIndexer(ctx)
	for i, tree := range req.Trees {
		x.workers.Go(func() error { return x.describe(unix.AT_FDCWD, tree.To, &index.tops[i], tree.Omit, 0) })
	}
	if err := x.workers.Wait(); err != nil {
		return nil, 0, fmt.Errorf("listing the files: %w", err)
	}
	return index, x.size.Load(), awaitTick(req.Scratch)
}

type indexer struct {
	ctx     context.Context //nolint:containedctx // it is the workers'
	workers *errgroup.Group
	size    atomic.Int64
}

func newIndexer(ctx context.Context) *indexer {
	x := &indexer{}
	x.workers, x.ctx = newWorkers(ctx)
	return x
}

// describe fills in e for an entry of parent. Other workers may still be filling in its contents when it returns.
func (x *indexer) describe(parent int, name string, e *entry, omit string, depth int) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	e.record(&stat)
	found := source{stat: stat}
	switch kind := found.kind(); {
	case kind == unix.S_IFREG && found.mode() <= 0o777, kind == unix.S_IFLNK:
		x.size.Add(min(stat.Size, found.allocated()))
		return nil
	case kind != unix.S_IFDIR || found.locksOwnerOut() || depth > MaxDepth: // a copy would differ, or reading it would change it
		e.inode, e.linked = 0, true
		return nil
	}
	dir, err := openFolder(parent, name)
	if err != nil {
		return err
	}
	return goOrRun(x.workers, func() error {
		defer closeFD(dir)
		return x.describeContents(dir, e, omit, depth)
	})
}

// describeContents keeps those of e's children that it has already.
func (x *indexer) describeContents(dir int, e *entry, omit string, depth int) error {
	names, err := listFolder(dir)
	if err = cmp.Or(err, x.ctx.Err()); err != nil {
		return err
	}
	if i := slices.Index(names, omit); i >= 0 {
		names, e.changed = slices.Delete(names, i, i+1), 0 // so that a revert looks for it
	}
	known := *e
	e.children = make([]entry, len(names))
	for i, name := range names {
		if kept := known.child(name); kept != nil {
			e.children[i] = *kept
			continue
		}
		e.children[i].name = name
		if err := x.describe(dir, name, &e.children[i], "", depth+1); err != nil {
			return err
		}
	}
	return nil
}

// awaitTick waits for the file system's clock to advance. A change
// within the same tick could leave a change time as it was recorded.
func awaitTick(scratch string) error {
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return err
	}
	var first, now unix.Stat_t
	err := unix.Lstat(scratch, &first)
	for tries := 0; err == nil && now.Ctim.Nano() <= first.Ctim.Nano(); tries++ {
		if tries > 50 {
			err = errors.New("the file system's clock is too coarse")
			break
		}
		if tries > 0 {
			time.Sleep(time.Millisecond)
		}
		err = cmp.Or(unix.Utimes(scratch, nil), unix.Lstat(scratch, &now))
	}
	return cmp.Or(err, os.Remove(scratch))
}

// listFolder returns the names in a folder, sorted.
func listFolder(dir int) ([]string, error) {
	again, err := openFolder(dir, ".")
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(again), "folder")
	defer file.Close()
	names, err := file.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}
