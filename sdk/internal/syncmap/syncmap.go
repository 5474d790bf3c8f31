// Package syncmap is a typed [sync.Map].
package syncmap

import "sync"

// Map has the methods of [sync.Map] that the SDK uses. The zero value is ready.
type Map[K comparable, V any] struct{ m sync.Map }

// Load returns the value for a key, and whether there is one.
func (m *Map[K, V]) Load(key K) (V, bool) {
	stored, _ := m.m.Load(key)
	value, ok := stored.(V)
	return value, ok
}

// LoadOrStore returns the value for a key, after storing value if there is none.
func (m *Map[K, V]) LoadOrStore(key K, value V) V {
	stored, _ := m.m.LoadOrStore(key, value)
	value, _ = stored.(V) // only a V is ever stored
	return value
}

// Values returns the values, in no particular order.
func (m *Map[K, V]) Values() (values []V) {
	for _, stored := range m.m.Range {
		value, _ := stored.(V) // only a V is ever stored
		values = append(values, value)
	}
	return values
}

// Store sets the value for a key.
func (m *Map[K, V]) Store(key K, value V) { m.m.Store(key, value) }

// Delete removes a key.
func (m *Map[K, V]) Delete(key K) { m.m.Delete(key) }

// CompareAndDelete removes a key if it has that value, which must be comparable.
func (m *Map[K, V]) CompareAndDelete(key K, value V) { m.m.CompareAndDelete(key, value) }
