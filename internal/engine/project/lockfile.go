package project

import (
	"context"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// Pins reads the lock file, once. With none, nothing is pinned.
func (p *Project) Pins() (model.Lock, error) {
	return p.shared.pins.Get(p.Source.Root, func() (model.Lock, error) {
		if err := p.Engine.CheckTrust(p.lockFile()); err != nil {
			return model.Lock{}, err
		}
		return config.ReadLock(p.Source)
	})
}

// lockFile is the lock file's path, if there is one.
func (p *Project) lockFile() []string {
	if p.Source.Root == "" || hostpath.NothingAt(p.Source.LockPath()) {
		return nil
	}
	return []string{p.Source.LockPath()}
}

// locked gives a configuration its modules and plugins, as the lock file pins them.
type locked struct{ *Project }

func (l locked) Checkout(ctx context.Context, source config.GitSource) (string, error) {
	pins, err := l.Pins()
	if err != nil {
		return "", err
	}
	// However often one command loads the configuration, a branch names one commit.
	return l.shared.modules.Get([2]string{l.Source.Root, source.URL + "\x00" + source.Ref}, func() (string, error) {
		pinned := pins.Commit(source.URL, source.Ref)
		dir, commit, err := l.Engine.Modules().Get(ctx, source.URL, source.Ref, pinned)
		if err == nil && pinned == "" && commit != source.Ref && len(l.lockFile()) > 0 {
			l.Notice("Warning: %s does not pin %s, so its newest commit is used. Run `sbx lock`.", config.LockFile, model.LockedModule{URL: source.URL, Ref: source.Ref})
		}
		return dir, err
	})
}

func (l locked) Pinned(plugin, source string) (model.Release, error) {
	pins, err := l.Pins()
	return pins.Release(plugin, source), err
}

func (l locked) Open(release model.Release) (config.Catalog, error) {
	return l.Engine.PluginsFor(release)
}
