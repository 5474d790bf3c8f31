package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/service"
	"github.com/sbx-provisioner/sbx/sdk"
)

// serviceManager brings one sandbox's services in line with its record, which it
// keeps up to date for the caller to save.
type serviceManager struct {
	box      *Sandbox
	runtime  engine.Runtime
	progress func(string)
	declared *config.Sandbox // if nil, it is read from the configuration when needed
	applying bool            // declared is what the record was just made from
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

// InterruptServices stops services that stay wanted, so that they start anew even if they are the same.
func (s *Sandbox) InterruptServices(ctx context.Context, names []string) error {
	if len(names) == 0 {
		return nil
	}
	wanted := s.Record.Services
	err := s.withServices(ctx, func(m *serviceManager) error { return m.stopAll(ctx, names) })
	s.Record.Services = wanted
	return err
}

// ReconcileServices takes the sandbox from the services that it had before to those
// of its record, which was made from declared.
func (s *Sandbox) ReconcileServices(ctx context.Context, before []model.Service, declared config.Sandbox, progress func(string)) error {
	if len(s.Record.Spec.Services)+len(before) == 0 {
		return nil
	}
	return s.Use(ctx, func(runtime engine.Runtime) error {
		return (&serviceManager{box: s, runtime: runtime, progress: progress, declared: &declared, applying: true}).reconcile(ctx, before)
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

func (m *serviceManager) stopAll(ctx context.Context, names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, m.stop(ctx, name, false))
	}
	return err
}

// start returns once services are ready, and those that they depend on. The one
// that restart names starts anew even if it runs as it should.
func (m *serviceManager) start(ctx context.Context, services []model.Service, restart ...string) error {
	return m.startInOrder(ctx, service.Order(m.box.Record.Spec.Services, services), restart...)
}

func (m *serviceManager) startInOrder(ctx context.Context, batches [][]model.Service, restart ...string) error {
	statuses, err := m.runtime.Services(ctx)
	if err != nil {
		return err
	}
	// All is read before anything stops, so that a missing secret leaves the old one running.
	launches := map[string]*launch{}
	var running []string
	for _, s := range slices.Concat(batches...) {
		status, _ := s.StatusIn(statuses)
		current, err := m.box.store.IsCurrent(m.box.Record, s, status.Revision)
		if err == nil && (!status.Running || !current || slices.Contains(restart, s.Name)) {
			if launches[s.Name], err = m.prepare(ctx, s); status.Running {
				running = append(running, s.Name)
			}
		}
		if err != nil {
			return err
		}
	}
	// All are stopped first, since two may be swapping ports.
	err = m.stopAll(ctx, running)
	for _, batch := range batches {
		if err == nil {
			err = m.startTogether(ctx, batch, launches)
		}
	}
	return err
}

// startTogether launches those of the services that need it, and waits for them all.
func (m *serviceManager) startTogether(ctx context.Context, batch []model.Service, launches map[string]*launch) (err error) {
	var launched []model.Service
	for i, s := range batch {
		if l := launches[s.Name]; l != nil {
			launched = append(launched, s) // an interrupted call may have started it too
			if err = m.launch(ctx, l); err != nil {
				batch = batch[:i]
				break
			}
		}
	}
	for _, s := range batch {
		// A failure may remove the sandbox, and a server that is killed while it makes its first
		// data would leave a cache that it can never open.
		if err == nil || len(s.Caches) > 0 {
			err = cmp.Or(err, m.awaitReady(ctx, s))
		}
	}
	if err != nil && ctx.Err() != nil && !m.box.Record.Private { // whose caches go with it
		m.letFinish(ctx, launched)
	}
	return err
}

// lastOutput is the end of a service's output, or of a command's there, for an error message.
func (m *serviceManager) lastOutput(ctx context.Context, text string) string {
	var given []string
	if m.declared != nil && m.applying {
		given = SecretValues(*m.declared)
	}
	secrets, known := m.box.secretsToMask(ctx, given)
	if !known {
		return "\nIts output is not shown, since the secrets to mask in it are not known here."
	}
	output := newTranscript(secrets, func(string) {})
	fmt.Fprint(output.stream(), text)
	return output.finish()
}
