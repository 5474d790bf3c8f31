package engine

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// cacheLifetime is how long a cache is kept with no sandbox using it.
const cacheLifetime = 30 * 24 * time.Hour

// RemoveCaches removes the project's caches and cached setups, after a destroy that was planned
// from its records. One that another instance's sandbox has is kept.
func (p *Project) RemoveCaches(ctx context.Context, destroyed *Plan) error {
	snapshots, err := p.Snapshots(ctx, "")
	prefixes := cachePrefixes(destroyed.work.records, snapshots)
	for _, id := range p.names() {
		prefixes = append(prefixes, model.CachePrefix(id))
	}
	errs := []error{err, p.removeSnapshots(ctx, slices.DeleteFunc(snapshots, func(s model.Snapshot) bool { return s.Kind != model.SnapshotSetup }))}
	for _, b := range p.knownBackends(ctx, destroyed.work.records) {
		caches, err := b.Caches(ctx)
		errs = append(errs, err)
		for _, cache := range caches {
			if !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(cache.Key, prefix) }) {
				continue
			}
			switch err := b.RemoveCache(ctx, sdk.RemoveCacheRequest{Key: cache.Key}); {
			case sdk.CodeOf(err) == sdk.CodeDenied:
				p.notice("The cache %s is kept, since a sandbox still has it.", cache.Location)
			case err != nil:
				errs = append(errs, fmt.Errorf("removing the cache %s: %w", cache.Location, err))
			default:
				p.notice("Removed the cache %s.", cache.Location)
			}
		}
	}
	return errors.Join(errs...)
}

// cachePrefix begins the keys of the project's caches. A backend cannot rename
// those, so after a move they keep the old one for as long as a record has it.
func (p *Project) cachePrefix(ctx context.Context) (string, error) {
	records, recordsErr := p.projectRecords(ctx)
	snapshots, snapshotsErr := p.Snapshots(ctx, "")
	own := slices.DeleteFunc(slices.Clone(records), func(r model.Record) bool { return r.Instance != p.instance })
	return append(cachePrefixes(append(own, records...), snapshots), model.CachePrefix(p.instance.Project))[0], errors.Join(recordsErr, snapshotsErr)
}

func cachePrefixes(records []model.Record, snapshots []model.Snapshot) (prefixes []string) {
	records = slices.Clip(records)
	for _, snapshot := range snapshots {
		records = append(records, snapshot.Of)
	}
	for _, record := range records {
		for _, cache := range record.Spec.Caches {
			prefixes = append(prefixes, cache.Prefix())
		}
	}
	return slices.Compact(prefixes)
}

func (g *collector) collectCaches(ctx context.Context, b *backend) error {
	caches, err := b.Caches(ctx)
	for _, cache := range caches {
		if cache.InUse || cache.LastUsed.IsZero() || time.Since(cache.LastUsed) < cacheLifetime {
			continue
		}
		var refusal error
		if !g.DryRun {
			refusal = b.RemoveCache(ctx, sdk.RemoveCacheRequest{Key: cache.Key})
		}
		if refusal == nil {
			g.result.Garbage = append(g.result.Garbage, Garbage{Backend: b.plugin, What: "the cache " + cache.Location, Reason: "it has not been used for 30 days"})
		} else if sdk.CodeOf(refusal) != sdk.CodeDenied {
			err = errors.Join(err, refusal)
		}
	}
	if err != nil {
		return fmt.Errorf("collecting the caches of %s: %w", b.plugin, err)
	}
	return nil
}

// cacheLocations says where a sandbox's caches are, by name.
func (s *Sandbox) cacheLocations(ctx context.Context) (map[string]string, error) {
	caches, err := s.backend.Caches(ctx)
	locations := map[string]string{}
	for _, declared := range s.record.Spec.Caches {
		if i := slices.IndexFunc(caches, func(c sdk.CacheInfo) bool { return c.Key == declared.Key }); i >= 0 {
			locations[declared.Name] = caches[i].Location
		}
	}
	return locations, err
}

// excludeCaches keeps a sync out of the caches in a workspace, which other sandboxes share.
func excludeCaches(spec *model.Spec) {
	w := &spec.Workspace
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	for _, cache := range spec.Caches {
		if (w.Source != "" || w.Git.URL != "") && !w.Mount && !path.IsAbs(cache.Path) && !strings.HasPrefix(cache.Path, "~/") {
			w.Exclude = append(slices.Clip(w.Exclude), "/"+literal.Replace(cache.Path))
		}
	}
}
