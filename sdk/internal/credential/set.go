package credential

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// credential is a binding that is in force.
type credential struct {
	Binding
	hosts hostrule.List
	value string // empty if it was lost with an earlier gateway
}

// Set is the credentials of one sandbox. The zero value is empty.
type Set struct {
	masker masker

	mu          sync.Mutex
	credentials credentials
	hidden      []string // the values to remove from responses, newest first
	exchanges   map[*exchange]struct{}
}

// exchange is a request that got credentials, until its response has ended.
type exchange struct {
	target  hostrule.Target
	req     *http.Request // with its placeholders
	carried int
	cancel  context.CancelFunc
}

// Replace puts other credentials in force, with values by name, and ends each exchange that they
// would not allow. A server can echo what it was sent earlier, so the last few values stay hidden.
func (s *Set) Replace(bindings []Binding, values map[string]string) error {
	const maxRetired = 8
	var (
		next   credentials
		hidden []string
	)
	for _, b := range bindings {
		value, given := values[b.Name]
		err := b.CheckRules()
		if err == nil && given {
			err, hidden = CheckValue(value), append(hidden, value)
		}
		if err == nil && len(b.Placeholder) < minPlaceholder {
			err = fmt.Errorf("its placeholder has fewer than %d characters", minPlaceholder)
		}
		if err != nil {
			return fmt.Errorf("credential %q: %w", b.Name, err)
		}
		hosts, _ := hostrule.Parse(b.Hosts, nil) // they have been checked
		next = append(next, credential{Binding: b, hosts: hosts, value: value})
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, value := range s.hidden {
		if !slices.Contains(hidden, value) && len(hidden) < len(bindings)+maxRetired {
			hidden = append(hidden, value)
		}
	}
	s.masker.hide(hidden)
	s.credentials, s.hidden = next, hidden
	for e := range s.exchanges {
		if carried, _ := next.check(e.target, e.req, true); carried < e.carried {
			e.cancel()
		}
	}
	return nil
}

func (s *Set) current() credentials {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.credentials
}

// Binds reports whether any credential may go to a target.
func (s *Set) Binds(target hostrule.Target) bool {
	return slices.ContainsFunc(s.current(), func(c credential) bool { return c.hosts.Check(target) == nil })
}

// CheckPlain returns a [hostrule.Refusal] if a request without TLS carries a placeholder to a bound target.
func (s *Set) CheckPlain(target hostrule.Target, req *http.Request) error {
	if !s.Binds(target) {
		return nil
	}
	_, err := s.current().check(target, req, false)
	return err
}

// admit returns a copy of a request with values in place of placeholders, or a [hostrule.Refusal].
// The copy's context ends if its credentials are withdrawn. Call done when the exchange is over.
func (s *Set) admit(target hostrule.Target, req *http.Request) (_ *http.Request, done func(), _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	carried, err := s.credentials.check(target, req, true)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(req.Context())
	e := &exchange{target: target, req: req.Clone(ctx), carried: carried, cancel: cancel}
	if s.exchanges == nil {
		s.exchanges = map[*exchange]struct{}{}
	}
	s.exchanges[e] = struct{}{}
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.exchanges, e)
	})
	out := req.WithContext(ctx) // it shares the trailers, which are still to come
	out.Header = req.Header.Clone()
	s.credentials.substitute(out.Header)
	return out, cancel, nil
}
