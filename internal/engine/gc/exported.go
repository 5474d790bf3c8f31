package gc

import (
	"context"
	"errors"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/exported"
)

func (c *collector) collectExported(ctx context.Context, b *engine.Backend) error {
	host, err := b.Host(ctx)
	if err != nil || host.Exports.Dir == "" {
		return err
	}
	pruned, err := exported.Folder(host.Exports.Dir).Prune(c.DryRun)
	for _, setup := range pruned {
		c.removed(b.Plugin, "the cached setup "+setup.Dir, setup.Reason, "")
	}
	return err
}

// removeExported removes the project's setups from a backend's folder of exports.
func removeExported(ctx context.Context, p *project.Project, b *engine.Backend) error {
	host, errs := b.Host(ctx)
	if errs != nil || host.Exports.Dir == "" {
		return errs
	}
	ids := p.PortableIDs(ctx)
	for _, setup := range exported.Folder(host.Exports.Dir).List() {
		if !slices.Contains(ids, setup.Project) {
			continue
		}
		switch gone, err := setup.Remove(); {
		case err != nil:
			errs = errors.Join(errs, err)
		case gone:
			p.Notice("Removed the cached setup %s.", setup.Dir)
		default:
			p.Notice("The cached setup %s is kept, since a sandbox is being made from it.", setup.Dir)
		}
	}
	return errs
}
