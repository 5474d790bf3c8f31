package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/service"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	probeTimeout  = 5 * time.Second
	maxProbePause = 100 * time.Millisecond
)

// wanted lists the services that should be running, in the order declared.
func wanted(record model.Record) []model.Service {
	return slices.DeleteFunc(slices.Clone(record.Spec.Services), func(s model.Service) bool {
		return s.OnDemand && !slices.Contains(record.Services, s.Name)
	})
}

func statusOf(statuses []sdk.ServiceStatus, name string) (status sdk.ServiceStatus, found bool) {
	if i := slices.IndexFunc(statuses, func(s sdk.ServiceStatus) bool { return s.Name == name }); i >= 0 {
		return statuses[i], true
	}
	return status, false
}

// missingServices says which of a running sandbox's services are down, or is "".
func missingServices(ctx context.Context, b *backend, ref sdk.Ref, record model.Record) string {
	var down []string
	err := b.withRuntime(ctx, ref, func(runtime sdk.Runtime) error {
		statuses, err := runtime.Services(ctx)
		for _, s := range wanted(record) {
			if status, found := statusOf(statuses, s.Name); !found {
				down = append(down, fmt.Sprintf("service %q is not running", s.Name))
			} else if !status.Running {
				down = append(down, fmt.Sprintf("service %q exited with code %d", s.Name, status.ExitCode))
			}
		}
		return err
	})
	if err != nil {
		return "its services do not answer: " + err.Error()
	}
	return strings.Join(down, ", and ")
}

// serviceManager brings one sandbox's services in line with its record, which it
// keeps up to date for the caller to save.
type serviceManager struct {
	box      *Sandbox
	runtime  sdk.Runtime
	progress func(string)

	// secrets returns those to mask, and whether they are known.
	secrets func() ([]string, bool)
}

func (s *Sandbox) withServices(ctx context.Context, progress func(string), secrets []string, use func(*serviceManager) error) error {
	return s.Files(ctx, func(runtime sdk.Runtime) error {
		return use(&serviceManager{box: s, runtime: runtime, progress: progress, secrets: func() ([]string, bool) {
			if secrets != nil {
				return secrets, true
			}
			return s.heldSecrets(ctx)
		}})
	})
}

// reconcile removes the services that are gone since before, and starts those
// that are new, changed or down. It leaves the others alone.
func (m *serviceManager) reconcile(ctx context.Context, before []model.Service) error {
	record := &m.box.record
	statuses, err := m.runtime.Services(ctx)
	if err != nil {
		return err
	}
	declared := func(name string) int {
		return slices.IndexFunc(record.Spec.Services, func(s model.Service) bool { return s.Name == name })
	}
	var obsolete []string
	for _, old := range before {
		// One server's data is of no use to another.
		if i := declared(old.Name); i < 0 || record.Spec.Services[i].Preset != old.Preset {
			obsolete = append(obsolete, old.Name)
		}
	}
	for _, status := range statuses {
		if declared(status.Name) < 0 && !slices.Contains(obsolete, status.Name) {
			obsolete = append(obsolete, status.Name)
		}
	}
	for _, name := range obsolete {
		if err := m.stop(ctx, name, true); err != nil {
			return err
		}
	}
	return m.start(ctx, wanted(*record))
}

func (m *serviceManager) stop(ctx context.Context, name string, remove bool) error {
	if err := m.runtime.StopService(ctx, sdk.StopServiceRequest{Name: name, Remove: remove}); err != nil {
		return fmt.Errorf("stopping service %q: %w", name, err)
	}
	record := &m.box.record
	record.Services = slices.DeleteFunc(slices.Clone(record.Services), func(running string) bool { return running == name })
	return nil
}

// start returns once services are ready. The presets warm up side by side; the
// others may need them, and each other, so they follow in the order declared.
func (m *serviceManager) start(ctx context.Context, services []model.Service) error {
	statuses, err := m.runtime.Services(ctx)
	if err != nil {
		return err
	}
	store, err := m.box.project.engine.store(ctx)
	if err != nil {
		return err
	}
	var stale, presets []model.Service
	var turns [][]model.Service
	for _, s := range services {
		status, _ := statusOf(statuses, s.Name)
		current, unsure := store.IsCurrent(m.box.record, s, status.Revision)
		if unsure != nil {
			return unsure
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
			turns = append(turns, []model.Service{s})
		}
	}
	for _, turn := range append([][]model.Service{presets}, turns...) {
		for _, s := range turn {
			if err == nil && slices.ContainsFunc(stale, func(other model.Service) bool { return other.Name == s.Name }) {
				err = m.launch(ctx, s)
			}
		}
		for _, s := range turn {
			if err == nil {
				err = m.awaitReady(ctx, s)
			}
		}
	}
	return err
}

func (m *serviceManager) launch(ctx context.Context, s model.Service) error {
	m.progress(fmt.Sprintf("service %q", s.Name))
	// Or the probe would pass against whatever that is.
	if s.Port != 0 && service.Listening(ctx, m.runtime, s.Port) == nil {
		return sdk.Errorf(sdk.CodeInvalid, "service %q cannot have port %d: something already listens there on the sandbox's loopback; give it another", s.Name, s.Port)
	}
	record := m.box.record
	req := service.Request(s, record, m.box.request(Command{Command: s.Command, Env: s.Env}))
	req.Revision = record.Spec.Revision(s)
	if err := m.box.withSecrets(ctx, func(runtime sdk.Runtime) error { return runtime.StartService(ctx, req) }); err != nil {
		return fmt.Errorf("starting service %q: %w", s.Name, err)
	}
	return nil
}

func (m *serviceManager) awaitReady(ctx context.Context, s model.Service) error {
	record := &m.box.record
	deadline, access := time.Now().Add(s.Ready.Timeout), s.Access(record.Seed)
	patience, cancel := awake.WithTimeout(context.WithoutCancel(ctx), s.Ready.Timeout)
	defer cancel()
	for pause := 5 * time.Millisecond; ; pause = min(pause*3/2, maxProbePause) {
		notReady := m.probe(ctx, s, access, time.Until(deadline))
		statuses, err := m.runtime.Services(ctx)
		switch status, _ := statusOf(statuses, s.Name); {
		case err != nil:
			return err
		case !status.Running:
			return sdk.Errorf(codeFailed, "service %q exited with code %d%s", s.Name, status.ExitCode, m.lastOutput(status))
		case notReady == nil:
			if !slices.Contains(record.Services, s.Name) {
				record.Services = append(slices.Clip(record.Services), s.Name)
			}
			if err := service.Prepare(ctx, m.runtime, s, *record); err != nil {
				return sdk.Errorf(codeFailed, "in service %q, %w", s.Name, err)
			}
			return nil
		case patience.Err() != nil:
			return sdk.Errorf(codeFailed, "service %q was not ready after %s (%v); ready { timeout } gives it longer%s", s.Name, s.Ready.Timeout, notReady, m.lastOutput(status))
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *serviceManager) probe(ctx context.Context, s model.Service, access model.Access, left time.Duration) error {
	attempt, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := service.Probe(attempt, m.runtime, s, access); err != nil || s.Ready.Command.IsZero() {
		return err
	}
	return m.box.outOfTurn().runShown(ctx, "its ready command", Command{Command: s.Ready.Command, Env: s.Env, Timeout: max(left, probeTimeout)}, nil)
}

// lastOutput is the end of a service's output, for an error message.
func (m *serviceManager) lastOutput(status sdk.ServiceStatus) string {
	secrets, known := m.secrets()
	if !known {
		return "\nIts output is not shown, since the secrets to mask in it are not known here."
	}
	output := newTranscript(secrets, func(string) {})
	fmt.Fprint(output.stream(), status.Output)
	return output.finish()
}

// showServices tells what each service last wrote, after a run has failed.
func (s *Sandbox) showServices(ctx context.Context) {
	if len(s.record.Services) == 0 {
		return
	}
	// If the sandbox itself has died, the run says so.
	_ = s.withServices(ctx, nil, nil, func(m *serviceManager) error {
		statuses, err := m.runtime.Services(ctx)
		for _, status := range statuses {
			state := "is running"
			if !status.Running {
				state = fmt.Sprintf("exited with code %d", status.ExitCode)
			}
			s.project.notice("%s: service %q %s.%s", s.record.Address, status.Name, state, m.lastOutput(status))
		}
		return err
	})
}

// runServices brings the task's sandbox's services in line with its spec.
func (t *task) runServices(ctx context.Context, want *desire, before []model.Service) error {
	if len(want.Spec.Services)+len(before) == 0 {
		return nil
	}
	box := t.sandbox(want.backend)
	box.record.Spec = want.Spec
	err := box.withServices(ctx, t.progress, secretValues(want.declared), func(m *serviceManager) error { return m.reconcile(ctx, before) })
	t.record.Services = box.record.Services
	return err
}
