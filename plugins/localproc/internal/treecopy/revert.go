package treecopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// Revert undoes all that was done to a copy since it was indexed, and brings the index up to
// date. It reads every entry's status, but removes and copies only what has changed. Nothing else may
// be using the copy. If it fails, the copy and the index are of no further use.
func (index *Index) Revert(ctx context.Context, req Request) error {
	if len(index.tops) != len(req.Trees) {
		return errors.New("the index is of other folders")
	}
	r := &reverter{Request: req, changed: map[string]*place{}}
	// Removing one name of a file changes its others, which may have been checked already.
	for again := true; again; again = r.unlinked {
		if err := r.prune(ctx, index); err != nil {
			return err
		}
	}
	places := slices.SortedFunc(maps.Values(r.changed), func(a, b *place) int { return b.depth - a.depth })
	_, err := withCopier(ctx, req, func(ctx context.Context, c *copier) {
		for _, at := range places {
			c.workers.Go(func() error { return at.failure(c.refill(ctx, index.at(at), at)) })
		}
	})
	if err != nil {
		return err
	}
	return r.reindex(ctx, index, places)
}

// at returns the entry of a folder.
func (index *Index) at(p *place) *entry {
	if p.parent == nil {
		return &index.tops[p.tree()]
	}
	return index.at(p.parent).child(p.name)
}

func (p *place) tree() int {
	if p.parent != nil {
		return p.parent.tree()
	}
	number, _ := strconv.Atoi(p.name) // see key
	return number
}

// open opens a folder in the tree that starts at top, following no link.
func (p *place) open(top string) (int, error) {
	if p.parent == nil {
		return openFolder(unix.AT_FDCWD, top)
	}
	parent, err := p.parent.open(top)
	if err != nil {
		return -1, err
	}
	defer closeFD(parent)
	return openFolder(parent, p.name)
}

type reverter struct {
	Request
	workers *errgroup.Group

	mu       sync.Mutex
	changed  map[string]*place // the folders to refill, by key
	unlinked bool
}

// prune removes what is new or has changed, from the copy and from the index.
func (r *reverter) prune(ctx context.Context, index *Index) error {
	r.workers, ctx = newWorkers(ctx)
	r.unlinked = false
	for i, tree := range r.Trees {
		r.workers.Go(func() error {
			kept, err := r.check(ctx, unix.AT_FDCWD, tree.To, &index.tops[i], topOf(i))
			if err == nil && !kept {
				err = fmt.Errorf("%s is not the folder that was indexed", tree.To)
			}
			return err
		})
	}
	return r.workers.Wait()
}

// check reports whether an entry can stay. A folder can if it is the same inode, and then its contents are checked too.
func (r *reverter) check(ctx context.Context, parent int, name string, e *entry, at *place) (kept bool, _ error) {
	var found source
	if err := unix.Fstatat(parent, name, &found.stat, unix.AT_SYMLINK_NOFOLLOW); hasVanished(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	same := found.stat.Ctim.Nano() == e.changed
	switch {
	case found.stat.Ino != e.inode || e.folder != (found.kind() == unix.S_IFDIR):
		return false, nil
	case !e.folder:
		return same, nil
	case !same:
		if err := unix.Fchmodat(parent, name, 0o700, 0); err != nil {
			return false, err
		}
	}
	dir, err := openFolder(parent, name)
	if err != nil {
		return false, err
	}
	if !same && hasExtras(dir) {
		closeFD(dir)
		return false, nil
	}
	return true, goOrRun(r.workers, func() error {
		defer closeFD(dir)
		return at.failure(r.pruneFolder(ctx, dir, e, at, same))
	})
}

// pruneFolder marks the entries that it removes with a zero inode.
func (r *reverter) pruneFolder(ctx context.Context, dir int, e *entry, at *place, same bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var unwanted []string
	if !same {
		names, err := listFolder(dir)
		if err != nil {
			return err
		}
		unwanted = slices.DeleteFunc(names, func(name string) bool { return e.child(name) != nil })
	}
	unlinked := false
	for i := range e.children {
		child := &e.children[i]
		var inner *place
		if child.folder {
			inner = at.child(child.name)
		}
		if kept, err := r.check(ctx, dir, child.name, child, inner); err != nil {
			return err
		} else if !kept {
			unwanted, unlinked = append(unwanted, child.name), unlinked || child.holdsLinked()
			child.inode, child.linked, child.children = 0, false, nil
		}
	}
	if same && len(unwanted) == 0 {
		return nil
	}
	key := at.key()
	r.mu.Lock()
	r.changed[key], r.unlinked = at, r.unlinked || unlinked
	r.mu.Unlock()
	err := unix.Fchmod(dir, 0o700)
	for _, name := range unwanted {
		err = cmp.Or(err, hostfs.RemoveTree(filepath.Join(r.Trees[at.tree()].To, at.path(), name)))
	}
	return err
}

func (e *entry) holdsLinked() bool {
	return e.linked || slices.ContainsFunc(e.children, func(child entry) bool { return child.holdsLinked() })
}

// refill copies what a pruned folder lacks, and gives it its attributes.
func (c *copier) refill(ctx context.Context, e *entry, at *place) error {
	tree := c.Trees[at.tree()]
	dir := folder{place: at, has: func(name string) bool { child := e.child(name); return child != nil && child.inode != 0 }}
	if at.parent == nil {
		dir.omit = tree.Omit
	}
	var err error
	if dir.formerOwner, dir.newOwner, err = c.owners(tree); err != nil {
		return err
	}
	from, err := at.open(tree.From)
	if err != nil {
		return err
	}
	dir.from = source{file: os.NewFile(uintptr(from), "source"), fd: from}
	if err = unix.Fstat(from, &dir.from.stat); err == nil {
		dir.to, err = at.open(tree.To)
	}
	if err != nil {
		dir.from.close()
		return err
	}
	return c.copyFolder(ctx, dir)
}

// reindex describes the refilled folders anew, the deepest first.
func (r *reverter) reindex(ctx context.Context, index *Index, places []*place) error {
	for _, at := range places {
		e := index.at(at)
		e.children = slices.DeleteFunc(e.children, func(child entry) bool { return child.inode == 0 })
		dir, err := at.open(r.Trees[at.tree()].To)
		if err != nil {
			return at.failure(err)
		}
		x := newIndexer(ctx)
		var stat unix.Stat_t
		if err = unix.Fstat(dir, &stat); err == nil {
			e.record(&stat)
			err = x.describeContents(dir, e, "", at.depth)
		}
		closeFD(dir)
		if err = cmp.Or(x.workers.Wait(), err); err != nil {
			return at.failure(err)
		}
	}
	return awaitTick(r.Scratch)
}
