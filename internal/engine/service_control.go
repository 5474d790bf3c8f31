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

// Service is the state of a declared service.
type Service struct {
	sdk.ServiceStatus
	Declared model.Service
	Started  bool // since its sandbox last was
}

// Services reports on the sandbox's services, in the order declared.
func (s *Sandbox) Services(ctx context.Context) (services []Service, err error) {
	if len(s.record.Spec.Services) == 0 {
		return nil, nil
	}
	err = s.Files(ctx, func(runtime sdk.Runtime) error {
		statuses, err := runtime.Services(ctx)
		for _, declared := range s.record.Spec.Services {
			status, started := statusOf(statuses, declared.Name)
			status.Name = declared.Name
			services = append(services, Service{status, declared, started})
		}
		return err
	})
	return services, err
}

// ServiceIndex is where [Sandbox.Services] has the service of that name, or -1.
func (s *Sandbox) ServiceIndex(name string) int {
	return slices.IndexFunc(s.record.Spec.Services, func(service model.Service) bool { return service.Name == name })
}
