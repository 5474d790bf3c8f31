package engine

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Sandbox is a recorded sandbox, ready for commands and file calls. Opening it
// takes no lock and asks the backend nothing: a call that fails finds out why.
type Sandbox struct {
	project *Project
	record  model.Record
	backend *backend
	ref     sdk.Ref

	// patience, if set, ends a wait for a turn although the command's own context goes on.
	patience context.Context
}

// Open finds the one sandbox that a name means.
func (p *Project) Open(ctx context.Context, name string) (*Sandbox, error) {
	return p.openOne(ctx, name, usable)
}

// OpenToRead is Open for [Sandbox.Read], which an unfinished update does not rule out.
func (p *Project) OpenToRead(ctx context.Context, name string) (*Sandbox, error) {
	return p.openOne(ctx, name, readable)
}

func (p *Project) openOne(ctx context.Context, name string, pick func([]model.Record) (model.Record, error)) (*Sandbox, error) {
	records, err := p.find(ctx, name)
	if err != nil {
		return nil, err
	}
	if records[0].Address != records[len(records)-1].Address {
		return nil, whichSandbox(name, len(records), records[0].Address)
	}
	record, err := pick(records)
	if err != nil {
		return nil, err
	}
	return p.open(ctx, record)
}

// readable picks, from the records of one address, the newest that was finished.
func readable(records []model.Record) (model.Record, error) {
	whole := slices.DeleteFunc(slices.Clone(records), func(record model.Record) bool { return !record.Phase.Provisioned() })
	if len(whole) == 0 {
		return model.Record{}, diag.Errorf(sdk.CodeDied, records[0].Address.String()+" is not ready",
			"sbx is %s it, or was cut off doing so. If no other sbx is at work, `sbx apply` replaces it.", records[0].Phase)
	}
	return slices.MaxFunc(whole, func(a, b model.Record) int { return a.CreatedAt.Compare(b.CreatedAt) }), nil
}

// usable is readable, if commands may enter that one.
func usable(records []model.Record) (model.Record, error) {
	record, err := readable(records)
	if err == nil && record.Unsettled {
		return model.Record{}, diag.Errorf(sdk.CodeUnavailable, record.Address.String()+" is between two policies",
			"sbx is updating it, or was cut off doing so. If no other sbx is at work, `sbx apply` finishes the update.")
	}
	return record, err
}

func whichSandbox(name string, members int, first model.Address) error {
	return diag.Errorf(sdk.CodeInvalid, "Which sandbox?", "%s has %d members. Name one, such as %s.%s.", name, members, first.Block, first.KeyText())
}

func (p *Project) open(ctx context.Context, record model.Record) (*Sandbox, error) {
	return p.openBy(ctx, p.recordedBackend, record)
}

func (p *Project) openBy(ctx context.Context, reach route, record model.Record) (*Sandbox, error) {
	store, err := p.engine.store(ctx)
	if err != nil {
		return nil, err
	}
	b, err := reach(ctx, record)
	if err != nil {
		return nil, err
	}
	return &Sandbox{project: p, record: record, backend: b, ref: refOf(store.Owner(), record)}, nil
}

// Record is what state says about the sandbox.
func (s *Sandbox) Record() model.Record { return s.record }

// Files lends out the sandbox's Runtime, and explains if the sandbox has died.
func (s *Sandbox) Files(ctx context.Context, use func(sdk.Runtime) error) error {
	return s.explain(ctx, s.backend.withRuntime(ctx, s.ref, use))
}

func (s *Sandbox) explain(ctx context.Context, err error) error {
	if ended(err) {
		return s.explainDeath(ctx, err)
	}
	return err
}

// ended reports whether a call failed because its sandbox is not running.
func ended(err error) bool {
	code := sdk.CodeOf(err)
	return code == sdk.CodeDied || code == sdk.CodeExpired
}

// Wait returns once the sandbox has ended.
func (s *Sandbox) Wait(ctx context.Context) (model.Observed, error) {
	if err := s.backend.inScope(ctx, s.record); err != nil {
		return model.Observed{}, failure("wait for", s.record.Address, err)
	}
	sandbox, err := s.backend.Wait(ctx, s.ref)
	now := interpret(s.record, sandbox, err)
	return now, cmp.Or(ctx.Err(), unreachable([]model.Observed{now}))
}

const deathGrace = 3 * time.Second

// explainDeath asks the backend what became of a sandbox that did not answer.
func (s *Sandbox) explainDeath(ctx context.Context, silence error) error {
	// A backend hears of a sandbox's end a moment after its connections do.
	settling, cancel := context.WithTimeout(pluginhost.WithoutRetries(ctx), deathGrace)
	defer cancel()
	_, _ = s.backend.Wait(settling, s.ref) // the look that follows tells
	observed, err := s.project.engine.observe(ctx, []model.Record{s.record}, s.project.asRecorded)
	if err != nil {
		return silence
	}
	o := observed[0]
	it := func(code sdk.Code, state, detail string) error {
		return problemWith(o.Address, code, o.Address.String()+" "+state, "%s", strings.TrimSpace(detail))
	}
	switch o.Status {
	case model.StatusUnreachable:
		return unreachable(observed)
	case model.StatusGone:
		return it(sdk.CodeNotFound, "is gone", "It was removed from its backend. `sbx apply` creates it again.")
	case model.StatusExpired:
		if o.Leased() {
			return it(sdk.CodeExpired, "has ended", "A run's private sandbox ends at its ttl, or once its plugin is gone. On a remote backend it waits for a machine that is asleep or offline for its keep_alive, or else for an hour.")
		}
		return it(sdk.CodeExpired, "has expired", "Its ttl or keep_alive has run out. `sbx apply` or --ensure creates a new one, and first saves any work that its backend still has.")
	case model.StatusStopped:
		return it(sdk.CodeDied, "has stopped", sentence(o.Detail)+" Its files are kept: `sbx start` or `sbx apply` starts it again.")
	case model.StatusFailed:
		return it(sdk.CodeDied, "has failed", sentence(o.Detail)+" `sbx apply` replaces it.")
	default:
		return it(sdk.CodeDied, "did not answer", sentence(silence.Error())+" It may have been stopped or restarted just now; `sbx ls` shows how it is.")
	}
}

// save records what has changed in a sandbox that is otherwise as it was applied.
func (s *Sandbox) save(ctx context.Context) error {
	store, err := s.project.engine.store(ctx)
	if err != nil {
		return err
	}
	return store.Put(ctx, s.record, nil)
}
