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
	"sort"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

// ScanOptions adjust a [Scan]. Patterns are in gitignore's syntax.
type ScanOptions struct {
	Exclude []string // left out, whatever else says
	Include []string // copied, though git ignores them
	Skip    []string // files and folders of the host that are left out

	// All ignores git's rules, for a fresh checkout in which every file is committed.
	All bool

	// Previous avoids reading the files that have not changed since it was scanned.
	Previous Manifest

	// Warn is called for each repository in which git failed.
	Warn func(warning string)
}

// Scan describes a folder as it would be copied: what `git ls-files --cached
// --others --exclude-standard` lists, there and in each nested repository, and
// empty folders. Links are kept as links. It leaves out .git at any depth,
// sockets, devices and FIFOs, and folders all of whose contents are left out.
func Scan(ctx context.Context, dir string, options ScanOptions) (Manifest, error) {
	entries, err := (&scanner{ScanOptions: options}).scan(ctx, dir)
	if err != nil {
		return Manifest{}, fmt.Errorf("scanning %s: %w", dir, err)
	}
	return Manifest{Entries: entries}, nil
}

type scanner struct {
	ScanOptions
	dir     string
	skip    []fileID
	began   time.Time
	workers chan struct{}
	fail    context.CancelCauseFunc
	count   atomic.Int64 // of the entries found
}

type fileID struct{ device, inode uint64 }

func idOf(stat *unix.Stat_t) fileID {
	return fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev's type differs by system.
}

// folder is an open folder, and what is needed to filter its entries.
type folder struct {
	descriptor
	path     string // from the scanned folder; empty for that one
	filter   gitignore.Filter
	previous Manifest // what it held before
}

// previousOf returns the entry that a child had, or nil.
func (f *folder) previousOf(name string) *Entry {
	entries, prefix := f.previous.Entries, 0
	if f.path != "" {
		prefix = len(f.path) + 1
	}
	if i, found := sort.Find(len(entries), func(i int) int { return strings.Compare(name, entries[i].Path[prefix:]) }); found {
		return &entries[i]
	}
	return nil
}

func (s *scanner) scan(ctx context.Context, dir string) ([]Entry, error) {
	dir, err := hostpath.Resolve(dir)
	if err != nil {
		return nil, err
	}
	top := folder{previous: s.Previous}
	if top.descriptor, err = openFolder(dir); err != nil {
		return nil, err
	}
	defer top.close()

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	source := dir
	if s.All {
		source = ""
	}
	if top.filter, err = gitignore.New(ctx, source, s.Exclude, s.Include); err != nil {
		return nil, err
	}
	s.dir, s.began, s.fail = dir, time.Now(), fail
	s.workers = make(chan struct{}, 4*runtime.GOMAXPROCS(0)) // some only wait for others
	var stat unix.Stat_t
	for _, name := range s.Skip {
		if unix.Stat(name, &stat) == nil {
			s.skip = append(s.skip, idOf(&stat))
		}
	}
	if unix.Stat(dir, &stat) == nil && slices.Contains(s.skip, idOf(&stat)) {
		return nil, errors.New("this folder is sbx's home, which no sandbox may see; choose another source")
	}
	found, err := s.walk(ctx, top)
	warnings := top.filter.Warnings()
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return nil, err
	}
	if s.Warn != nil {
		for _, warning := range warnings {
			s.Warn(warning)
		}
	}
	return found.appendTo(make([]Entry, 0, s.count.Load())), nil
}

// walk lists a folder's contents.
func (s *scanner) walk(ctx context.Context, in folder) (*listing, error) {
	children, err := in.list()
	if err != nil {
		return nil, err
	}
	slices.Sort(children)
	if in.filter, err = s.filterOf(ctx, in, children); err != nil {
		return nil, err
	}

	var pending sync.WaitGroup
	found := &listing{make([]Entry, len(children)), make([]*listing, len(children))}
	for i, child := range children {
		if ctx.Err() != nil {
			break
		}
		s.visit(ctx, &in, child, &found.entries[i], &found.inner[i], &pending)
	}
	pending.Wait()
	s.count.Add(int64(len(children)))
	return found, nil
}

func (s *scanner) filterOf(ctx context.Context, in folder, children []string) (f gitignore.Filter, err error) {
	if f = in.filter; s.All {
		return f, nil
	}
	if in.path != "" && slices.Contains(children, hostgit.Dir) {
		if f, err = f.InFolder(ctx, filepath.Join(s.dir, in.path)); err != nil {
			return f, err
		}
	}
	if !slices.Contains(children, gitignore.FileName) {
		return f, nil
	}
	return f.WithIgnoreFile(filepath.Join(s.dir, in.path, gitignore.FileName))
}

// visit fills in an entry, and a folder's contents, by the time that pending is done.
func (s *scanner) visit(ctx context.Context, in *folder, name string, e *Entry, inner **listing, pending *sync.WaitGroup) {
	v := in.filter.Match(name, false)
	if name == hostgit.Dir || !v.Wanted && !in.filter.Match(name, true).Relevant() {
		return
	}
	old := in.previousOf(name)
	switch {
	case old != nil:
		e.Path = old.Path // the two manifests share it
	case in.path != "":
		e.Path = in.path + "/" + name
	default:
		e.Path = name
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(int(in.descriptor), name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		s.handleError(e, err)
		return
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		v = in.filter.Match(name, true)
	}
	if !v.Relevant() || slices.Contains(s.skip, idOf(&stat)) {
		return
	}
	e.Mode, e.ModTime = fs.FileMode(stat.Mode)&fs.ModePerm, stat.Mtim.Nano()

	var err error
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		e.Kind, e.Mode = KindLink, 0
		e.Target, err = os.Readlink(filepath.Join(s.dir, e.Path))
		s.handleError(e, err)
	case unix.S_IFDIR:
		f := in.filter.Below(name, v)
		s.goOrRun(pending, func() { s.handleError(e, s.descend(ctx, in, f, e, inner)) })
	case unix.S_IFREG:
		e.Kind, e.Size, e.ChangeTime = KindFile, stat.Size, s.reliableChangeTime(stat.Ctim)
		if old != nil && !old.Unsure && old.ChangeTime != 0 && old.ChangeTime == e.ChangeTime && old.ModTime == e.ModTime && old.Size == e.Size {
			e.Digest = old.Digest
			return
		}
		s.goOrRun(pending, func() { s.handleError(e, hashEntry(ctx, in.descriptor, e)) })
	}
}

// reliableChangeTime returns a change time, or zero if it is so recent that the file
// could change again within the same tick of the file system's clock.
func (s *scanner) reliableChangeTime(changed unix.Timespec) int64 {
	tick := 20 * time.Millisecond
	if changed.Nsec == 0 {
		tick = 2 * time.Second // it may keep only whole, or even, seconds
	}
	if changed.Nano() >= s.began.Add(-tick).UnixNano() {
		return 0
	}
	return changed.Nano()
}

// goOrRun hands work to a free worker, or else runs it in this goroutine.
func (s *scanner) goOrRun(pending *sync.WaitGroup, work func()) {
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

// handleError drops an entry that has vanished or just become another kind, and ends
// the scan on other errors.
func (s *scanner) handleError(e *Entry, err error) {
	switch {
	case err == nil:
	case hostpath.IsMissing(err), errors.Is(err, unix.ELOOP), errors.Is(err, unix.EISDIR), e.Kind == KindLink && errors.Is(err, unix.EINVAL):
		e.Kind = 0
	default:
		s.fail(fmt.Errorf("reading %s: %w; make it readable or exclude it", e.Path, err))
	}
}

func (s *scanner) descend(ctx context.Context, in *folder, f gitignore.Filter, e *Entry, inner **listing) error {
	opened, err := in.open(path.Base(e.Path), unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrPermission) && f.Optional() {
		return nil
	} else if err != nil {
		return err
	}
	defer opened.close()
	found, err := s.walk(ctx, folder{opened, e.Path, f, in.previous.Below(e.Path)})
	if err == nil && (len(found.entries) == 0 && f.Own.Wanted || slices.ContainsFunc(found.entries, func(e Entry) bool { return e.Kind != 0 })) {
		e.Kind, *inner = KindFolder, found
	}
	return err
}

func hashEntry(ctx context.Context, in descriptor, e *Entry) error {
	file, err := in.open(path.Base(e.Path), 0)
	if err != nil {
		return err
	}
	defer file.close()
	var content io.Reader = file
	if e.Size < bufferSize {
		buffer := getBuffer()
		defer buffers.Put(buffer)
		start, err := readExpecting(file, buffer[:], e.Size)
		if err != nil || int64(len(start)) == e.Size {
			e.Digest = sha256.Sum256(start)
			return err
		}
		content = io.MultiReader(bytes.NewReader(start), file)
	}
	e.Digest, e.Size, err = CopyHashed(ctx, io.Discard, content)
	return err
}

// listing is what was found in a folder, by name.
type listing struct {
	entries []Entry    // one that is left out has no kind
	inner   []*listing // of each entry that is a folder
}

// appendTo adds all that is in the folder and below it, sorted by path.
func (l *listing) appendTo(sorted []Entry) []Entry {
	// A folder's contents sort after siblings that begin with its name: "a", "a.b", "a/c".
	var waiting []int
	release := func(next string) {
		for len(waiting) > 0 {
			last := waiting[len(waiting)-1]
			if rest, ok := strings.CutPrefix(next, l.entries[last].Path); ok && rest < "/" {
				return
			}
			sorted, waiting = l.inner[last].appendTo(sorted), waiting[:len(waiting)-1]
		}
	}
	for i := range l.entries {
		if e := &l.entries[i]; e.Kind != 0 {
			release(e.Path)
			if sorted = append(sorted, *e); e.Kind == KindFolder {
				waiting = append(waiting, i)
			}
		}
	}
	release("")
	return sorted
}
