// Package recovery keeps the work that sbx saves before it removes or overwrites it.
// Each entry is one zip file that needs no state, configuration or backend.
package recovery

import (
	"time"

	"github.com/sbx-provisioner/sbx/internal/history"
)

// Reason is what sbx was about to do.
type Reason string

// The reasons.
const (
	Replace Reason = "replace"
	Removed Reason = "removed" // its block or member has left the configuration
	Destroy Reason = "destroy"
	GC      Reason = "gc"
	Expired Reason = "expired"
	Run     Reason = "run" // a run destroyed the instance's sandbox
	MCP     Reason = "mcp"
	Restore Reason = "restore"
	Sync    Reason = "sync"

	// Damaged stands for an entry whose description cannot be read.
	Damaged Reason = "damaged"
)

// Entry describes saved work. Its JSON form is stored.
type Entry struct {
	Format int    `json:"format"`
	Reason Reason `json:"reason"`

	// A sandbox that had no record has only its id.
	SandboxID string `json:"sandbox_id"`
	Address   string `json:"address,omitempty"`
	Instance  string `json:"instance,omitempty"`
	Folder    string `json:"folder,omitempty"` // the project, as this machine knew it

	Files int `json:"files"`

	// Source is the folder to pull into, if any, and Prefix leads to it from the top
	// of its repository. A pull does not write to Exclude or Skip.
	Source  string   `json:"source,omitempty"`
	Prefix  string   `json:"prefix,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
	Skip    []string `json:"skip,omitempty"`

	// Repositories begins with the workspace's own, which may be an empty one. Origin
	// is where the history below their commits is.
	Repositories []history.Summary `json:"repositories"`
	Origin       string            `json:"origin,omitempty"`

	// These are the file's name, time and size.
	ID        string    `json:"-"`
	CreatedAt time.Time `json:"-"`
	Size      int64     `json:"-"`
}

// Sandbox names the sandbox that the work was in, for messages.
func (e Entry) Sandbox() string {
	if e.Address == "" {
		return "sandbox " + e.SandboxID
	}
	return e.Address
}

// Commits counts the commits in all its repositories.
func (e Entry) Commits() (count int) {
	for _, r := range e.Repositories {
		count += r.Count
	}
	return count
}
