package model

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"runtime"
	"slices"
)

// Platform is where this sbx runs, as a key of [Release.Digests].
const Platform = runtime.GOOS + "/" + runtime.GOARCH

// AllPlatforms is the key of a Go module's digest, since every platform builds the same files.
const AllPlatforms = "all"

// Release is one version of a plugin from one source.
type Release struct {
	Plugin  string            `json:"plugin"`
	Source  string            `json:"source"`
	Version string            `json:"version"` // with no v
	Digests map[string]string `json:"digests"` // of what is downloaded, by platform
}

// IsZero is true for a plugin that is built in, or was installed by hand.
func (r Release) IsZero() bool { return r.Source == "" }

// Digest is that of this platform's download, or "" if the release has none.
func (r Release) Digest() string { return cmp.Or(r.Digests[Platform], r.Digests[AllPlatforms]) }

// Key is equal for releases that give this machine the same program.
func (r Release) Key() string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", r.Plugin, r.Source, r.Version, r.Digest())))
}

// Equal compares the digests of every platform.
func (r Release) Equal(other Release) bool {
	return r.Key() == other.Key() && maps.Equal(r.Digests, other.Digests)
}

func (r Release) String() string { return r.Plugin + " " + r.Version }

// Lock is what a project's lock file pins.
type Lock struct {
	Modules []LockedModule
	Plugins []Release
}

// LockedModule is the commit that a repository's ref named. An empty Ref is the default branch.
type LockedModule struct {
	URL    string `json:"url"`
	Ref    string `json:"ref,omitempty"`
	Commit string `json:"commit"`
}

func (m LockedModule) String() string {
	if m.Ref == "" {
		return m.URL
	}
	return m.URL + "?ref=" + m.Ref
}

// Commit is "" for a ref that is not pinned.
func (l Lock) Commit(url, ref string) string {
	if i := slices.IndexFunc(l.Modules, func(m LockedModule) bool { return m.URL == url && m.Ref == ref }); i >= 0 {
		return l.Modules[i].Commit
	}
	return ""
}

// Release is zero for a plugin that is not pinned to that source.
func (l Lock) Release(plugin, source string) Release {
	if i := slices.IndexFunc(l.Plugins, func(r Release) bool { return r.Plugin == plugin && r.Source == source }); i >= 0 {
		return l.Plugins[i]
	}
	return Release{}
}
