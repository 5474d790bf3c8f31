package engine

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
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Session lends sandboxes to a client that stays, as a run does to one command.
// Each is made when it is first used, and all follow their lifecycles at Close.
// It is safe for concurrent use.
type Session struct {
	Offers []Offer // in address order

	shared, private *Project

	// making outlasts the call that asked for a sandbox, and lasting outlasts that too.
	making, lasting         context.Context
	stopMaking, stopLasting context.CancelFunc

	changing  sync.Mutex // held by whatever plans or writes records; guards these
	runs      []*run
	keepAlive map[model.Address]time.Duration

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
	project *Project
	err     error
}

// NewSession offers the sandboxes that the names mean, or with no name all. It
// reads the configuration now, so that later edits change nothing for the client.
func (p *Project) NewSession(ctx context.Context, names []string) (*Session, error) {
	named, err := parseNames(names...)
	if err != nil {
		return nil, err
	}
	s := &Session{shared: p, private: p.sibling(runInstancePrefix + newID()), attempts: map[model.Address]*attempt{}, keepAlive: map[model.Address]time.Duration{}}
	if _, err := s.private.config(ctx); err != nil {
		return nil, err
	}
	cfg, err := p.config(ctx)
	if err != nil {
		return nil, err
	}
	for _, block := range cfg.Blocks() {
		members, problems := cfg.Expand(ctx, block.Name)
		if problems.HasErrors() {
			return nil, problems
		}
		for _, member := range members {
			if len(names) == 0 || named.matches(member.Address) {
				s.Offers = append(s.Offers, p.engine.offer(ctx, member))
			}
		}
	}
	if err := named.unmatched().Err(); err != nil {
		return nil, err
	}
	if len(s.Offers) == 0 {
		return nil, diag.Errorf(sdk.CodeNotFound, "There is no sandbox to offer", `Declare one, as in: sandbox "box" {}`)
	}
	slices.SortFunc(s.Offers, func(a, b Offer) int { return a.Address.Compare(b.Address) })
	s.making, s.stopMaking = context.WithCancel(ctx)
	s.lasting, s.stopLasting = context.WithCancel(context.WithoutCancel(ctx))
	return s, nil
}

// offer leaves a backend's refusal or outage to the first use, which can report it.
func (e *Engine) offer(ctx context.Context, member config.Sandbox) Offer {
	const patience = 5 * time.Second // a client gives a server little time to start
	ctx, cancel := context.WithTimeout(pluginhost.WithoutRetries(ctx), patience)
	defer cancel()
	o := Offer{Address: member.Address, Description: member.Description, Spec: member.Spec, Secrets: slices.Sorted(maps.Keys(member.Secrets))}
	b, err := e.backend(ctx, o.Spec.Backend, member.BackendSecrets)
	if err != nil {
		return o
	}
	host, err := b.host(ctx)
	o.Spec.Policy.Level = cmp.Or(o.Spec.Policy.Level, host.DefaultLevel)
	if err == nil && !model.HasUnknown(o.Spec.Settings) {
		review, _ := b.review(ctx, sdk.ReviewRequest{Spec: sdk.Spec{Settings: o.Spec.Settings, Policy: o.Spec.Policy.Policy}})
		o.Environment = review.Environment
	}
	return o
}

// Open returns one of the offered sandboxes, as it is recorded now. One that
// could not be made is tried again; one that has died since is not made anew.
func (s *Session) Open(ctx context.Context, address model.Address) (*Sandbox, error) {
	p, err := s.projectOf(ctx, address)
	if err != nil {
		return nil, err
	}
	sandbox, err := p.Open(ctx, address.String())
	if err != nil && diag.From(err)[0].Code == sdk.CodeNotFound {
		err = diag.Errorf(sdk.CodeNotFound, address.String()+" is gone", "It was destroyed from outside.")
	}
	return sandbox, err
}

// StartService is [Project.StartService] for an offered sandbox.
func (s *Session) StartService(ctx context.Context, address model.Address, name string) (StartedService, error) {
	p, err := s.projectOf(ctx, address)
	if err != nil {
		return StartedService{}, err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	return p.StartService(ctx, address.String(), name)
}

// projectOf waits until a sandbox has been made, and returns its instance.
func (s *Session) projectOf(ctx context.Context, address model.Address) (*Project, error) {
	s.mu.Lock()
	a := s.attempts[address]
	if a == nil {
		a = &attempt{done: make(chan struct{})}
		s.attempts[address] = a
		go func() {
			defer close(a.done)
			if a.project, a.err = s.make(address); a.err != nil {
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

func (s *Session) make(address model.Address) (*Project, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.making.Err(); err != nil {
		return nil, err
	}
	// What the backends said may be hours old, or an outage that is over.
	s.shared.engine.backends.Drain()
	r := newRun(s.shared, s.private, RunOptions{Name: address.String()})
	r.keepAlive = s.keepAlive // any of the runs may be the one that cleans up
	r.tethers, r.wayOn, r.reason = s.lasting, "`sbx apply`", recovery.MCP
	// A sandbox that the client is working in must not be synced under it.
	r.spare = func(have *model.Observed) bool {
		return have.Phase.Provisioned() && slices.ContainsFunc(s.runs, func(earlier *run) bool { return earlier != r && earlier.actions[have.ID] != "" })
	}
	s.runs = append(s.runs, r)
	if _, err := r.survey(s.making); err != nil {
		return nil, err
	}
	if err := r.provisionAll(s.making); err != nil {
		return nil, err
	}
	r.keepClaims(s.lasting)
	i := slices.IndexFunc(r.using, func(record model.Record) bool { return record.Address == address })
	p := r.projectOf(r.using[i])
	p.notice("%s is ready, in instance %s.", address, p.instance.Key)
	return p, nil
}

// Close gives up on what is being made, and destroys what ends with its use.
func (s *Session) Close(ctx context.Context) error {
	s.stopMaking()
	defer s.stopLasting()
	s.changing.Lock()
	defer s.changing.Unlock()
	for _, r := range s.runs {
		r.releaseAll()
	}
	var errs []error
	for _, r := range slices.Backward(s.runs) {
		errs = append(errs, r.cleanUp(context.WithoutCancel(ctx)))
	}
	return errors.Join(errs...)
}
