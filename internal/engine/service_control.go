package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// StartedService is a service that is ready, and how to connect to it.
type StartedService struct {
	Name string
	model.Access
	Variables map[string]string // that commands get from now on
}

// StartService starts a service if it is not running, and waits until it is ready.
func (p *Project) StartService(ctx context.Context, sandbox, name string) (started StartedService, err error) {
	err = p.changeService(ctx, "start", sandbox, name, func(m *serviceManager, s model.Service) error {
		seed := m.box.record.Seed
		started = StartedService{Name: name, Access: s.Access(seed), Variables: s.Variables(seed)}
		err := m.start(ctx, []model.Service{s})
		if err != nil && s.OnDemand {
			// Or it would run on unrecorded, and with nobody told of it.
			err = errors.Join(err, m.stop(context.WithoutCancel(ctx), name, false))
		}
		return err
	})
	return started, err
}

// StopService stops a service and keeps its data. Unless it starts on demand,
// the next apply starts it again.
func (p *Project) StopService(ctx context.Context, sandbox, name string) error {
	return p.changeService(ctx, "stop", sandbox, name, func(m *serviceManager, _ model.Service) error { return m.stop(ctx, name, false) })
}

func (p *Project) changeService(ctx context.Context, verb, sandbox, name string, change func(*serviceManager, model.Service) error) error {
	unlock, err := p.Lock(ctx, "service "+verb)
	if err != nil {
		return err
	}
	defer unlock()
	box, err := p.Open(ctx, sandbox)
	if err != nil {
		return err
	}
	var names []string
	for _, s := range box.record.Spec.Services {
		names = append(names, s.Name)
	}
	i := slices.Index(names, name)
	if i < 0 {
		return diag.Errorf(sdk.CodeNotFound, "No such service", "%s has no service %q, as last applied.%s", box.record.Address, name, diag.DidYouMean(name, names))
	}
	err = box.withServices(ctx, func(string) {}, nil, func(m *serviceManager) error { return change(m, box.record.Spec.Services[i]) })
	return errors.Join(failure(verb+" a service of", box.record.Address, err), box.save(ctx))
}

// save records what has changed in a sandbox that is otherwise as it was applied.
func (s *Sandbox) save(ctx context.Context) error {
	store, err := s.project.engine.store(ctx)
	if err != nil {
		return err
	}
	return store.Put(ctx, s.record, nil)
}
