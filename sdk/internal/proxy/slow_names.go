package proxy

import (
	"context"
	"net/netip"
	"sync"
	"time"
)

const (
	// briefLookup is how long a connection that a parent can make anyway waits for this machine's resolver.
	briefLookup = 2 * time.Second

	maxSlowNames = 4096
)

// slowNames are those that the resolver did not answer for in time. Where only a parent can
// resolve public names, that is often all of them.
type slowNames struct {
	mu    sync.Mutex
	names map[string]*slowName
}

type slowName struct {
	addrs  []netip.Addr // the last answer, which came late
	asking bool
}

// lookup waits briefly for ask, unless that was too slow for this name last time. Then it
// returns the last answer at once, and asks again in the background.
func (s *slowNames) lookup(ctx context.Context, name string, ask func(context.Context) []netip.Addr) []netip.Addr {
	s.mu.Lock()
	if slow := s.names[name]; slow != nil {
		defer s.mu.Unlock()
		if !slow.asking {
			slow.asking = true
			go s.ask(context.WithoutCancel(ctx), name, ask, func() {})
		}
		return slow.addrs
	}
	s.mu.Unlock()

	answer := make(chan []netip.Addr, 2)
	go func() { answer <- s.ask(context.WithoutCancel(ctx), name, ask, func() { answer <- nil }) }()
	return <-answer
}

// ask records how a lookup goes, and calls late once it counts as slow.
func (s *slowNames) ask(ctx context.Context, name string, ask func(context.Context) []netip.Addr, late func()) []netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	answer := make(chan []netip.Addr, 1)
	go func() { answer <- ask(ctx) }()
	select {
	case addrs := <-answer:
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.names, name)
		return addrs
	case <-time.After(briefLookup):
	}
	s.update(name, func(slow *slowName) { slow.asking = true })
	late()
	addrs := <-answer
	s.update(name, func(slow *slowName) { *slow = slowName{addrs: addrs} })
	return addrs
}

func (s *slowNames) update(name string, change func(*slowName)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.names[name] == nil {
		if s.names == nil || len(s.names) == maxSlowNames {
			s.names = map[string]*slowName{}
		}
		s.names[name] = &slowName{}
	}
	change(s.names[name])
}
