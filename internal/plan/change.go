// Package plan decides what to do to each sandbox, and in what order, from
// what is desired, recorded and observed. It is pure: no I/O and no clock.
package plan

import (
	"encoding/json"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// Action is what a change does.
type Action string

// The actions.
const (
	None    Action = "none"
	Create  Action = "create"
	Update  Action = "update"
	Replace Action = "replace"
	Start   Action = "start"
	Delete  Action = "delete"

	// Move is in events only. No Change has it, since a move comes before them all.
	Move Action = "move"
)

// Change is the decision about one sandbox.
type Change struct {
	Address model.Address
	Action  Action

	// Reason completes "… because", or is empty when the attributes explain the change.
	Reason string

	// Attributes are those that differ, sorted by path. For a create that is
	// every one that is set; a delete has none.
	Attributes []Attribute

	// Restarts says that an update ends the sandbox's processes.
	Restarts bool

	// CreatesFirst says that the old sandbox is destroyed only once the new one is ready.
	CreatesFirst bool

	// Work is what the change would remove or overwrite, as it was at plan time.
	Work Work

	// Contents counts the files that will be copied in or removed.
	Contents Contents

	// SetupCache is set for a new sandbox that asks for its setup to be cached.
	SetupCache *SetupCache

	// Enforcement says what enforces each rule of the policy in force.
	Enforcement []Rule

	Warnings []string

	Before *model.Observed // nil if there is no record
	After  *model.Spec     // nil for a delete
}

// Attribute is one difference.
type Attribute struct {
	Path string `json:"path"` // such as env.PORT, config.image or file["a.ini"].mode

	// Before and After are JSON, or nil for a value that is absent.
	Before json.RawMessage `json:"before"`
	After  json.RawMessage `json:"after"`

	// Sensitive values are the string "(sensitive)", and an After that is
	// Unknown is "(known after apply)".
	Sensitive bool `json:"-"`
	Unknown   bool `json:"-"`

	ForcesReplacement bool `json:"forces_replacement"`

	// Widens says that the policy will allow more than it did.
	Widens bool `json:"widens,omitempty"`

	// OfFiles says that it describes files or git history that are copied in, and not a setting.
	OfFiles bool `json:"-"`
}

// Contents is how the host's files differ from those last copied in.
type Contents struct {
	Added, Changed, Removed int

	// History says that there is git history to copy in.
	History bool

	// Differs can be true with no file counted, as for an empty folder.
	Differs bool
}

// Work is the changed files and the commits that exist only in a sandbox.
type Work struct {
	Files   []string `json:"files,omitempty"` // created, changed or deleted
	Commits int      `json:"commits,omitempty"`
	Refs    []string `json:"refs,omitempty"` // the branches, tags and stashes that lead to those

	// These cannot be saved.
	FileBlocks []string `json:"file_blocks,omitempty"`
	Unreadable []string `json:"unreadable,omitempty"`
}

// LostServices names the services whose data is deleted with the sandbox.
func (c Change) LostServices() (names []string) {
	if !c.Deletes() || !c.Before.Phase.Usable() || c.Before.Status == model.StatusGone {
		return nil
	}
	for _, service := range c.Before.Spec.Services {
		if !service.CachesData() && (service.Preset != "" || len(service.Caches) == 0) {
			names = append(names, service.Name)
		}
	}
	return names
}

// SetupCache is whether a snapshot will be used instead of running a sandbox's setup.
type SetupCache struct {
	Hit    bool   `json:"hit"`
	Reason string `json:"reason,omitempty"` // completes "it will not, because"

	// CachedSteps are the first steps, if the cache has those but not all.
	CachedSteps []string `json:"cached_steps,omitempty"`
}

// Rule is one part of a policy, with the mechanism that enforces it.
type Rule struct {
	Name       string
	EnforcedBy string
}

// Deletes reports whether the change begins by destroying a recorded sandbox.
// A create does when a sandbox is gone, to clear what it may have left.
func (c Change) Deletes() bool {
	return c.Before != nil && (c.Action == Delete || c.Action == Replace || c.Action == Create)
}

// Creates reports whether the change ends in a new sandbox.
func (c Change) Creates() bool { return c.Action == Create || c.Action == Replace }

// Loses reports whether the change destroys a sandbox that could still be used,
// which is what prevent_destroy forbids.
func (c Change) Loses() bool {
	return c.Deletes() && c.Before.Phase.Provisioned() && !c.Before.Ended()
}

// Counts is the number of changes of each action.
type Counts struct {
	Create  int `json:"create"`
	Update  int `json:"update"`
	Replace int `json:"replace"`
	Start   int `json:"start"`
	Delete  int `json:"delete"`
	Move    int `json:"move,omitempty"`
}

// Add counts one change.
func (c *Counts) Add(action Action) {
	switch action {
	case Create:
		c.Create++
	case Update:
		c.Update++
	case Replace:
		c.Replace++
	case Start:
		c.Start++
	case Delete:
		c.Delete++
	case Move:
		c.Move++
	case None:
	}
}
