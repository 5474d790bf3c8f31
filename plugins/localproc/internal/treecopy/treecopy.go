// Package treecopy copies folders that a hostile process may be changing, and
// reverts a copy that one has changed.
//
// It reaches each entry by its name in an open folder and follows no link, so
// nothing leads it out of the source. Nobody else may write to the destination.
//
// It keeps contents, holes, hard links, symbolic links, permissions, times and,
// as root, owners. It leaves out sockets, FIFOs, devices, extended attributes
// (and so file capabilities), and the setuid and setgid bits of files.
package treecopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// MaxDepth is twice the depth that PATH_MAX allows. Without a limit, a process that keeps creating
// nested folders could keep a copy running forever.
const MaxDepth = 4096

// Tree is a folder, and the empty one that gets its contents and attributes.
type Tree struct {
	From, To string
	Omit     string // an entry of From to leave out
}

// Request is one copy.
type Request struct {
	Trees []Tree

	// Scratch is a free path on the destination's file system.
	Scratch string

	// Archive makes every entry of the copy readable by its owner, so that several processes can copy
	// from it at once without changing modes. Result.Modes has the original modes.
	Archive bool

	// FromArchive says that the source is such a copy, which nothing changes. That saves calls for each file.
	FromArchive bool

	// Modes are those of the archive that is being copied.
	Modes map[string]uint32

	// Chown changes the owner of entries that belong to From's owner to To's owner.
	Chown bool
}

// Result describes a copy.
type Result struct {
	Size  int64 // of the files' data, holes aside
	Modes map[string]uint32
}

type copier struct {
	Request
	workers *errgroup.Group
	scratch int
	self    owner

	size        atomic.Int64
	cannotClone atomic.Bool

	mu     sync.Mutex
	modes  map[string]uint32
	linked map[fileID]*linkedFile
}

type owner struct{ uid, gid uint32 }

// folder is one that is being copied, open at both ends.
type folder struct {
	from source
	to   int

	place *place
	omit  string
	has   func(name string) bool // if set, says which entries need no copy

	formerOwner, newOwner owner
}

// place is a path, kept as a linked list and formatted only when needed.
type place struct {
	parent *place
	name   string
	depth  int
}

func topOf(tree int) *place { return &place{name: strconv.Itoa(tree)} }

func (p *place) child(name string) *place { return &place{p, name, p.depth + 1} }

// key starts with the number of the tree.
func (p *place) key() string {
	var names []string
	for ; p != nil; p = p.parent {
		names = append(names, p.name)
	}
	slices.Reverse(names)
	return strings.Join(names, "/")
}

// path is relative to the tree.
func (p *place) path() string {
	_, path, _ := strings.Cut(p.key(), "/")
	return "./" + path
}

// failure quotes and truncates the path, which the sandbox controls.
func (p *place) failure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("copying %.200q: %w", p.path(), err)
}

// Copy skips what vanishes meanwhile. If it fails, the caller removes what it
// made, Scratch included.
func Copy(ctx context.Context, req Request) (Result, error) {
	return withCopier(ctx, req, func(ctx context.Context, c *copier) {
		for i, tree := range req.Trees {
			c.workers.Go(func() error { return c.copyTree(ctx, tree, topOf(i)) })
		}
	})
}

// withCopier waits for the workers that start starts.
func withCopier(ctx context.Context, req Request, start func(context.Context, *copier)) (Result, error) {
	if err := os.Mkdir(req.Scratch, 0o700); err != nil {
		return Result{}, err
	}
	scratch, err := openFolder(unix.AT_FDCWD, req.Scratch)
	if err != nil {
		return Result{}, err
	}
	defer closeFD(scratch)
	c := &copier{
		Request: req, scratch: scratch, self: owner{uint32(os.Geteuid()), uint32(os.Getegid())},
		modes: map[string]uint32{}, linked: map[fileID]*linkedFile{},
	}
	c.workers, ctx = newWorkers(ctx)
	start(ctx, c)
	if err := c.workers.Wait(); err != nil {
		return Result{}, err
	}
	return Result{Size: c.size.Load(), Modes: c.modes}, os.RemoveAll(req.Scratch)
}

func newWorkers(ctx context.Context) (*errgroup.Group, context.Context) {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(min(2*runtime.GOMAXPROCS(0), 16))
	return workers, ctx
}

// goOrRun hands work to a free worker, or else does it itself.
func goOrRun(workers *errgroup.Group, work func() error) error {
	if workers.TryGo(work) {
		return nil
	}
	return work()
}

func (c *copier) copyTree(ctx context.Context, tree Tree, at *place) error {
	from, err := openSource(unix.AT_FDCWD, tree.From)
	if hasVanished(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("opening %s: %w", tree.From, err)
	}
	if from.kind() != unix.S_IFDIR {
		from.close()
		return fmt.Errorf("%s is no longer a folder", tree.From)
	}
	top := folder{from: from, place: at, omit: tree.Omit}
	if top.formerOwner, top.newOwner, err = c.owners(tree); err == nil {
		top.to, err = openFolder(unix.AT_FDCWD, tree.To)
	}
	if err != nil {
		from.close()
		return fmt.Errorf("opening %s: %w", tree.To, err)
	}
	return c.copyFolder(ctx, top)
}

// owners are equal unless the request has Chown.
func (c *copier) owners(tree Tree) (before, after owner, err error) {
	var from, to unix.Stat_t
	if c.Chown {
		err = cmp.Or(unix.Lstat(tree.From, &from), unix.Lstat(tree.To, &to))
	}
	return owner{from.Uid, from.Gid}, owner{to.Uid, to.Gid}, err
}

// copyFolder closes both ends. Other workers may still be filling its subfolders when it returns;
// that neither needs this folder's permissions nor changes its times.
func (c *copier) copyFolder(ctx context.Context, dir folder) error {
	defer dir.from.close()
	defer closeFD(dir.to)
	names, err := dir.from.file.Readdirnames(-1)
	if err != nil && !hasVanished(err) {
		return dir.place.failure(err)
	}
	slices.Sort(names) // a folder that is changing may list a name twice
	for _, name := range slices.Compact(names) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if name == dir.omit || dir.has != nil && dir.has(name) {
			continue
		}
		if err := c.copyEntry(ctx, dir, name); err != nil {
			return err
		}
	}
	return dir.place.failure(c.setAttributes(dir, ".", dir.from, c.modeFor(dir.from, dir.place)))
}

func (c *copier) copyEntry(ctx context.Context, dir folder, name string) error {
	at := dir.place.child(name)
	open := openSource
	if c.FromArchive {
		open = openUnchanging
	}
	from, err := open(dir.from.fd, name)
	switch {
	case hasVanished(err):
		return nil
	case err != nil:
		return at.failure(err)
	case from.kind() == unix.S_IFDIR:
		return c.descend(ctx, dir, from, at)
	}
	defer from.close()
	switch from.kind() {
	case unix.S_IFREG:
		err = c.copyFile(ctx, dir, from, at)
	case unix.S_IFLNK:
		if err = unix.Symlinkat(from.target, dir.to, name); err == nil {
			err = c.setAttributes(dir, name, from, 0)
		}
	}
	return at.failure(err)
}

// descend takes ownership of from.
func (c *copier) descend(ctx context.Context, parent folder, from source, at *place) error {
	dir := folder{from: from, place: at, formerOwner: parent.formerOwner, newOwner: parent.newOwner}
	var err error
	if at.depth > MaxDepth {
		err = fmt.Errorf("folders are nested more than %d deep; remove them", MaxDepth)
	} else if err = unix.Mkdirat(parent.to, at.name, 0o700); err == nil {
		dir.to, err = openFolder(parent.to, at.name)
	}
	if err != nil {
		from.close()
		return at.failure(err)
	}
	return goOrRun(c.workers, func() error { return c.copyFolder(ctx, dir) })
}

// modeFor returns the mode to give an entry's copy.
func (c *copier) modeFor(from source, at *place) uint32 {
	mode := from.mode()
	if from.kind() == unix.S_IFREG {
		mode &= 0o777
	}
	if len(c.Modes) > 0 {
		if actual, differs := c.Modes[at.key()]; differs {
			return actual
		}
	}
	if !c.Archive || mode&from.toRead() == from.toRead() {
		return mode
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.modes[at.key()] = mode
	return mode | from.toRead()
}

func (c *copier) setAttributes(dir folder, name string, from source, mode uint32) error {
	if err := c.setOwner(dir, name, from); err != nil {
		return err
	}
	err := unix.UtimesNanoAt(dir.to, name, []unix.Timespec{from.stat.Atim, from.stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil || from.kind() == unix.S_IFLNK {
		return err
	}
	return unix.Fchmodat(dir.to, name, mode, 0)
}

func (c *copier) setOwner(dir folder, name string, from source) error {
	want := owner{from.stat.Uid, from.stat.Gid}
	if want.uid == dir.formerOwner.uid {
		want.uid = dir.newOwner.uid
	}
	if want.gid == dir.formerOwner.gid {
		want.gid = dir.newOwner.gid
	}
	if c.self.uid != 0 || want == c.self {
		return nil
	}
	err := unix.Fchownat(dir.to, name, int(want.uid), int(want.gid), unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL) {
		return nil // root lacks the capability or the id is not mapped: leave the owner, as other users do
	}
	return err
}

func openFolder(dir int, name string) (int, error) {
	return openAt(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW)
}

func openAt(dir int, name string, flags int) (int, error) {
	for {
		if fd, err := unix.Openat(dir, name, flags|unix.O_CLOEXEC, 0o600); !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

func closeFD(fd int) { _ = unix.Close(fd) }

func hasVanished(err error) bool { return errors.Is(err, unix.ENOENT) }
