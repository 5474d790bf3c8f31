package workspace

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Scan describes a folder as it would be copied. It leaves out:
//
//   - .git, at any depth;
//   - what git's rules ignore: .gitignore files, from the repository's top down,
//     and info/exclude. A nested repository has only its own rules;
//   - what exclude matches, in the same syntax, whatever those files say;
//   - the files and folders in skip, sockets, devices and FIFOs;
//   - folders all of whose contents are left out.
//
// Links are kept as links. A file that has not changed since the previous
// manifest was scanned is not read again.
func Scan(ctx context.Context, dir string, exclude, skip []string, previous Manifest) (Manifest, error) {
	return (&scanner{useGit: true, previous: previous}).manifest(ctx, dir, exclude, skip)
}

// ScanAll is a [Scan] without git's rules, for a fresh checkout: all that is
// there was committed.
func ScanAll(ctx context.Context, dir string, exclude []string, previous Manifest) (Manifest, error) {
	return (&scanner{previous: previous}).manifest(ctx, dir, exclude, nil)
}

func (s *scanner) manifest(ctx context.Context, dir string, exclude, skip []string) (Manifest, error) {
	entries, err := s.scan(ctx, dir, exclude, skip)
	if err != nil {
		return Manifest{}, fmt.Errorf("scanning %s: %w", dir, err)
	}
	return Manifest{entries}, nil
}

type scanner struct {
	dir      string
	useGit   bool // whether git's ignore rules apply
	exclude  *rules
	skip     []fileID
	previous Manifest
	began    time.Time
	workers  chan struct{}
	fail     context.CancelCauseFunc
	count    atomic.Int64 // of the entries found
}

type fileID struct{ device, inode uint64 }

func idOf(stat *unix.Stat_t) fileID {
	return fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev's type differs by system.
}

// folder is an open folder, and what is needed to judge its entries.
type folder struct {
	descriptor
	path     string   // from the scanned folder; empty for that one
	names    []string // from the top of the outermost rules
	rules    *rules
	previous Manifest // what it held before
}

func (s *scanner) scan(ctx context.Context, dir string, exclude, skip []string) ([]entry, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	top := folder{previous: s.previous}
	if top.descriptor, err = openFolder(dir); err != nil {
		return nil, err
	}
	defer top.close()
	if s.useGit {
		if top.rules, top.names, err = inheritedRules(dir); err != nil {
			return nil, err
		}
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s.dir, s.began, s.fail = dir, time.Now(), fail
	s.exclude = excludeRules(exclude, len(top.names))
	s.workers = make(chan struct{}, 4*runtime.GOMAXPROCS(0)) // some only wait for others
	var stat unix.Stat_t
	for _, name := range skip {
		if unix.Stat(name, &stat) == nil {
			s.skip = append(s.skip, idOf(&stat))
		}
	}
	if unix.Stat(dir, &stat) == nil && slices.Contains(s.skip, idOf(&stat)) {
		return nil, errors.New("this folder is sbx's own, and no sandbox may see it; choose another source")
	}
	found, err := s.walk(ctx, top)
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return nil, err
	}
	return found.appendTo(make([]entry, 0, s.count.Load())), nil
}

// walk lists a folder's contents.
func (s *scanner) walk(ctx context.Context, in folder) (*listing, error) {
	children, err := in.list()
	if err != nil {
		return nil, err
	}
	slices.Sort(children)
	if in.rules, err = s.rulesOf(in, children); err != nil {
		return nil, err
	}

	var pending sync.WaitGroup
	found := &listing{make([]entry, len(children)), make([]*listing, len(children))}
	names := append(slices.Clip(in.names), "")
	for i, child := range children {
		if ctx.Err() != nil {
			break
		}
		names[len(names)-1] = child
		s.visit(ctx, &in, names, &found.entries[i], &found.inner[i], &pending)
	}
	pending.Wait()
	s.count.Add(int64(len(children)))
	return found, nil
}

func (s *scanner) rulesOf(in folder, children []string) (_ *rules, err error) {
	if !s.useGit {
		return nil, nil
	}
	if in.path != "" && slices.Contains(children, gitFolder) {
		if in.rules, err = repositoryRules(filepath.Join(s.dir, in.path), len(in.names)); err != nil {
			return nil, err
		}
	}
	if !slices.Contains(children, ignoreFile) {
		return in.rules, nil
	}
	return in.rules.withFile(filepath.Join(s.dir, in.path, ignoreFile), len(in.names))
}

// visit fills in the entry that names lead to, and a folder's contents, by the
// time that pending is done.
func (s *scanner) visit(ctx context.Context, in *folder, names []string, e *entry, inner **listing, pending *sync.WaitGroup) {
	name := names[len(names)-1]
	ignored := func(isFolder bool) bool {
		return s.exclude.ignores(names, isFolder) || in.rules.ignores(names, isFolder)
	}
	ignoredAsFile := ignored(false)
	if name == gitFolder || ignoredAsFile && ignored(true) {
		return
	}
	e.path = name
	if in.path != "" {
		e.path = in.path + "/" + name
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(int(in.descriptor), name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		s.settle(e, err)
		return
	}
	isFolder := stat.Mode&unix.S_IFMT == unix.S_IFDIR
	if isFolder && ignored(true) || !isFolder && ignoredAsFile || slices.Contains(s.skip, idOf(&stat)) {
		return
	}
	e.mode, e.mtime = fs.FileMode(stat.Mode)&fs.ModePerm, stat.Mtim.Nano()

	var err error
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		e.kind, e.mode = kindLink, 0
		e.target, err = os.Readlink(filepath.Join(s.dir, e.path))
		s.settle(e, err)
	case unix.S_IFDIR:
		s.spread(pending, func() { s.settle(e, s.descend(ctx, in, e, inner)) })
	case unix.S_IFREG:
		e.kind, e.size, e.ctime = kindFile, stat.Size, s.trusted(stat.Ctim)
		old := in.previous.find(e.path)
		if old != nil && !old.unsure && old.ctime != 0 && old.ctime == e.ctime && old.mtime == e.mtime && old.size == e.size {
			e.digest = old.digest
			return
		}
		s.spread(pending, func() { s.settle(e, hashEntry(ctx, in.descriptor, e)) })
	}
}

// trusted returns a change time, or zero if it is so recent that the file
// could change again within the same tick of the file system's clock.
func (s *scanner) trusted(changed unix.Timespec) int64 {
	tick := 20 * time.Millisecond
	if changed.Nsec == 0 {
		tick = 2 * time.Second // it may keep only whole, or even, seconds
	}
	if changed.Nano() >= s.began.Add(-tick).UnixNano() {
		return 0
	}
	return changed.Nano()
}

// spread hands work to a free worker, or else does it.
func (s *scanner) spread(pending *sync.WaitGroup, work func()) {
	select {
	case s.workers <- struct{}{}:
		pending.Go(func() {
			work()
			<-s.workers
		})
	default:
		work()
	}
}

// settle drops an entry that has vanished, and ends the scan on other errors.
func (s *scanner) settle(e *entry, err error) {
	switch {
	case err == nil:
	case isMissing(err):
		e.kind = 0
	default:
		s.fail(fmt.Errorf("reading %s: %w; make it readable or exclude it", e.path, err))
	}
}

func (s *scanner) descend(ctx context.Context, in *folder, e *entry, inner **listing) error {
	name := path.Base(e.path)
	opened, err := in.open(name, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer opened.close()
	found, err := s.walk(ctx, folder{opened, e.path, append(slices.Clip(in.names), name), in.rules, in.previous.below(e.path)})
	if err == nil && (len(found.entries) == 0 || slices.ContainsFunc(found.entries, func(e entry) bool { return e.kind != 0 })) {
		e.kind, *inner = kindFolder, found
	}
	return err
}

func hashEntry(ctx context.Context, in descriptor, e *entry) error {
	file, err := in.open(path.Base(e.path), 0)
	if err != nil {
		return err
	}
	defer file.close()
	var content io.Reader = file
	if e.size < bufferSize {
		buffer := buffers.Get().(*[bufferSize]byte)
		defer buffers.Put(buffer)
		start, err := readExpecting(file, buffer[:], e.size)
		if err != nil || int64(len(start)) == e.size {
			e.digest = sha256.Sum256(start)
			return err
		}
		content = io.MultiReader(bytes.NewReader(start), file)
	}
	e.digest, e.size, err = copyHashed(ctx, io.Discard, content)
	return err
}
