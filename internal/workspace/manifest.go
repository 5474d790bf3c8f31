// Package workspace copies a host folder into a sandbox, keeps it in sync, and
// brings the sandbox's changes back.
//
// [Scan] describes the folder as a [Manifest], and state keeps the manifest
// that a sandbox last received. Comparing the two gives the plan ([Diff]) and
// the least work that brings the sandbox up to date ([Baseline.Sync]), without
// listing the sandbox and without touching what it made itself.
//
// A [Copy] compares the sandbox with that manifest, for a patch ([Work]), a
// [Pull] or a watch. A folder that is mounted instead needs [Guards].
package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"io/fs"
	"iter"
	"slices"
	"sort"
	"strings"
)

// Manifest lists a workspace's files, links and folders. It is immutable, and
// its zero value is empty.
type Manifest struct {
	entries []entry // sorted by path, so a folder precedes its contents
}

// kind is stored, so its values never change.
type kind uint8

const (
	kindFile   kind = 1
	kindLink   kind = 2
	kindFolder kind = 3
	kindAbsent kind = 4 // only in notes and saved work: there is no file
)

type digest = [sha256.Size]byte

type entry struct {
	path   string // relative, with slashes
	kind   kind
	mode   fs.FileMode // permissions; zero for a link
	size   int64
	digest digest // of a file's content
	target string // of a link

	// Nanoseconds since 1970. A zero ctime says that the times do not vouch
	// for the digest. For a file that was found in a sandbox, ctime is its stamp.
	mtime, ctime int64

	// unsure says that a sync may have left anything at this path.
	unsure bool

	// overlay, if set, supplies the content in place of the source folder.
	overlay *Overlay
}

func (e *entry) sameAs(other *entry) bool {
	return !e.unsure && !other.unsure &&
		e.kind == other.kind && e.mode == other.mode && e.digest == other.digest && e.target == other.target
}

// hasModTime is false for what the configuration made up: inline content, and
// the folders above it. A file on the host may well date from 1970.
func (e *entry) hasModTime() bool {
	if e.overlay != nil {
		return e.overlay.Source != ""
	}
	return e.mtime != 0 || e.kind != kindFolder
}

func sortEntries(entries []entry) {
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.path, b.path) })
}

// find returns the entry at path, or nil.
func (m Manifest) find(path string) *entry {
	if rest := m.from(path).entries; len(rest) > 0 && rest[0].path == path {
		return &rest[0]
	}
	return nil
}

// from returns the entries that do not sort before path.
func (m Manifest) from(path string) Manifest {
	return Manifest{m.entries[sort.Search(len(m.entries), func(i int) bool { return m.entries[i].path >= path }):]}
}

// below returns the entries inside a folder, at any depth.
func (m Manifest) below(folder string) Manifest {
	rest := m.from(folder + "/")
	after := rest.from(folder + string('/'+1))
	return Manifest{rest.entries[:len(rest.entries)-len(after.entries)]}
}

// Empty reports whether there is no entry at all.
func (m Manifest) Empty() bool { return len(m.entries) == 0 }

// Equal reports whether two manifests have the same [Manifest.Digest], at a
// fraction of the cost.
func (m Manifest) Equal(other Manifest) bool {
	return slices.EqualFunc(m.entries, other.entries, func(a, b entry) bool {
		return a.path == b.path && a.unsure == b.unsure && a.kind == b.kind && a.mode == b.mode && a.digest == b.digest && a.target == b.target
	})
}

// Digest identifies the paths, kinds, modes and contents, but not the times.
// It is empty for an empty manifest.
func (m Manifest) Digest() string {
	if len(m.entries) == 0 {
		return ""
	}
	hash := sha256.New()
	var record []byte
	for i := range m.entries {
		record = appendContent(appendString(record[:0], m.entries[i].path), &m.entries[i])
		hash.Write(record)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// Lookup describes one entry. The digest is the SHA-256 of a file's content or
// a link's target, and is empty for a folder or after an interrupted sync.
func (m Manifest) Lookup(path string) (digest string, mode fs.FileMode, ok bool) {
	e := m.find(path)
	if e == nil {
		return "", 0, false
	}
	sum, mode := e.digest, e.mode
	switch e.kind {
	case kindFile, kindAbsent:
	case kindLink:
		sum, mode = sha256.Sum256([]byte(e.target)), fs.ModeSymlink
	case kindFolder:
		return "", mode | fs.ModeDir, true
	}
	if e.unsure {
		return "", mode, true
	}
	return hex.EncodeToString(sum[:]), mode, true
}

// Changes holds the sorted paths of the files and links that differ.
type Changes struct {
	Added, Changed, Removed []string
}

// Diff compares two manifests for people. It leaves folders out, so only
// [Manifest.Equal] tells whether there is anything to sync.
func Diff(from, to Manifest) Changes {
	var changes Changes
	for before, after := range pairs(from, to) {
		was, is := before != nil && before.kind != kindFolder, after != nil && after.kind != kindFolder
		switch {
		case after != nil && after.unsure: // a sync leaves it alone
		case was && is && !before.sameAs(after):
			changes.Changed = append(changes.Changed, after.path)
		case was && !is:
			changes.Removed = append(changes.Removed, before.path)
		case is && !was:
			changes.Added = append(changes.Added, after.path)
		}
	}
	return changes
}

// pairs yields each path's entries in order, with nil where one lacks it.
func pairs(from, to Manifest) iter.Seq2[*entry, *entry] {
	return func(yield func(before, after *entry) bool) {
		for a, b := from.entries, to.entries; len(a)+len(b) > 0; {
			var before, after *entry
			switch {
			case len(b) == 0 || len(a) > 0 && a[0].path < b[0].path:
				before, a = &a[0], a[1:]
			case len(a) == 0 || b[0].path < a[0].path:
				after, b = &b[0], b[1:]
			default:
				before, after, a, b = &a[0], &b[0], a[1:], b[1:]
			}
			if !yield(before, after) {
				return
			}
		}
	}
}

func atOrBelow(at string, matches func(string) bool) bool {
	for parent := range parents(at) {
		if matches(parent) {
			return true
		}
	}
	return matches(at)
}

// parents yields the folders above a path, the nearest first.
func parents(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for end := strings.LastIndexByte(path, '/'); end > 0 && yield(path[:end]); {
			end = strings.LastIndexByte(path[:end], '/')
		}
	}
}
