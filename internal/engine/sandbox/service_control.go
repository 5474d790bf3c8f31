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
	"github.com/sbx-provisioner/sbx/internal/service"
	"github.com/sbx-provisioner/sbx/sdk"
)

// StartedService is a service that is ready, and how to connect to it.
type StartedService struct {
	Name string
	model.Access
	Variables map[string]string // that commands get from now on
}

// StartService starts a service if it is not running, and waits until it is ready.
func StartService(ctx context.Context, p *project.Project, sandboxName, name string) (StartedService, error) {
	return startService(ctx, p, "start", sandboxName, name)
}

// RestartService is StartService, but first stops the service if it is running.
func RestartService(ctx context.Context, p *project.Project, sandboxName, name string) (StartedService, error) {
	return startService(ctx, p, "restart", sandboxName, name, name)
}

func startService(ctx context.Context, p *project.Project, verb, sandboxName, name string, restart ...string) (started StartedService, err error) {
	err = changeService(ctx, p, verb, sandboxName, name, func(m *serviceManager, s model.Service) error {
		record := &m.box.Record
		started = StartedService{Name: name, Access: s.Access(record.Seeds()), Variables: s.Variables(record.Seeds())}
		err := m.start(ctx, []model.Service{s}, restart...)
		// What the record does not list must not keep running.
		for _, other := range slices.Concat(service.Order(record.Spec.Services, []model.Service{s})...) {
			if err != nil && other.OnDemand && !slices.Contains(record.Services, other.Name) {
				err = errors.Join(err, m.stop(context.WithoutCancel(ctx), other.Name, false))
			}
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
	declared, err := s.findService(name)
	if err != nil {
		return err
	}
	err = s.withServices(ctx, func(m *serviceManager) error { return change(m, declared) })
	return errors.Join(diag.Failed(verb+" a service of", s.Record.Address, err), s.Save(ctx, s.Record.Phase, nil))
}

func (s *Sandbox) findService(name string) (model.Service, error) {
	if i := s.ServiceIndex(name); i >= 0 {
		return s.Record.Spec.Services[i], nil
	}
	return model.Service{}, diag.Errorf(sdk.CodeNotFound, "No such service", "%s has no service %q, as last applied.%s", s.Record.Address, name, diag.DidYouMean(name, s.serviceNames()))
}

// InService returns the command as it is to run in one of the sandbox's services.
func (s *Sandbox) InService(ctx context.Context, name string, command Command) (Command, error) {
	declared, err := s.findService(name)
	// Without the configuration, a preset's client asks for a password that is a secret.
	if known, err := (&serviceManager{box: s}).withPassword(ctx, declared); err == nil {
		declared = known
	} else {
		s.Project.Notice("Warning: the command does not get the password of service %q. It is not stored, so it needs the variables that `sbx apply` had.", name)
	}
	command.Service, command.Env = name, model.Merge(service.ClientEnv(declared.Preset, declared.Access(s.Record.Seeds())), command.Env)
	return command, err
}

// ReadService passes on the journal of the service that req.ID names, and returns its status.
func (s *Sandbox) ReadService(ctx context.Context, req sdk.ReadJobRequest) (job Job, err error) {
	req.Service = true
	err = s.Use(ctx, func(runtime engine.Runtime) (err error) {
		job.Job, err = runtime.ReadJob(ctx, req)
		return err
	})
	if req.Follow && job.Status == sdk.JobEnded {
		job.Notice = fmt.Sprintf("service %q exited with code %d", req.ID, job.Result.ExitCode)
	}
	return job, err
}

// Service is the status of a declared service.
type Service struct {
	sdk.ServiceStatus
	Declared model.Service
	Started  bool // since its sandbox last started

	SandboxFailed bool // so it cannot be started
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
			services = append(services, Service{status, declared, started, s.Record.Phase == model.PhaseFailed})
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
			s.Project.Notice("%s: service %q %s.%s", s.Record.Address, status.Name, how, m.lastOutput(ctx, status.Output))
		}
		return err
	})
}
