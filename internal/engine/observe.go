package engine

import (
	"cmp"
	"context"
	"fmt"
	"strings"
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

// A Route finds the backend that holds a record's sandbox.
type Route func(context.Context, model.Record) (*Backend, error)

// Observe asks the backends about records, and changes nothing. A sandbox that
// cannot be asked about is unreachable, never gone.
func (e *Engine) Observe(ctx context.Context, records []model.Record, route Route) ([]model.Observed, error) {
	store, err := e.Store(ctx)
	if err != nil {
		return nil, err
	}
	var listings memo.Map[*Backend, map[string]sdk.Sandbox]
	inspect := func(b *Backend, record model.Record) (sdk.Sandbox, error) {
		if len(records) >= listFrom {
			listing, err := listings.Get(b, func() (map[string]sdk.Sandbox, error) { return b.listByID(ctx, store.Owner()) })
			// A listing can miss a sandbox, so only an inspection proves absence. A listing
			// also lacks the record's notes, which may tell a stop from an expiry.
			if sandbox, ok := listing[record.ID]; ok && (sandbox.Status == sdk.StatusRunning || record.Notes == "") || err != nil {
				return sandbox, err
			}
		}
		return b.Inspect(ctx, record.Ref(store.Owner()))
	}
	observe := func(record model.Record) model.Observed {
		b, err := route(ctx, record)
		if err != nil {
			// Its own code would mislead: a missing plugin is "not found" too.
			return Interpret(record, sdk.Sandbox{}, sdk.Errorf(sdk.CodeUnavailable, "%w", err))
		}
		if host, err := b.Host(ctx); err == nil && host.ScopeIsCredential && b.CheckScope(ctx, record) == nil {
			record.Scope = host.Scope // it may have been made with another key
		}
		sandbox, err := inspect(b, record)
		if err == nil && len(records) >= listFrom && len(record.LostPorts(sandbox.Ports)) > 0 { // a listing may leave ports out
			sandbox, err = b.Inspect(ctx, record.Ref(store.Owner()))
		}
		o := Interpret(record, sandbox, err)
		if lost := record.LostPorts(sandbox.Ports); len(lost) > 0 && record.Phase == model.PhaseReady && (o.Status == model.StatusRunning || o.Status == model.StatusStopped) {
			if o.Ports, o.LacksPorts = sandbox.Ports, true; o.Status == model.StatusRunning {
				o.Impaired = cmp.Or(o.Impaired, fmt.Sprintf("port %q is not open on this machine", lost[0]))
			}
		}
		if o.Status == model.StatusRunning && o.Impaired == "" && len(record.WantedServices()) > 0 {
			o.Impaired = b.missingServices(ctx, record.Ref(store.Owner()), record.WantedServices())
		}
		return o
	}

	observed := make([]model.Observed, len(records))
	InParallel(len(records), func(i int) { observed[i] = observe(records[i]) })
	return observed, ctx.Err()
}

// InParallel calls do for each number below n, [DefaultParallelism] at a time.
func InParallel(n int, do func(i int)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(DefaultParallelism, n) {
		workers.Go(func() {
			for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
				do(i)
			}
		})
	}
	workers.Wait()
}

// missingServices says which of a running sandbox's services are down, or is "".
func (b *Backend) missingServices(ctx context.Context, ref sdk.Ref, wanted []model.Service) string {
	var down []string
	err := b.WithRuntime(ctx, ref, func(runtime Runtime) error {
		statuses, err := runtime.Services(ctx)
		for _, s := range wanted {
			if status, found := s.StatusIn(statuses); !found {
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

// Interpret joins a record and a backend's answer into one status.
func Interpret(record model.Record, sandbox sdk.Sandbox, err error) model.Observed {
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
	case record.Phase == model.PhaseFailed:
		if o.Status = model.StatusFailed; sandbox.Status == sdk.StatusStopped {
			o.Detail = "it has stopped, and `sbx start` resumes it for inspection"
		}
	case sandbox.Status == sdk.StatusRunning:
		o.Status = model.StatusRunning
	case sandbox.Status == sdk.StatusStopped:
		o.Status = model.StatusStopped
	default:
		o.Status = model.StatusFailed
	}
	return o
}

// Unreachable returns one error for each outage, however many sandboxes it affects.
func Unreachable(observed []model.Observed) error {
	var problems diag.List
	affected := map[string][]string{}
	for _, o := range observed {
		if o.Status != model.StatusUnreachable {
			continue
		}
		if affected[o.Detail] == nil {
			problems = append(problems, diag.Diagnostic{Severity: diag.Error, Code: sdk.CodeUnavailable, Detail: o.Detail, Address: o.Address.String()})
		}
		affected[o.Detail] = append(affected[o.Detail], o.Address.String())
	}
	for i := range problems {
		problems[i].Summary = "Cannot reach " + diag.SomeOf(affected[problems[i].Detail])
		problems[i].Detail = diag.Sentence(problems[i].Detail)
	}
	return problems.Err()
}
