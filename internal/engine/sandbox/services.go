package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/service"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	probeTimeout  = 5 * time.Second
	maxProbePause = 100 * time.Millisecond
)

// serviceManager brings one sandbox's services in line with its record, which it
// keeps up to date for the caller to save.
type serviceManager struct {
	box      *Sandbox
	runtime  engine.Runtime
	progress func(string)
	secrets  []string // to mask; if nil, they are read from the configuration
}

func (s *Sandbox) withServices(ctx context.Context, use func(*serviceManager) error) error {
	return s.Use(ctx, func(runtime engine.Runtime) error {
		return use(&serviceManager{box: s, runtime: runtime, progress: func(string) {}})
	})
}

// StartServices starts the services that should be running, and waits until they are ready.
func (s *Sandbox) StartServices(ctx context.Context) error {
	wanted := s.Record.WantedServices()
	if len(wanted) == 0 {
		return nil
	}
	return s.withServices(ctx, func(m *serviceManager) error { return m.start(ctx, wanted) })
}

// ReconcileServices takes the sandbox from the services that it had before to those
// of its record. The secrets are masked in the output of one that fails.
func (s *Sandbox) ReconcileServices(ctx context.Context, before []model.Service, secrets []string, progress func(string)) error {
	if len(s.Record.Spec.Services)+len(before) == 0 {
		return nil
	}
	return s.Use(ctx, func(runtime engine.Runtime) error {
		return (&serviceManager{box: s, runtime: runtime, progress: progress, secrets: secrets}).reconcile(ctx, before)
	})
}

// reconcile removes the services that are gone since before, and starts those
// that are new, changed or down. It leaves the others alone.
func (m *serviceManager) reconcile(ctx context.Context, before []model.Service) error {
	record := &m.box.Record
	statuses, err := m.runtime.Services(ctx)
	if err != nil {
		return err
	}
	var obsolete []string
	for _, old := range before {
		// If the preset has changed, the new server cannot read the old one's data.
		if i := m.box.ServiceIndex(old.Name); i < 0 || record.Spec.Services[i].Preset != old.Preset {
			obsolete = append(obsolete, old.Name)
		}
	}
	for _, status := range statuses {
		if m.box.ServiceIndex(status.Name) < 0 && !slices.Contains(obsolete, status.Name) {
			obsolete = append(obsolete, status.Name)
		}
	}
	for _, name := range obsolete {
		if err := m.stop(ctx, name, true); err != nil {
			return err
		}
	}
	return m.start(ctx, record.WantedServices())
}

func (m *serviceManager) stop(ctx context.Context, name string, remove bool) error {
	if err := m.runtime.StopService(ctx, sdk.StopServiceRequest{Name: name, Remove: remove}); err != nil {
		return fmt.Errorf("stopping service %q: %w", name, err)
	}
	record := &m.box.Record
	record.Services = slices.DeleteFunc(slices.Clone(record.Services), func(running string) bool { return running == name })
	return nil
}

// start returns once services are ready. The presets start together; the
// others may need them, and each other, so they follow in the order declared.
func (m *serviceManager) start(ctx context.Context, services []model.Service) error {
	statuses, err := m.runtime.Services(ctx)
	if err != nil {
		return err
	}
	var stale, presets []model.Service
	var batches [][]model.Service
	for _, s := range services {
		status, _ := s.StatusIn(statuses)
		current, checkErr := m.box.store.IsCurrent(m.box.Record, s, status.Revision)
		if checkErr != nil {
			return checkErr
		}
		if !status.Running || !current {
			// All are stopped first, since two may be swapping ports.
			if stale = append(stale, s); status.Running {
				err = errors.Join(err, m.stop(ctx, s.Name, false))
			}
		}
		if s.Preset != "" {
			presets = append(presets, s)
		} else {
			batches = append(batches, []model.Service{s})
		}
	}
	for _, batch := range append([][]model.Service{presets}, batches...) {
		for _, s := range batch {
			if err == nil && slices.ContainsFunc(stale, func(other model.Service) bool { return other.Name == s.Name }) {
				err = m.launch(ctx, s)
			}
		}
		for _, s := range batch {
			if err == nil {
				err = m.awaitReady(ctx, s)
			}
		}
	}
	return err
}

func (m *serviceManager) launch(ctx context.Context, s model.Service) error {
	m.progress(fmt.Sprintf("service %q", s.Name))
	// Otherwise the readiness probe would succeed against that other listener.
	if s.Port != 0 && service.Taken(ctx, m.runtime, s.Port) {
		return sdk.Errorf(sdk.CodeInvalid, "service %q cannot have port %d: something already listens there on the sandbox's loopback; give it another", s.Name, s.Port)
	}
	record := m.box.Record
	process := m.box.request(Command{Command: s.Command, Env: s.Env}, record.Spec, Input{}, nil, nil)
	process.Timeout = 0 // exec.timeout is for commands that are meant to end
	req := service.Request(s, record, process)
	req.Revision = record.Spec.Revision(s)
	if err := m.box.useWithSecrets(ctx, func(runtime engine.Runtime) error { return runtime.StartService(ctx, req) }); err != nil {
		return fmt.Errorf("starting service %q: %w", s.Name, err)
	}
	return nil
}

func (m *serviceManager) awaitReady(ctx context.Context, s model.Service) error {
	record := &m.box.Record
	deadline, access := time.Now().Add(s.Ready.Timeout), s.Access(record.Seed)
	waiting, cancel := awake.WithTimeout(context.WithoutCancel(ctx), s.Ready.Timeout)
	defer cancel()
	for pause := 5 * time.Millisecond; ; pause = min(pause*3/2, maxProbePause) {
		notReady := m.probe(ctx, s, access, time.Until(deadline))
		statuses, err := m.runtime.Services(ctx)
		switch status, _ := s.StatusIn(statuses); {
		case err != nil:
			return err
		case !status.Running:
			return sdk.Errorf(diag.CodeFailed, "service %q exited with code %d%s", s.Name, status.ExitCode, m.lastOutput(ctx, status))
		case notReady == nil:
			if !slices.Contains(record.Services, s.Name) {
				record.Services = append(slices.Clip(record.Services), s.Name)
			}
			if err := service.Prepare(ctx, m.runtime, s, *record); err != nil {
				return sdk.Errorf(diag.CodeFailed, "in service %q, %w", s.Name, err)
			}
			return nil
		case waiting.Err() != nil:
			return sdk.Errorf(diag.CodeFailed, "service %q was not ready after %s (%v); ready { timeout } gives it longer%s", s.Name, s.Ready.Timeout, notReady, m.lastOutput(ctx, status))
		}
		if err := sdk.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (m *serviceManager) probe(ctx context.Context, s model.Service, access model.Access, left time.Duration) error {
	attempt, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := service.Probe(attempt, m.runtime, s, access); err != nil || s.Ready.Command.IsZero() {
		return err
	}
	return m.box.RunStep(ctx, Step{Name: "its ready command", Spec: m.box.Record.Spec, Command: Command{Command: s.Ready.Command, Env: s.Env, Timeout: max(left, probeTimeout)}})
}

// lastOutput is the end of a service's output, for an error message.
func (m *serviceManager) lastOutput(ctx context.Context, status sdk.ServiceStatus) string {
	secrets, known := m.box.secretsToMask(ctx, m.secrets)
	if !known {
		return "\nIts output is not shown, since the secrets to mask in it are not known here."
	}
	output := newTranscript(secrets, func(string) {})
	fmt.Fprint(output.stream(), status.Output)
	return output.finish()
}
