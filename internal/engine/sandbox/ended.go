package sandbox

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Wait returns once the sandbox has ended.
func (s *Sandbox) Wait(ctx context.Context) (model.Observed, error) {
	if err := s.Backend.CheckScope(ctx, s.Record); err != nil {
		return model.Observed{}, diag.Failed("wait for", s.Record.Address, err)
	}
	answer, err := s.Backend.Wait(ctx, s.Ref())
	now := engine.Interpret(s.Record, answer, err)
	return now, cmp.Or(ctx.Err(), engine.Unreachable([]model.Observed{now}))
}

// Ended reports whether a call on a sandbox itself failed because that is stopped, expired or gone.
func Ended(err error) bool { return notRunning(err) || sdk.CodeOf(err) == sdk.CodeNotFound }

// notRunning is Ended for a runtime's call, where "not found" is about a file or a job.
func notRunning(err error) bool {
	code := sdk.CodeOf(err)
	return code == sdk.CodeDied || code == sdk.CodeExpired
}

func (s *Sandbox) explain(ctx context.Context, err error) error {
	if _, explained := errors.AsType[diag.List](err); !explained && notRunning(err) {
		return s.ExplainEnd(ctx, err)
	}
	return err
}

// endDelay is how long after its connections break a backend may learn of a sandbox's end.
const endDelay = 3 * time.Second

// ExplainEnd asks the backend what became of a sandbox whose call failed with callErr.
func (s *Sandbox) ExplainEnd(ctx context.Context, callErr error) error {
	waiting, cancel := context.WithTimeout(pluginhost.WithoutRetries(ctx), endDelay)
	defer cancel()
	_, _ = s.Backend.Wait(waiting, s.Ref()) // the inspection that follows gives the status
	observed, err := s.Project.Engine.Observe(ctx, []model.Record{s.Record}, s.Project.Route)
	if err != nil {
		return callErr
	}
	o := observed[0]
	it := func(code sdk.Code, status, detail string) error {
		return diag.About(o.Address, code, o.Address.String()+" "+status, "%s", strings.TrimSpace(detail))
	}
	switch o.Status {
	case model.StatusUnreachable:
		return engine.Unreachable(observed)
	case model.StatusGone:
		return diag.NotFound(diag.MissingSandbox, it(sdk.CodeNotFound, "is gone", "It was removed from its backend. `sbx apply` creates it again."))
	case model.StatusExpired:
		if o.Leased() {
			return it(sdk.CodeExpired, "has ended", "A run's private sandbox ends at its ttl, or once its plugin is gone. On a remote backend it waits for a machine that is asleep or offline for its keep_alive, or else for an hour.")
		}
		return it(sdk.CodeExpired, "has expired", "Its ttl or keep_alive has run out. `sbx apply` or --ensure creates a new one, and first saves any work that its backend still has.")
	case model.StatusStopped:
		return it(sdk.CodeDied, "has stopped", diag.Sentence(o.Detail)+" Its files are kept: `sbx start` or `sbx apply` starts it again.")
	case model.StatusFailed:
		return it(sdk.CodeDied, "has failed", diag.Sentence(o.Detail)+" `sbx apply` replaces it.")
	default:
		return it(sdk.CodeDied, "did not answer", diag.Sentence(callErr.Error())+" It may have been stopped or restarted just now; `sbx ls` shows its status.")
	}
}
