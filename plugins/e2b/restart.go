package e2b

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk"
)

// retryConflicts repeats a step while E2B says that the sandbox's state has changed or is
// changing: 409, or 404 for a paused one. The step must begin by reading the state.
func retryConflicts[Result any](ctx context.Context, step func() (Result, error)) (Result, error) {
	for deadline := time.Now().Add(30 * time.Second); ; {
		result, err := step()
		if status := control.StatusOf(err); status != http.StatusConflict && status != http.StatusNotFound || time.Now().After(deadline) {
			return result, err
		}
		if err := sdk.Sleep(ctx, searchInterval); err != nil {
			return result, err
		}
	}
}

func (b *backend) Stop(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return retryConflicts(ctx, func() (sdk.Sandbox, error) {
		m, unlock, err := b.lockNetwork(ctx, ref, b.find)
		if err != nil {
			return sdk.Sandbox{}, err
		}
		defer unlock()
		if m.Paused() {
			return m.report(), nil
		}
		// Sync the disk, and remove the secrets so that the image lacks them. A sandbox that does not
		// answer must still be stoppable.
		flushing, cancel := context.WithTimeout(ctx, cleanupTimeout)
		defer cancel()
		_ = b.client(m).run(flushing, subcommand{name: "flush", asRoot: true})
		err = b.withoutValues(ctx, m, func() (bool, error) {
			err := b.api.Pause(ctx, m.ID)
			return err != nil, err
		})
		if err != nil {
			return sdk.Sandbox{}, err
		}
		m.State, m.notes.Stopped = control.StatePaused, true
		return m.report(), nil
	})
}

func (b *backend) Start(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return retryConflicts(ctx, func() (sdk.Sandbox, error) {
		m, err := b.find(ctx, ref)
		switch {
		case err != nil:
		case m.Paused():
			m, err = b.resume(ctx, m)
		case m.notes.Started.IsZero() || m.notes.Started.Equal(m.asStarted().notes.Started):
			return m.asStarted().report(), nil
		default: // an earlier Start was interrupted, or somebody else resumed it
		}
		if err != nil {
			return sdk.Sandbox{}, err
		}
		return b.applyLifetime(ctx, m)
	})
}

func (b *backend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	plan, err := translate(req.Spec)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	return retryConflicts(ctx, func() (sdk.Sandbox, error) {
		m, unlock, err := b.lockNetwork(ctx, req.Ref, b.wake)
		if err != nil {
			return sdk.Sandbox{}, err
		}
		defer unlock()
		if err := b.api.SetNetwork(ctx, m.ID, control.Network{Egress: plan.egress, Rules: m.rulesUnder(req.Spec.Policy.Network)}); err != nil {
			return sdk.Sandbox{}, fmt.Errorf("setting the network rules: %w", err)
		}
		m.notes.Lifetime, m.notes.Ports, m.notes.Credentials = req.Spec.Lifetime, req.Spec.Ports, plan.credentialSettings
		return b.applyLifetime(ctx, m)
	})
}

// wake finds a sandbox, and resumes it if need be.
func (b *backend) wake(ctx context.Context, ref sdk.Ref) (machine, error) {
	m, err := b.find(ctx, ref)
	if err != nil || !m.Paused() {
		return m, err
	}
	return b.resume(ctx, m)
}

func (b *backend) resume(ctx context.Context, m machine) (machine, error) {
	if why := m.expiry(); why != "" {
		return m, sdk.Errorf(sdk.CodeExpired, "the sandbox has expired: %s", why)
	}
	// End any read session, so that its last reader does not pause the sandbox again.
	session := b.journal.readSession(m.Metadata[keyID])
	unlock, err := session.lock(ctx)
	if err != nil {
		return m, err
	}
	defer unlock()
	session.end()
	// This lifetime applies if sbx is interrupted before it sets the final one.
	return b.boot(ctx, m, min(m.remaining(), defaultLifetime))
}

// boot leaves a paused sandbox running, with none of its earlier processes.
func (b *backend) boot(ctx context.Context, m machine, lifetime time.Duration) (machine, error) {
	_, err := b.api.Connect(ctx, m.ID, lifetime)
	if err == nil {
		m.Sandbox, err = b.api.Get(ctx, m.ID)
	}
	if err != nil {
		return m, fmt.Errorf("resuming the sandbox: %w", err)
	}
	l := b.client(m)
	if err := l.refuseCheckpoint(ctx); err != nil {
		return m, err
	}
	// A pause from elsewhere, or by an older server, has kept the memory, so remove the secrets and
	// kill every process that a command started.
	return m, l.run(ctx, subcommand{name: "reset", args: []string{l.anyMark()}, asRoot: true})
}

// asStarted records the current run's start and timeout, which later distinguish expiry from a pause.
func (m machine) asStarted() machine {
	m.notes.Started, m.notes.Timeout, m.notes.Stopped = m.StartedAt.Truncate(time.Millisecond), m.EndAt, false
	return m
}

// applyLifetime sets E2B's timeout from the notes, and reports the resulting sandbox.
func (b *backend) applyLifetime(ctx context.Context, m machine) (sdk.Sandbox, error) {
	err := b.api.SetLifetime(ctx, m.ID, m.remaining())
	if err == nil {
		m.Sandbox, err = b.api.Get(ctx, m.ID) // E2B caps it without saying so
	}
	if err != nil {
		return sdk.Sandbox{}, fmt.Errorf("setting the sandbox's lifetime: %w", err)
	}
	return m.asStarted().report(), nil
}
