package e2b

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk"
)

// settled repeats a step, which begins by reading the sandbox's state, while E2B
// says that the state has changed or is changing. For a paused sandbox that is 404.
func settled[Result any](ctx context.Context, step func() (Result, error)) (Result, error) {
	for giveUp := time.Now().Add(30 * time.Second); ; {
		result, err := step()
		if status := control.StatusOf(err); status != http.StatusConflict && status != http.StatusNotFound || time.Now().After(giveUp) {
			return result, err
		}
		if err := sdk.Sleep(ctx, searchInterval); err != nil {
			return result, err
		}
	}
}

func (b *backend) Stop(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return settled(ctx, func() (sdk.Sandbox, error) {
		m, err := b.find(ctx, ref)
		if err != nil || m.Paused() {
			return m.report(), err
		}
		// A sandbox that does not answer must still be stoppable.
		flushing, cancel := context.WithTimeout(ctx, cleanupDeadline)
		defer cancel()
		_ = b.link(m).flush(flushing)
		if err := b.api.Pause(ctx, m.ID); err != nil {
			return sdk.Sandbox{}, err
		}
		m.State = control.StatePaused
		return m.report(), nil
	})
}

func (b *backend) Start(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return settled(ctx, func() (sdk.Sandbox, error) {
		m, err := b.find(ctx, ref)
		switch {
		case err != nil:
		case m.Paused():
			m, err = b.resume(ctx, m)
		case m.notes.Started.IsZero() || m.notes.Started.Equal(m.asStarted().notes.Started):
			return m.asStarted().report(), nil
		default: // an earlier Start was cut off, or somebody else resumed it
		}
		if err != nil {
			return sdk.Sandbox{}, err
		}
		return b.grantLifetime(ctx, m)
	})
}

func (b *backend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	plan, err := translate(req.Spec)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	return settled(ctx, func() (sdk.Sandbox, error) {
		m, err := b.wake(ctx, req.Ref)
		if err != nil {
			return sdk.Sandbox{}, err
		}
		if err := b.api.SetEgress(ctx, m.ID, plan.egress); err != nil {
			return sdk.Sandbox{}, fmt.Errorf("setting the network rules: %w", err)
		}
		m.notes.Lifetime, m.notes.Ports = req.Spec.Lifetime, req.Spec.Ports
		return b.grantLifetime(ctx, m)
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
	// If it runs for its readers, it is theirs no longer.
	reading := b.journal.reading(m.Metadata[keyID])
	unlock, err := reading.lock(ctx)
	if err != nil {
		return m, err
	}
	defer unlock()
	reading.end()
	// With the lifetime that it keeps if sbx is cut off here.
	return b.boot(ctx, m, min(m.allowance(), defaultLifetime))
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
	if err := b.link(m).refuseCheckpoint(ctx); err != nil {
		return m, err
	}
	// A pause from elsewhere, or by an older server, has kept the memory.
	return m, b.link(m).reset(ctx)
}

// asStarted notes the present run, by which expiry can later be told from a pause.
func (m machine) asStarted() machine {
	m.notes.Started = m.StartedAt.Truncate(time.Millisecond)
	return m
}

// grantLifetime sets E2B's timeout by the notes, and reports what came of it.
func (b *backend) grantLifetime(ctx context.Context, m machine) (sdk.Sandbox, error) {
	err := b.api.SetLifetime(ctx, m.ID, m.allowance())
	if err == nil {
		m.Sandbox, err = b.api.Get(ctx, m.ID) // E2B caps it without saying so
	}
	if err != nil {
		return sdk.Sandbox{}, fmt.Errorf("setting the sandbox's lifetime: %w", err)
	}
	return m.asStarted().report(), nil
}
