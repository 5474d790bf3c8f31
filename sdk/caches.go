package sdk

import (
	"context"
	"time"
)

// Cache is a folder that outlives sandboxes. Any number of them may mount it at once,
// and can write to it at every level. It is created on first use. It has no owner, so it
// survives the loss of a state.
type Cache struct {
	// Key is 1 to 63 lower-case letters, digits and inner hyphens, which the SDK checks.
	Key string `json:"key"`

	// Path is absolute, or starts with "~/" for the sandbox's home, or else is relative
	// to the workspace. The cache hides any files that were there.
	Path string `json:"path"`
}

// CacheKeeper is a backend with [CapCaches].
type CacheKeeper interface {
	// Caches lists every cache on the backend.
	Caches(ctx context.Context) ([]CacheInfo, error)

	// RemoveCache succeeds if the cache does not exist. It returns [CodeDenied] while any
	// sandbox uses the cache, even a stopped one.
	RemoveCache(ctx context.Context, req RemoveCacheRequest) error
}

// CacheInfo describes a cache that exists.
type CacheInfo struct {
	Key      string
	Location string // for display: a folder or a volume
	InUse    bool   // some sandbox mounts it

	// LastUsed is when a sandbox last used it, as far as the backend can tell.
	LastUsed time.Time
}

// RemoveCacheRequest names a cache.
type RemoveCacheRequest struct {
	Key string
}
