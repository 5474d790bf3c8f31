// Package workspace copies a host folder into a sandbox and keeps it in sync.
//
// [Scan] describes the folder as a [Manifest], and state keeps the manifest
// that a sandbox last received. Comparing the two gives the plan ([Diff]) and
// the least work that brings the sandbox up to date ([Baseline.Sync]), without
// listing the sandbox and without touching the sandbox's own files.
package workspace

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"io/fs"
	"iter"
	"slices"
	"sort"
	"strings"
)

// Manifest lists a workspace's files, links and folders. Its zero value is empty.
// Copies share their entries, so treat those as read-only.
type Manifest struct {
	Entries []Entry // sorted by path, so a folder precedes its contents
}

// Kind is an entry's type. It is stored, so its values never change.
type Kind uint8

// The kinds.
const (
	KindFile   Kind = 1
	KindLink   Kind = 2
	KindFolder Kind = 3
	KindAbsent Kind = 4 // only in notes and saved work: there is no file
)

// Digest is the SHA-256 of some content.
type Digest = [sha256.Size]byte

// Entry is one file, link or folder. The journal of a pull stores it with gob, so
// its fields keep their names.
type Entry struct {
	Path string // relative, with slashes
	Kind Kind

	// Unsure says that a sync was interrupted, so the content at this path is unknown.
	Unsure bool

	Mode   fs.FileMode // permissions; zero for a link
	Size   int64
	Digest Digest // of a file's content
	Target string // of a link

	// Nanoseconds since 1970. A zero ChangeTime means that equal times do not
	// prove equal content. For a file in a sandbox, ChangeTime is its stamp.
	ModTime, ChangeTime int64

	// overlay, if set, supplies the content in place of the source folder.
	overlay *Overlay
}

func (e *Entry) sameAs(other *Entry) bool {
	return !e.Unsure && !other.Unsure &&
		e.Kind == other.Kind && e.Mode == other.Mode && e.Digest == other.Digest && e.Target == other.Target
}

// hasModTime is false for what exists only in the configuration: inline content, and
// the folders above it. A file on the host may well date from 1970.
func (e *Entry) hasModTime() bool {
	if e.overlay != nil {
		return e.overlay.Source != ""
	}
	return e.ModTime != 0 || e.Kind != KindFolder
}

// Find returns the entry at path, or nil.
func (m Manifest) Find(path string) *Entry {
	if i, found := m.Index(path); found {
		return &m.Entries[i]
	}
	return nil
}

// Index returns the position that a path has among the entries, or would have.
func (m Manifest) Index(path string) (i int, found bool) {
	i = sort.Search(len(m.Entries), func(i int) bool { return m.Entries[i].Path >= path })
	return i, i < len(m.Entries) && m.Entries[i].Path == path
}

// from returns the entries that do not sort before path.
func (m Manifest) from(path string) Manifest {
	i, _ := m.Index(path)
	return Manifest{m.Entries[i:]}
}

// Below returns the entries inside a folder, at any depth.
func (m Manifest) Below(folder string) Manifest {
	rest := m.from(folder + "/")
	after := rest.from(folder + string('/'+1))
	return Manifest{rest.Entries[:len(rest.Entries)-len(after.Entries)]}
}

// Paths lists the entries' paths, sorted.
func (m Manifest) Paths() []string {
	paths := make([]string, len(m.Entries))
	for i := range m.Entries {
		paths[i] = m.Entries[i].Path
	}
	return paths
}

// Size is that of all the files.
func (m Manifest) Size() (size int64) {
	for i := range m.Entries {
		size += m.Entries[i].Size
	}
	return size
}

// Empty reports whether there is no entry at all.
func (m Manifest) Empty() bool { return len(m.Entries) == 0 }

// Equal reports whether two manifests have the same [Manifest.Digest], at a
// fraction of the cost.
func (m Manifest) Equal(other Manifest) bool {
	return slices.EqualFunc(m.Entries, other.Entries, func(a, b Entry) bool {
		return a.Path == b.Path && a.Unsure == b.Unsure && a.Kind == b.Kind && a.Mode == b.Mode && a.Digest == b.Digest && a.Target == b.Target
	})
}

// Digest identifies the paths, kinds, modes and contents, but not the times.
// It is empty for an empty manifest.
func (m Manifest) Digest() string {
	if len(m.Entries) == 0 {
		return ""
	}
	hash := sha256.New()
	var record []byte
	for i := range m.Entries {
		record = appendContent(appendString(record[:0], m.Entries[i].Path), &m.Entries[i])
		hash.Write(record)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// Lookup describes one entry. The digest is the SHA-256 of a file's content or
// a link's target, and is empty for a folder or after an interrupted sync.
func (m Manifest) Lookup(path string) (digest string, mode fs.FileMode, ok bool) {
	e := m.Find(path)
	if e == nil {
		return "", 0, false
	}
	sum, mode := e.Digest, e.Mode
	switch e.Kind {
	case KindFile, KindAbsent:
	case KindLink:
		sum, mode = sha256.Sum256([]byte(e.Target)), fs.ModeSymlink
	case KindFolder:
		return "", mode | fs.ModeDir, true
	}
	if e.Unsure {
		return "", mode, true
	}
	return hex.EncodeToString(sum[:]), mode, true
}

// Changes holds the sorted paths of the files and links that differ.
type Changes struct {
	Added, Changed, Removed []string
}

// Diff compares two manifests for a plan. It leaves folders out, so only
// [Manifest.Equal] tells whether there is anything to sync.
func Diff(from, to Manifest) Changes {
	var changes Changes
	for before, after := range Pairs(from, to) {
		was, is := before != nil && before.Kind != KindFolder, after != nil && after.Kind != KindFolder
		switch {
		case after != nil && after.Unsure: // a sync leaves it alone
		case was && is && !before.sameAs(after):
			changes.Changed = append(changes.Changed, after.Path)
		case was && !is:
			changes.Removed = append(changes.Removed, before.Path)
		case is && !was:
			changes.Added = append(changes.Added, after.Path)
		}
	}
	return changes
}

// Pairs yields each path's entries in order, with nil where one lacks it.
func Pairs(from, to Manifest) iter.Seq2[*Entry, *Entry] {
	return func(yield func(before, after *Entry) bool) {
		for a, b := from.Entries, to.Entries; len(a)+len(b) > 0; {
			var before, after *Entry
			switch {
			case len(a) > 0 && len(b) > 0 && a[0].Path == b[0].Path:
				before, after, a, b = &a[0], &b[0], a[1:], b[1:]
			case len(b) == 0 || len(a) > 0 && a[0].Path < b[0].Path:
				before, a = &a[0], a[1:]
			default:
				after, b = &b[0], b[1:]
			}
			if !yield(before, after) {
				return
			}
		}
	}
}

// AtOrBelow reports whether a path, or any folder above it, matches.
func AtOrBelow(at string, matches func(string) bool) bool {
	for parent := range Parents(at) {
		if matches(parent) {
			return true
		}
	}
	return matches(at)
}

// Parents yields the folders above a path, the nearest first.
func Parents(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for end := strings.LastIndexByte(path, '/'); end > 0 && yield(path[:end]); {
			end = strings.LastIndexByte(path[:end], '/')
		}
	}
}

// NewManifest sorts entries in place, and keeps one for each path.
func NewManifest(entries []Entry) Manifest {
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return Manifest{Entries: slices.CompactFunc(entries, func(a, b Entry) bool { return a.Path == b.Path })}
}

// Merged returns the entries of both manifests, and other's where both have the path.
func (m Manifest) Merged(other Manifest) Manifest {
	switch {
	case other.Empty():
		return m
	case m.Empty():
		return other
	}
	entries := make([]Entry, 0, len(m.Entries)+len(other.Entries))
	for own, others := range Pairs(m, other) {
		entries = append(entries, *cmp.Or(others, own))
	}
	return Manifest{entries}
}

// Has reports whether there is an entry at a path.
func (m Manifest) Has(at string) bool { return m.Find(at) != nil }

// Without returns the manifest without the paths that drop selects.
func (m Manifest) Without(drop func(path string) bool) Manifest {
	return Manifest{Entries: slices.DeleteFunc(slices.Clone(m.Entries), func(e Entry) bool { return drop(e.Path) })}
}

// IsFile reports whether e, which may be nil, is a regular file.
func IsFile(e *Entry) bool { return e != nil && e.Kind == KindFile }

// IsEntryPath reports whether name is a clean path inside a workspace.
func IsEntryPath(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." {
			return false
		}
	}
	return true
}
