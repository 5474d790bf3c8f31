package engine

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Stop ends the processes of the sandboxes that a name means. Their files stay.
func (p *Project) Stop(ctx context.Context, name string) error {
	return p.eachNamed(ctx, "stop", name, func(s *Sandbox) error {
		if _, err := s.backend.Stop(ctx, s.ref); err != nil {
			return err
		}
		p.notice("%s is stopped.", s.record.Address)
		return nil
	})
}

// Start brings back the sandboxes that a name means, as they were last applied.
func (p *Project) Start(ctx context.Context, name string) error {
	return p.eachNamed(ctx, "start", name, func(s *Sandbox) error {
		if err := s.start(ctx); err != nil {
			return err
		}
		p.notice("%s is running.", s.record.Address)
		return nil
	})
}

func (s *Sandbox) start(ctx context.Context) error {
	if s.record.Unsettled {
		return sdk.Errorf(sdk.CodeInvalid, "an update of it did not finish; run `sbx apply`")
	}
	// Read first: a sandbox that is up without its secrets is of no use.
	var secrets map[string]string
	if len(s.record.Spec.Secrets) > 0 {
		now, err := s.backend.Inspect(ctx, s.ref)
		if err == nil && now.Status != sdk.StatusRunning {
			secrets, err = s.readSecrets(ctx)
		}
		if err != nil {
			return err
		}
	}
	if ttl := s.record.Spec.Lifecycle.TTL; ttl > 0 && time.Since(s.record.CreatedAt) >= ttl {
		return sdk.Errorf(sdk.CodeExpired, "its ttl has passed")
	}
	started, err := s.backend.Start(ctx, s.ref)
	if err != nil {
		return err
	}
	s.record.Adopt(started)
	s.ref = refOf(s.ref.Owner, s.record)
	if secrets != nil {
		err = s.Files(ctx, func(runtime sdk.Runtime) error {
			return runtime.SetSecrets(ctx, sdk.SetSecretsRequest{Secrets: secrets})
		})
	}
	if services := wanted(s.record); err == nil && len(services) > 0 {
		err = s.withServices(ctx, func(string) {}, nil, func(m *serviceManager) error { return m.start(ctx, services) })
	}
	return errors.Join(err, s.save(ctx))
}

// eachNamed acts, under the lock, on all the sandboxes that a name means.
func (p *Project) eachNamed(ctx context.Context, verb, name string, act func(*Sandbox) error) error {
	unlock, err := p.Lock(ctx, verb)
	if err != nil {
		return err
	}
	defer unlock()
	records, err := p.find(ctx, name)
	if err != nil {
		return err
	}
	one := func(record model.Record) error {
		if !record.Phase.Provisioned() {
			return sdk.Errorf(sdk.CodeInvalid, "sbx was cut off while %s it; `sbx apply` replaces it", record.Phase)
		}
		s, err := p.open(ctx, record)
		if err != nil {
			return err
		}
		if err := s.backend.inScope(ctx, record); err != nil {
			return err
		}
		if err = act(s); sdk.CodeOf(err) == sdk.CodeNotFound || sdk.CodeOf(err) == sdk.CodeExpired {
			return s.explainDeath(ctx, err)
		}
		return err
	}
	failures := make([]error, len(records))
	var group errgroup.Group
	group.SetLimit(DefaultParallelism)
	for i, record := range records {
		group.Go(func() error {
			failures[i] = failure(verb, record.Address, one(record))
			return nil
		})
	}
	return errors.Join(append(failures, group.Wait())...)
}

// Forget drops the records that a name means, and leaves their sandboxes be.
func (p *Project) Forget(ctx context.Context, name string) ([]model.Record, error) {
	unlock, err := p.Lock(ctx, "state rm")
	if err != nil {
		return nil, err
	}
	defer unlock()
	records, err := p.find(ctx, name)
	if err != nil {
		return nil, err
	}
	store, err := p.engine.store(ctx)
	if err != nil {
		return nil, err
	}
	for i, record := range records {
		if err := errors.Join(p.engine.baseline(record.ID).Remove(), store.Delete(ctx, record.ID)); err != nil {
			return records[:i], err
		}
	}
	return records, nil
}
