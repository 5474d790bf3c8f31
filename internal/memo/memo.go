// Package memo computes each value once, however many goroutines ask for it.
package memo

import (
	"context"
	"errors"
	"sync"
)

// Map remembers results by key. The zero value is ready to use.
type Map[Key comparable, Value any] struct {
	mu      sync.Mutex
	entries map[Key]*entry[Value]
}

type entry[Value any] struct {
	mu    sync.Mutex
	done  bool
	value Value
	err   error
}

// Get returns the result of the first compute for a key. A failure is kept
// too, so that a thousand sandboxes do not each wait out one outage, unless it
// is a cancellation: cleanup comes after those, and must get its own try.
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
	if !e.done {
		e.value, e.err = compute()
		e.done = !errors.Is(e.err, context.Canceled)
	}
	return e.value, e.err
}

// Drain forgets everything, and returns the values that were computed well.
func (m *Map[Key, Value]) Drain() []Value {
	m.mu.Lock()
	entries := m.entries
	m.entries = nil
	m.mu.Unlock()

	var values []Value
	for _, e := range entries {
		e.mu.Lock()
		if e.done && e.err == nil {
			values = append(values, e.value)
		}
		e.mu.Unlock()
	}
	return values
}
