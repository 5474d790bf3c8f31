package sdk

import (
	"context"
	"time"
)

// Cache is a folder that outlives sandboxes. Any number of them may have it at
// once, and can write to it at every level. It is made on first use, and has no
// owner, so that a state that was thrown away does not take it along.
type Cache struct {
	// Key is 1 to 63 lower-case letters, digits and inner hyphens, which the SDK checks.
	Key string `json:"key"`

	// Path is absolute, or starts with "~/" for the sandbox's home, or else is
	// relative to the workspace. What the sandbox had there is covered.
	Path string `json:"path"`
}

// CacheKeeper is a backend with [CapCaches].
type CacheKeeper interface {
	// Caches lists them all.
	Caches(ctx context.Context) ([]CacheInfo, error)

	// RemoveCache succeeds if there is none, and answers [CodeDenied] while any
	// sandbox has it, even a stopped one.
	RemoveCache(ctx context.Context, req RemoveCacheRequest) error
}

// CacheInfo describes a cache that exists.
type CacheInfo struct {
	Key      string
	Location string // for people: a folder or a volume
	InUse    bool   // some sandbox has it

	// LastUsed is when a sandbox last had it, as far as the backend can tell.
	LastUsed time.Time
}

// RemoveCacheRequest names a cache.
type RemoveCacheRequest struct {
	Key string
}
