// Package sandbox works on one recorded sandbox: it runs commands, jobs and
// services there, reaches its files and ports, and starts, updates and removes it.
package sandbox

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Sandbox is a record with the backend that holds it. Opening one takes no lock
// and asks the backend nothing: a call that fails finds out why.
//
// Only the holder of the instance's lock may change Record, and must then call Save.
// A Sandbox is not safe for concurrent commands, since one that queues reads Record again.
type Sandbox struct {
	Project *project.Project
	Backend *engine.Backend
	Record  model.Record

	store *state.Store
	owner string
}

// New joins a record with a backend that the caller has already found.
func New(p *project.Project, store *state.Store, b *engine.Backend, record model.Record) *Sandbox {
	return &Sandbox{Project: p, Backend: b, Record: record, store: store, owner: store.Owner()}
}

// Unrecorded is a sandbox that a backend has and state does not. It may be another owner's.
func Unrecorded(p *project.Project, store *state.Store, b *engine.Backend, ref sdk.Ref) *Sandbox {
	s := New(p, store, b, model.Record{ID: ref.ID, BackendID: ref.BackendID, Notes: ref.Notes, Phase: model.PhaseReady})
	s.owner = ref.Owner
	return s
}

// FromRecord opens a record's sandbox, with the backend settings that it was made with.
func FromRecord(ctx context.Context, p *project.Project, record model.Record) (*Sandbox, error) {
	return Reach(ctx, p, p.RecordedBackend, record)
}

// Reach opens a record's sandbox on the backend that a route finds.
func Reach(ctx context.Context, p *project.Project, route engine.Route, record model.Record) (*Sandbox, error) {
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return nil, err
	}
	b, err := route(ctx, record)
	if err != nil {
		return nil, err
	}
	return New(p, store, b, record), nil
}

// Open finds the one sandbox that a name means, if it is ready for commands.
func Open(ctx context.Context, p *project.Project, name string) (*Sandbox, error) {
	s, err := openUsable(ctx, p, name)
	if err == nil {
		err = s.CheckReady()
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

func openUsable(ctx context.Context, p *project.Project, name string) (*Sandbox, error) {
	record, err := findUsable(ctx, p, name)
	if err != nil {
		return nil, err
	}
	if record.Unsettled {
		return nil, diag.Errorf(sdk.CodeUnavailable, record.Address.String()+" has an unfinished update",
			"sbx is updating it, or was interrupted doing so, and its policy may be the old or the new one. If no other sbx is running, `sbx apply` finishes the update.")
	}
	return FromRecord(ctx, p, record)
}

// OpenToRead is Open for [Sandbox.Read], which works during an update and after a failed creation too.
func OpenToRead(ctx context.Context, p *project.Project, name string) (*Sandbox, error) {
	record, err := findUsable(ctx, p, name)
	if err != nil {
		return nil, err
	}
	return FromRecord(ctx, p, record)
}

// findUsable returns the newest usable record at the one address that a name means.
func findUsable(ctx context.Context, p *project.Project, name string) (model.Record, error) {
	records, err := p.Find(ctx, name)
	if err != nil {
		return model.Record{}, err
	}
	first := records[0]
	if first.Address != records[len(records)-1].Address {
		return model.Record{}, project.Ambiguous(name, len(records), first.Address)
	}
	if records = slices.DeleteFunc(records, func(record model.Record) bool { return !record.Phase.Usable() }); len(records) == 0 {
		return model.Record{}, diag.Errorf(sdk.CodeDied, first.Address.String()+" is not ready",
			"sbx is %s it, or was interrupted doing so. If no other sbx is running, `sbx apply` replaces it.", first.Phase)
	}
	return slices.MaxFunc(records, func(a, b model.Record) int { return a.CreatedAt.Compare(b.CreatedAt) }), nil
}

// Ref is how the backend knows the sandbox.
func (s *Sandbox) Ref() sdk.Ref { return s.Record.Ref(s.owner) }

// WithRuntime connects to the sandbox for the length of a call, and returns the
// backend's errors as they are.
func (s *Sandbox) WithRuntime(ctx context.Context, use func(engine.Runtime) error) error {
	return s.Backend.WithRuntime(ctx, s.Ref(), use)
}

// Use is WithRuntime, but if the sandbox has ended, the error says how and what to do.
func (s *Sandbox) Use(ctx context.Context, use func(engine.Runtime) error) error {
	return s.explain(ctx, s.WithRuntime(ctx, use))
}
