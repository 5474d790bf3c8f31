package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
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
func StartService(ctx context.Context, p *project.Project, sandboxName, name string) (started StartedService, err error) {
	err = changeService(ctx, p, "start", sandboxName, name, func(m *serviceManager, s model.Service) error {
		seed := m.box.Record.Seed
		started = StartedService{Name: name, Access: s.Access(seed), Variables: s.Variables(seed)}
		err := m.start(ctx, []model.Service{s})
		if err != nil && s.OnDemand {
			// The record does not list it, so it must not keep running.
			err = errors.Join(err, m.stop(context.WithoutCancel(ctx), name, false))
		}
		return err
	})
	return started, err
}

// StopService stops a service and keeps its data. Unless it starts on demand,
// the next apply starts it again.
func StopService(ctx context.Context, p *project.Project, sandboxName, name string) error {
	return changeService(ctx, p, "stop", sandboxName, name, func(m *serviceManager, _ model.Service) error { return m.stop(ctx, name, false) })
}

func changeService(ctx context.Context, p *project.Project, verb, sandboxName, name string, change func(*serviceManager, model.Service) error) error {
	unlock, err := p.Lock(ctx, "service "+verb)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := Open(ctx, p, sandboxName)
	if err != nil {
		return err
	}
	i := s.ServiceIndex(name)
	if i < 0 {
		return diag.Errorf(sdk.CodeNotFound, "No such service", "%s has no service %q, as last applied.%s", s.Record.Address, name, diag.DidYouMean(name, s.serviceNames()))
	}
	err = s.withServices(ctx, func(m *serviceManager) error { return change(m, s.Record.Spec.Services[i]) })
	return errors.Join(diag.Failed(verb+" a service of", s.Record.Address, err), s.Save(ctx, s.Record.Phase, nil))
}

// Service is the status of a declared service.
type Service struct {
	sdk.ServiceStatus
	Declared model.Service
	Started  bool // since its sandbox last started
}

// Services reports on the sandbox's services, in the order declared.
func (s *Sandbox) Services(ctx context.Context) (services []Service, err error) {
	if len(s.Record.Spec.Services) == 0 {
		return nil, nil
	}
	err = s.Use(ctx, func(runtime engine.Runtime) error {
		statuses, err := runtime.Services(ctx)
		for _, declared := range s.Record.Spec.Services {
			status, started := declared.StatusIn(statuses)
			status.Name = declared.Name
			services = append(services, Service{status, declared, started})
		}
		return err
	})
	return services, err
}

// ServiceIndex is where [Sandbox.Services] has the service of that name, or -1.
func (s *Sandbox) ServiceIndex(name string) int { return slices.Index(s.serviceNames(), name) }

func (s *Sandbox) serviceNames() (names []string) {
	for _, service := range s.Record.Spec.Services {
		names = append(names, service.Name)
	}
	return names
}

// NoticeServices shows what each service last wrote, after a run has failed.
func (s *Sandbox) NoticeServices(ctx context.Context) {
	if len(s.Record.Services) == 0 {
		return
	}
	// If the sandbox itself has ended, the run reports that.
	_ = s.withServices(ctx, func(m *serviceManager) error {
		statuses, err := m.runtime.Services(ctx)
		for _, status := range statuses {
			how := "is running"
			if !status.Running {
				how = fmt.Sprintf("exited with code %d", status.ExitCode)
			}
			s.Project.Notice("%s: service %q %s.%s", s.Record.Address, status.Name, how, m.lastOutput(ctx, status))
		}
		return err
	})
}
