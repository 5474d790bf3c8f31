package model

import "time"

// Snapshot is all that sbx remembers of a saved sandbox. It belongs to the
// project, and outlives the sandbox and its instance.
type Snapshot struct {
	ID   string       `json:"id"`
	Kind SnapshotKind `json:"kind"`
	Name string       `json:"name,omitempty"` // the user's, unique in the project

	// Phase is creating, ready or destroying, and Unsettled is as in a Record.
	Phase     Phase `json:"phase"`
	Unsettled bool  `json:"unsettled,omitempty"`

	// Of is the sandbox as it was, less what its passwords are made from.
	Of Record `json:"of"`

	// Key is set for a cached setup. A sync would undo what that did to the files
	// in Altered, or to git's HEAD if it is Pinned, so it serves only while the
	// host's are as they were.
	Key     SetupKey `json:"key,omitempty"`
	Altered []string `json:"altered,omitempty"`
	Pinned  bool     `json:"pinned,omitempty"`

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
)

// SetupKey holds a digest of each thing that a setup reads, by its name for people.
type SetupKey map[string]string

// Label is what people call the snapshot.
func (s Snapshot) Label() string {
	if s.Name != "" {
		return s.Name
	}
	return s.ID
}
