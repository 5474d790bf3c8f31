package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// listFrom is how many records make one listing cheaper than an inspection each.
const listFrom = 4

// observe asks the backends about records, and changes nothing. A sandbox that
// cannot be asked about is unreachable, never gone.
func (e *Engine) observe(ctx context.Context, records []model.Record, reach route) ([]model.Observed, error) {
	store, err := e.store(ctx)
	if err != nil {
		return nil, err
	}
	var listings memo.Map[*backend, map[string]sdk.Sandbox]
	look := func(record *model.Record) (sdk.Sandbox, error) {
		b, err := reach(ctx, *record)
		if err != nil {
			// Not this error's own kind: a missing plugin is "not found" too.
			return sdk.Sandbox{}, sdk.Errorf(sdk.CodeUnavailable, "%w", err)
		}
		if host, err := b.host(ctx); err == nil && host.ScopeIsCredential && b.inScope(ctx, *record) == nil {
			record.Scope = host.Scope // it may have been made under another key
		}
		if len(records) >= listFrom {
			listing, err := listings.Get(b, func() (map[string]sdk.Sandbox, error) { return b.listByID(ctx, store.Owner()) })
			// A listing can miss a sandbox, so only an inspection proves absence. Nor
			// does it have the notes that may tell a stop from an expiry.
			if sandbox, ok := listing[record.ID]; ok && (sandbox.Status == sdk.StatusRunning || record.Notes == "") || err != nil {
				return sandbox, err
			}
		}
		return b.Inspect(ctx, refOf(store.Owner(), *record))
	}

	observed := make([]model.Observed, len(records))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(DefaultParallelism, len(records)) {
		workers.Go(func() {
			for i := int(next.Add(1) - 1); i < len(records); i = int(next.Add(1) - 1) {
				record := records[i]
				sandbox, err := look(&record)
				o := interpret(record, sandbox, err)
				if o.Status == model.StatusRunning && o.Impaired == "" && len(wanted(record)) > 0 {
					b, _ := reach(ctx, record) // look has just done so
					o.Impaired = missingServices(ctx, b, refOf(store.Owner(), record), record)
				}
				observed[i] = o
			}
		})
	}
	workers.Wait()
	return observed, ctx.Err()
}

func (b *backend) listByID(ctx context.Context, owner string) (map[string]sdk.Sandbox, error) {
	sandboxes, err := b.List(ctx, sdk.ListRequest{Owner: owner})
	if err != nil {
		return nil, sdk.Errorf(sdk.CodeUnavailable, "listing sandboxes: %w", err)
	}
	byID := make(map[string]sdk.Sandbox, len(sandboxes))
	for _, sandbox := range sandboxes {
		byID[sandbox.ID] = sandbox
	}
	return byID, nil
}

// interpret joins a record and a backend's answer into one status.
func interpret(record model.Record, sandbox sdk.Sandbox, err error) model.Observed {
	o := model.Observed{Record: record, Cause: sandbox.Cause, Detail: sandbox.Detail, Impaired: sandbox.Impaired}
	if sandbox.BackendID != "" {
		o.BackendID = sandbox.BackendID
	}
	gone := sdk.CodeOf(err) == sdk.CodeNotFound
	if err == nil {
		o.ExpiresAt = sandbox.ExpiresAt
	}
	if len(sandbox.Ports) > 0 {
		o.Ports = sandbox.Ports
	}
	ttl := record.Spec.Lifecycle.TTL
	outlived := ttl > 0 && time.Since(record.CreatedAt) >= ttl
	if o.ExpiresAt.IsZero() && ttl > 0 {
		o.ExpiresAt = record.CreatedAt.Add(ttl)
	}
	switch {
	case err != nil && !gone:
		o.Status, o.Detail = model.StatusUnreachable, err.Error()
	case record.Phase == model.PhaseCreating:
		o.Status = model.StatusCreating
	case sandbox.Status != sdk.StatusRunning && (outlived || sandbox.Cause == sdk.CauseExpired),
		// Some backends remove a sandbox as it expires.
		gone && !o.ExpiresAt.IsZero() && time.Now().After(o.ExpiresAt):
		o.Status, o.Cause = model.StatusExpired, sdk.CauseExpired
	case gone:
		o.Status = model.StatusGone
	case record.Phase == model.PhaseDestroying:
		o.Status, o.Detail = model.StatusFailed, "a destroy did not finish"
	case sandbox.Status == sdk.StatusRunning:
		o.Status = model.StatusRunning
	case sandbox.Status == sdk.StatusStopped:
		o.Status = model.StatusStopped
	default:
		o.Status = model.StatusFailed
	}
	return o
}

// intact reports whether a sandbox is there with its files, running or not.
func intact(o *model.Observed) bool {
	return o.Status == model.StatusRunning || o.Status == model.StatusStopped
}

// unreachable has one error for each outage, however many sandboxes it hides.
func unreachable(observed []model.Observed) error {
	var problems diag.List
	hidden := map[string][]string{}
	for _, o := range observed {
		if o.Status != model.StatusUnreachable {
			continue
		}
		if hidden[o.Detail] == nil {
			problems = append(problems, diag.Diagnostic{Severity: diag.Error, Code: sdk.CodeUnavailable, Detail: o.Detail, Address: o.Address.String()})
		}
		hidden[o.Detail] = append(hidden[o.Detail], o.Address.String())
	}
	for i := range problems {
		problems[i].Summary = "Cannot reach " + someOf(hidden[problems[i].Detail])
		problems[i].Detail = sentence(problems[i].Detail)
	}
	return problems.Err()
}
