// Package recent has a map that forgets its older entries.
package recent

import "sync"

// A Map is safe for concurrent use.
type Map[K comparable, V any] struct {
	size int

	mu         sync.RWMutex
	young, old map[K]V
}

// New returns a map that holds at least the last size entries put into it, and at
// most twice as many.
func New[K comparable, V any](size int) *Map[K, V] {
	return &Map[K, V]{size: size, young: map[K]V{}, old: map[K]V{}}
}

// Get returns the value last put under key, unless that is forgotten.
func (m *Map[K, V]) Get(key K) (value V, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if value, ok = m.young[key]; !ok {
		value, ok = m.old[key]
	}
	return value, ok
}

// Put adds or replaces an entry.
func (m *Map[K, V]) Put(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.young) == m.size {
		clear(m.old)
		m.young, m.old = m.old, m.young
	}
	m.young[key] = value
}
