package provision

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
)

func (r *resolver) cachePrefix(ctx context.Context) (string, error) {
	return r.cachePrefixes.Get(struct{}{}, func() (string, error) { return cachePrefix(ctx, r.project) })
}

// cachePrefix is the start of the keys of the project's caches. A backend cannot rename
// a cache, so after a move the old prefix stays for as long as a record has it.
func cachePrefix(ctx context.Context, p *project.Project) (string, error) {
	records, recordsErr := p.AllRecords(ctx)
	snapshots, snapshotsErr := p.Snapshots(ctx)
	own := slices.DeleteFunc(slices.Clone(records), func(r model.Record) bool { return r.Instance != p.Instance })
	return append(CachePrefixes(append(own, records...), snapshots), model.CachePrefix(p.Instance.Project))[0], errors.Join(recordsErr, snapshotsErr)
}

// CachePrefixes lists the prefixes of the cache keys that records and snapshots use.
func CachePrefixes(records []model.Record, snapshots []model.Snapshot) (prefixes []string) {
	records = slices.Clip(records)
	for _, snapshot := range snapshots {
		records = append(records, snapshot.Of)
	}
	for _, record := range records {
		for _, cache := range record.Spec.AllCaches() {
			prefixes = append(prefixes, cache.Prefix())
		}
	}
	return slices.Compact(prefixes)
}

// excludeCaches keeps a sync out of the caches in a workspace, which other sandboxes share.
func excludeCaches(spec *model.Spec) {
	w := &spec.Workspace
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	for _, cache := range spec.Caches {
		if (w.Source != "" || w.Git.URL != "") && !w.Mount && inWorkspace(cache.Path) {
			w.Exclude = append(slices.Clip(w.Exclude), "/"+literal.Replace(cache.Path))
		}
	}
}

// mayCacheBuildsByTime reports whether a cache may hold a build that is reused if it is newer than its sources.
// Only a service's caches, and those of tools that go by content or by version, are known not to.
func mayCacheBuildsByTime(spec model.Spec) bool {
	return slices.ContainsFunc(spec.Caches, func(cache model.Cache) bool {
		switch cache.Path {
		case "~/.cache/go-build", "~/go/pkg/mod", "~/.npm", "~/.cache/pip", "~/.cargo/registry":
			return false
		}
		return !slices.ContainsFunc(spec.ServiceCaches(), func(held model.Cache) bool { return held.Key == cache.Key })
	})
}

func inWorkspace(cachePath string) bool {
	return !path.IsAbs(cachePath) && !strings.HasPrefix(cachePath, "~/")
}
