// Package memo computes each value once, however many goroutines ask for it.
package memo

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Map remembers results by key. The zero value is ready to use.
type Map[Key comparable, Value any] struct {
	mu      sync.Mutex
	entries map[Key]*entry[Value]
}

type entry[Value any] struct {
	mu      sync.Mutex
	value   Value
	err     error
	ok      bool
	retryAt time.Time // after a failure
}

// Get returns the result of the first compute for a key that succeeds.
//
// A failure is kept for as long as it took, so that a thousand sandboxes do not
// each wait out one outage, and a long-running process still gets over it. A
// cancellation is not kept, since the cleanup that follows needs its own try.
func (m *Map[Key, Value]) Get(key Key, compute func() (Value, error)) (Value, error) {
	m.mu.Lock()
	if m.entries == nil {
		m.entries = map[Key]*entry[Value]{}
	}
	e := m.entries[key]
	if e == nil {
		e = &entry[Value]{}
		m.entries[key] = e
	}
	m.mu.Unlock()

	e.mu.Lock()
	defer e.mu.Unlock()
	if began := time.Now(); !e.ok && !began.Before(e.retryAt) {
		e.value, e.err = compute()
		if e.ok = e.err == nil; !e.ok && !errors.Is(e.err, context.Canceled) {
			e.retryAt = time.Now().Add(time.Since(began))
		}
	}
	return e.value, e.err
}

// Drain forgets everything, and returns the values that were computed without error.
func (m *Map[Key, Value]) Drain() []Value {
	m.mu.Lock()
	entries := m.entries
	m.entries = nil
	m.mu.Unlock()

	var values []Value
	for _, e := range entries {
		e.mu.Lock()
		if e.ok {
			values = append(values, e.value)
		}
		e.mu.Unlock()
	}
	return values
}
