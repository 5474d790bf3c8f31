package model

import "time"

// Snapshot is all that sbx remembers of a saved sandbox. It belongs to the
// project, and outlives the sandbox and its instance.
type Snapshot struct {
	ID   string       `json:"id"`
	Kind SnapshotKind `json:"kind"`
	Name string       `json:"name,omitempty"` // the user's, unique in the project

	// Phase is creating, ready or destroying, or failed for a base that could not be made. Unsettled is as in a Record.
	Phase     Phase `json:"phase"`
	Unsettled bool  `json:"unsettled,omitempty"`

	// Of is the sandbox's record at that time, without its Seed and Env.
	Of Record `json:"of"`

	// Key is set for a cached setup or a base. Altered lists the source files that the setup
	// changed, and Pinned says that it changed the git repository. A sync would undo those
	// changes, so the cache is valid only while the host's files and HEAD are unchanged.
	Key     SetupKey `json:"key,omitempty"`
	Altered []string `json:"altered,omitempty"`
	Pinned  bool     `json:"pinned,omitempty"`

	// Provided names what the image had at the top of a base's workspace, before the copy.
	Provided []string `json:"provided,omitempty"`

	// Tags identifies the tags and the shallow boundary of a cached setup's history.
	Tags string `json:"tags,omitempty"`

	// Steps is how many setup steps a cached setup has, if more can run on it. They cannot
	// if those left a process running, which the others may need.
	Steps int `json:"steps,omitempty"`

	Size      int64     `json:"size,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	UsedAt    time.Time `json:"used_at"`
}

// SnapshotKind is why a snapshot was taken.
type SnapshotKind string

// The kinds of snapshot.
const (
	SnapshotSaved SnapshotKind = "saved" // by the user
	SnapshotSetup SnapshotKind = "setup" // to cache a setup
	SnapshotFork  SnapshotKind = "fork"  // for one copy
	SnapshotBase  SnapshotKind = "base"  // to spare runs from copying the workspace
)

// IsCache reports whether sbx can make such a snapshot again, and so may remove it.
func (k SnapshotKind) IsCache() bool { return k == SnapshotSetup || k == SnapshotBase }

// SetupLifetime is how long a cached setup or a base is kept with no sandbox made from it.
const SetupLifetime = 7 * 24 * time.Hour

// SetupKey holds a digest of each thing that a setup reads, by a name that messages can show.
type SetupKey map[string]string

// StepListPart is the part of a key that names its steps.
const StepListPart = "the list of steps"

// Extends reports whether k is the key of a setup that has the steps of first, and more.
func (k SetupKey) Extends(first SetupKey) bool {
	for part, digest := range first {
		if (k[part] == digest) == (part == StepListPart) {
			return false
		}
	}
	return len(first) > 0
}

// Label is the snapshot's name, or its id if it has none.
func (s Snapshot) Label() string {
	if s.Name != "" {
		return s.Name
	}
	return s.ID
}

// LastUsedFirst orders snapshots.
func LastUsedFirst(a, b Snapshot) int { return b.UsedAt.Compare(a.UsedAt) }
