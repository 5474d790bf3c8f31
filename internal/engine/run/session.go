package run

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Session provides sandboxes to a long-running client, as a run does to one command.
// Each is made when it is first used, and all follow their lifecycles at Close.
// It is safe for concurrent use.
type Session struct {
	Offers []Offer // in address order

	common *common

	// provisioning is the context for making sandboxes, which goes on if the call that
	// asked for one is cancelled. Close cancels it first, and ends the leases last.
	provisioning                context.Context
	stopProvisioning, endLeases context.CancelFunc

	changing sync.Mutex // held by whatever plans or writes records; guards runs and common
	runs     []*run

	mu       sync.Mutex
	attempts map[model.Address]*attempt
}

// Offer is a declared sandbox, as far as is known before it exists.
type Offer struct {
	Address     model.Address
	Description string
	Spec        model.Spec
	Secrets     []string // their names

	// Environment is empty if the backend did not answer.
	Environment sdk.Environment
}

// attempt is one try at making a sandbox. Its other fields are set once done is closed.
type attempt struct {
	done    chan struct{}
	project *project.Project
	err     error
}

// NewSession offers the sandboxes that the names mean, or with no name all. It
// reads the configuration now, so that later edits change nothing for the client.
func NewSession(ctx context.Context, p *project.Project, names []string) (*Session, error) {
	named, err := project.Select(names...)
	if err != nil {
		return nil, err
	}
	s := &Session{attempts: map[model.Address]*attempt{}}
	cfg, err := p.Config(ctx)
	if err != nil {
		return nil, err
	}
	for _, block := range cfg.Blocks() {
		members, problems := cfg.Expand(ctx, block)
		if problems.HasErrors() {
			return nil, problems
		}
		for _, member := range members {
			if len(names) == 0 || named.Matches(member.Address) {
				s.Offers = append(s.Offers, offer(ctx, p.Engine, member))
			}
		}
	}
	if err := named.Unmatched().Err(); err != nil {
		return nil, err
	}
	if len(s.Offers) == 0 {
		return nil, diag.Errorf(sdk.CodeNotFound, "There is no sandbox to offer", `Declare one, as in: sandbox "box" {}`)
	}
	slices.SortFunc(s.Offers, func(a, b Offer) int { return a.Address.Compare(b.Address) })
	leases, endLeases := context.WithCancel(context.WithoutCancel(ctx))
	s.common, s.endLeases = newCommon(leases, p, recovery.MCP, "`sbx apply`"), endLeases
	if _, err := s.common.private.Config(ctx); err != nil {
		endLeases()
		return nil, err
	}
	s.provisioning, s.stopProvisioning = context.WithCancel(ctx)
	return s, nil
}

// offer ignores a backend's refusal or outage, which the first use reports.
func offer(ctx context.Context, e *engine.Engine, member config.Sandbox) Offer {
	const timeout = 5 * time.Second // a client gives a server little time to start
	ctx, cancel := context.WithTimeout(pluginhost.WithoutRetries(ctx), timeout)
	defer cancel()
	o := Offer{Address: member.Address, Description: member.Description, Spec: member.Spec, Secrets: slices.Sorted(maps.Keys(member.Secrets))}
	b, err := e.Backend(ctx, o.Spec.Backend, member.BackendSecrets)
	if err != nil {
		return o
	}
	host, err := b.Host(ctx)
	o.Spec.Policy.Level = cmp.Or(o.Spec.Policy.Level, host.DefaultLevel)
	if err == nil && !model.HasUnknown(o.Spec.Settings) {
		review, _ := b.CachedReview(ctx, sdk.ReviewRequest{Spec: sdk.Spec{Settings: o.Spec.Settings, Policy: o.Spec.Policy.Policy}})
		o.Environment = review.Environment
	}
	return o
}

// Open returns one of the offered sandboxes, as it is recorded now. One that
// could not be made is tried again; one that has died since is not made anew.
func (s *Session) Open(ctx context.Context, address model.Address) (*sandbox.Sandbox, error) {
	p, err := s.projectOf(ctx, address)
	if err != nil {
		return nil, err
	}
	box, err := sandbox.Open(ctx, p, address.String())
	if sdk.CodeOf(err) == sdk.CodeNotFound {
		err = diag.Errorf(sdk.CodeNotFound, address.String()+" is gone", "It was destroyed from outside.")
	}
	return box, err
}

// StartService is [sandbox.StartService] for an offered sandbox.
func (s *Session) StartService(ctx context.Context, address model.Address, name string) (sandbox.StartedService, error) {
	p, err := s.projectOf(ctx, address)
	if err != nil {
		return sandbox.StartedService{}, err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	return sandbox.StartService(ctx, p, address.String(), name)
}

// projectOf waits until a sandbox has been made, and returns its instance.
func (s *Session) projectOf(ctx context.Context, address model.Address) (*project.Project, error) {
	s.mu.Lock()
	a := s.attempts[address]
	if a == nil {
		a = &attempt{done: make(chan struct{})}
		s.attempts[address] = a
		go func() {
			defer close(a.done)
			if a.project, a.err = s.provision(address); a.err != nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.attempts, address)
			}
		}()
	}
	s.mu.Unlock()
	select {
	case <-a.done:
		return a.project, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *Session) provision(address model.Address) (*project.Project, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	ctx := s.provisioning
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.common.shared.Engine.ResetBackends()
	// A sandbox that the client is already working in must not be synced.
	earlier := s.runs
	inUse := func(have *model.Observed) bool {
		return have.Phase.Provisioned() && slices.ContainsFunc(earlier, func(r *run) bool { return r.actions[have.ID] != "" })
	}
	r := newRun(s.common, Options{Name: address.String()})
	s.runs = append(s.runs, r)
	if _, err := r.planStages(ctx); err != nil {
		return nil, err
	}
	if err := r.provisionAll(ctx, inUse); err != nil {
		return nil, err
	}
	r.locks.keep(r.leases, r.ready)
	i := slices.IndexFunc(r.ready, func(record model.Record) bool { return record.Address == address })
	p := r.projectOf(r.ready[i])
	p.Notice("%s is ready, in instance %s.", address, p.Instance.Key)
	return p, nil
}

// Close cancels any provisioning, and destroys the sandboxes that end with a run.
func (s *Session) Close(ctx context.Context) error {
	s.stopProvisioning()
	defer s.endLeases()
	s.changing.Lock()
	defer s.changing.Unlock()
	for _, r := range s.runs {
		r.locks.release()
	}
	var errs []error
	for _, r := range slices.Backward(s.runs) {
		errs = append(errs, r.cleanUp(context.WithoutCancel(ctx)))
	}
	return errors.Join(errs...)
}
