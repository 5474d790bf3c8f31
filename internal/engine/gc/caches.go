package gc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// cacheLifetime is how long a cache is kept with no sandbox using it.
const cacheLifetime = 30 * 24 * time.Hour

const unusedCache = "it has not been used for 30 days"

// RemoveCaches removes the project's caches, cached setups and bases, after a destroy of the given
// records. A cache that another instance's sandbox has is kept, and without allInstances so is
// the data of its services.
func RemoveCaches(ctx context.Context, p *project.Project, destroyed []model.Record, allInstances bool) error {
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return err
	}
	snapshots, err := p.Snapshots(ctx)
	prefixes := provision.CachePrefixes(destroyed, snapshots)
	for _, id := range p.IDs() {
		prefixes = append(prefixes, model.CachePrefix(id))
	}
	errs := []error{err, snapshot.Remove(ctx, p, slices.DeleteFunc(snapshots, func(s model.Snapshot) bool { return !s.Kind.IsCache() }))}
	records, err := store.All(ctx)
	if err != nil {
		return errors.Join(append(errs, err)...)
	}
	held := heldByServices(records)
	for _, b := range knownBackends(ctx, p, destroyed) {
		caches, err := b.Caches(ctx)
		errs = append(errs, err, removeExported(ctx, p, b))
		for _, cache := range caches {
			if !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(cache.Key, prefix) }) {
				continue
			}
			if !allInstances && model.OfAnotherInstance(cache.Key, store.Owner(), p.Instance.Key) {
				p.Notice("The cache %s is kept, since it has the data of another instance's service.", cache.Location)
				continue
			}
			var err error
			if !held[cache.Key] {
				err = b.RemoveCache(ctx, sdk.RemoveCacheRequest{Key: cache.Key})
			}
			switch {
			case held[cache.Key] || sdk.CodeOf(err) == sdk.CodeDenied:
				p.Notice("The cache %s is kept, since a sandbox still has it.", cache.Location)
			case err != nil:
				errs = append(errs, fmt.Errorf("removing the cache %s: %w", cache.Location, err))
			default:
				p.Notice("Removed the cache %s.", cache.Location)
			}
		}
	}
	return errors.Join(errs...)
}

// heldByServices has the keys of the caches of recorded services. A backend does not see one as
// in use while its service has no container, as before it starts on demand.
func heldByServices(records []model.Record) map[string]bool {
	held := map[string]bool{}
	for _, record := range records {
		for _, cache := range record.Spec.ServiceCaches() {
			held[cache.Key] = true
		}
	}
	return held
}

func (c *collector) collectCaches(ctx context.Context, b *engine.Backend, held map[string]bool) error {
	caches, err := b.Caches(ctx)
	for _, cache := range caches {
		if cache.InUse || held[cache.Key] || cache.LastUsed.IsZero() || time.Since(cache.LastUsed) < cacheLifetime {
			continue
		}
		var refusal error
		if !c.DryRun {
			refusal = b.RemoveCache(ctx, sdk.RemoveCacheRequest{Key: cache.Key})
		}
		if refusal == nil {
			c.removed(b.Plugin, "the cache "+cache.Location, unusedCache, "")
		} else if sdk.CodeOf(refusal) != sdk.CodeDenied {
			err = errors.Join(err, refusal)
		}
	}
	if err != nil {
		return fmt.Errorf("collecting the caches of %s: %w", b.Plugin, err)
	}
	return nil
}

func (c *collector) collectClones(ctx context.Context) error {
	removed, err := c.project.Engine.Clones().Collect(ctx, cacheLifetime, c.DryRun)
	for _, dir := range removed {
		c.removed("git", "the clone "+dir, unusedCache, "")
	}
	return err
}

// collectModules keeps a module that a record has a path into, in whichever setting: exec reads no
// configuration, so a sandbox can be in daily use while its module looks idle.
func (c *collector) collectModules(ctx context.Context, records []model.Record) error {
	snapshots, err := c.store.AllSnapshots(ctx)
	if err != nil {
		return err
	}
	recorded := sync.OnceValue(func() string { return model.JSONText(records) + model.JSONText(snapshots) })
	removed, err := c.project.Engine.Modules().Collect(ctx, cacheLifetime, c.DryRun, func(name string) bool { return strings.Contains(recorded(), name) })
	for _, dir := range removed {
		c.removed("git", "the module "+dir, unusedCache, "")
	}
	return err
}
