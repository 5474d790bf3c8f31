package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/service"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

const (
	probeTimeout  = 5 * time.Second
	maxProbePause = 100 * time.Millisecond
	finishTimeout = 30 * time.Second

	initTimeout = 30 * time.Minute // for each script, as for a setup step
	maxLedger   = 1 << 20
)

// errCannotProbe is a readiness command that no waiting can help.
var errCannotProbe = errors.New("its ready command cannot be run")

// exitError is a command that ran and failed.
type exitError struct {
	Exit
	output string
}

func (e exitError) Error() string {
	if e.Notice != "" {
		return e.Notice
	}
	return fmt.Sprintf("exited with code %d", e.Code)
}

func (m *serviceManager) awaitReady(ctx context.Context, s model.Service) error {
	s, err := m.withPassword(ctx, s)
	if err == nil {
		err = m.awaitAnswer(ctx, s)
	}
	if err != nil {
		return err
	}
	if record := &m.box.Record; !slices.Contains(record.Services, s.Name) {
		record.Services = append(slices.Clip(record.Services), s.Name)
	}
	return m.prepareData(ctx, s)
}

// letFinish gives the services that have caches some time to finish starting after an interrupt.
func (m *serviceManager) letFinish(ctx context.Context, services []model.Service) {
	ctx, cancel := awake.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	for _, s := range services {
		if len(s.Caches) == 0 {
			continue
		}
		m.progress(fmt.Sprintf("letting service %q finish starting, so that its cache stays usable", s.Name))
		// The interrupt is the error to report.
		_ = m.box.withServices(ctx, func(fresh *serviceManager) error {
			fresh.declared, fresh.applying = m.declared, m.applying
			s, err := fresh.withPassword(ctx, s)
			if err != nil {
				return err
			}
			return fresh.awaitAnswer(ctx, s)
		})
	}
}

func (m *serviceManager) awaitAnswer(ctx context.Context, s model.Service) error {
	deadline := time.Now().Add(s.Ready.Timeout)
	waiting, cancel := awake.WithTimeout(context.WithoutCancel(ctx), s.Ready.Timeout)
	defer cancel()
	var answers bool // a preset is not asked again, since each question is a line in its log
	for pause := 5 * time.Millisecond; ; pause = min(pause*3/2, maxProbePause) {
		var notReady error
		if !answers {
			notReady = m.probe(ctx, s)
			answers = notReady == nil && s.Preset != ""
		}
		if notReady == nil {
			notReady = m.runReadyCommand(ctx, s, time.Until(deadline))
		}
		statuses, err := m.runtime.Services(ctx)
		switch status, _ := s.StatusIn(statuses); {
		case err != nil:
			return err
		case !status.Running:
			return sdk.Errorf(diag.CodeFailed, "service %q exited with code %d%s", s.Name, status.ExitCode, m.lastOutput(ctx, status.Output))
		case notReady == nil:
			return nil
		case errors.Is(notReady, errCannotProbe) || errors.Is(notReady, service.ErrOtherLogin):
			return sdk.Errorf(diag.CodeFailed, "in service %q, %v%s", s.Name, notReady, m.outputOf(ctx, notReady))
		case waiting.Err() != nil:
			return sdk.Errorf(diag.CodeFailed, "service %q was not ready after %s (%v); ready { timeout } gives it longer%s%s", s.Name, s.Ready.Timeout, notReady,
				m.lastOutput(ctx, status.Output), strings.Replace(m.outputOf(ctx, notReady), "Its last", "Its ready command's last", 1))
		}
		if err := sdk.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// prepareData enables the extensions of a preset that is ready, and runs its scripts.
func (m *serviceManager) prepareData(ctx context.Context, s model.Service) error {
	var ran bool
	err := service.Prepare(ctx, m.runtime, s, m.box.Record)
	if err == nil {
		ran, err = m.initialise(ctx, s)
	}
	switch {
	case err != nil:
		return sdk.Errorf(diag.CodeFailed, "in service %q, %w", s.Name, err)
	case ran && s.Preset == model.Postgres:
		// Its image restarts it too, so scripts count on that for ALTER SYSTEM and pg_hba.conf.
		recorded := m.box.Record.Spec.Services[m.box.ServiceIndex(s.Name)] // s may have a secret password
		return m.startInOrder(ctx, [][]model.Service{{recorded}}, s.Name)
	default:
		return nil
	}
}

// outputOf quotes the output of the command that an error is about, if any.
func (m *serviceManager) outputOf(ctx context.Context, err error) string {
	if failed, ok := errors.AsType[exitError](err); ok && failed.output != "" {
		return m.lastOutput(ctx, failed.output)
	}
	return ""
}

func (m *serviceManager) probe(ctx context.Context, s model.Service) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return service.Probe(ctx, m.runtime, s, s.Access(m.box.Record.Seeds()))
}

func (m *serviceManager) runReadyCommand(ctx context.Context, s model.Service, left time.Duration) error {
	const notExecutable, notFound = 126, 127
	command := Command{Command: s.Ready.Command, Env: s.Env}
	if !s.Ready.Exec.IsZero() {
		command = m.inService(s, s.Ready.Exec)
	}
	if command.IsZero() {
		return nil
	}
	command.Timeout = max(left, probeTimeout)
	err := m.runCommand(ctx, command, m.box.Record.Spec, nil, nil)
	failed, ran := errors.AsType[exitError](err)
	switch {
	case ran && (failed.Code == notFound || failed.Code == notExecutable) || sdk.CodeOf(err) == sdk.CodeUnsupported:
		return fmt.Errorf("%w: %w", errCannotProbe, err)
	case err != nil:
		return fmt.Errorf("its ready command: %w", err)
	default:
		return nil
	}
}

func (m *serviceManager) inService(s model.Service, command model.Command) Command {
	return Command{Command: command, Service: s.Name, Env: service.ClientEnv(s.Preset, s.Access(m.box.Record.Seeds()))}
}

// runCommand returns an exitError for a command that fails. With no stdout, that has both streams.
func (m *serviceManager) runCommand(ctx context.Context, command Command, spec model.Spec, stdin io.Reader, stdout io.Writer) error {
	var output bounded.Tail
	if stdout == nil {
		stdout = &output
	}
	exit, err := m.box.run(ctx, m.box.request(command, spec, Input{Stdin: stdin}, stdout, &output), command, spec.Policy)
	if err == nil && exit.Code != 0 {
		return exitError{exit, output.String()}
	}
	return err
}

// initialise runs the scripts that a preset's data has not had yet. It also notices cached data
// that was made for another login, which not every probe would.
func (m *serviceManager) initialise(ctx context.Context, s model.Service) (ran bool, _ error) {
	if s.Preset == "" || s.Preset == model.Redis || len(s.Init) == 0 && !s.CachesData() {
		return false, nil
	}
	ledger := service.Ledger{Preset: s.Preset}
	if contained, err := m.inContainer(ctx, s); err != nil {
		return false, err
	} else if contained {
		ledger.Folder = service.ImageData(s)
	}
	// The exec rules are for the user's commands, and these are the preset's own.
	spec := m.box.Record.Spec
	spec.Policy.Exec = model.ExecRules{Timeout: initTimeout}
	var text strings.Builder
	login := service.Login(s, s.Access(m.box.Record.Seeds()))
	if err := m.runCommand(ctx, m.inService(s, model.Command{Argv: ledger.Open(login)}), spec, nil, &bounded.Writer{To: &text, Left: maxLedger}); err != nil {
		return false, fmt.Errorf("reading which scripts have run: %w%s", err, m.outputOf(ctx, err))
	}
	lines := strings.Split(text.String(), "\n")
	if lines[0] != login {
		return false, service.ErrOtherLogin
	}
	for _, wanted := range s.Init {
		if slices.Contains(lines, wanted.Name) {
			continue
		}
		script, err := m.findScript(ctx, s, wanted.Name)
		if err != nil {
			return ran, err
		}
		m.progress(fmt.Sprintf("service %q: %s", s.Name, script.Name))
		if err := script.Read(func(text io.Reader) error {
			return m.runCommand(ctx, m.inService(s, model.Command{Argv: ledger.Run(script.Name)}), spec, text, nil)
		}); err != nil {
			return ran, fmt.Errorf("the init script %s failed: %w%s", script.Name, err, m.outputOf(ctx, err))
		}
		ran = true
	}
	return ran, nil
}

func (m *serviceManager) findScript(ctx context.Context, s model.Service, name string) (service.Script, error) {
	rest, err := m.unstored(ctx, s)
	if err != nil {
		return service.Script{}, err
	}
	scripts, err := service.Scripts(s.Preset, rest.Init)
	if i := slices.IndexFunc(scripts, func(script service.Script) bool { return script.Name == name }); i >= 0 {
		return scripts[i], nil
	}
	return service.Script{}, errors.Join(fmt.Errorf("the configuration no longer has the init script %s; run `sbx apply`", name), err)
}
