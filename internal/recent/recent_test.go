package recent

import "testing"

func TestMapKeepsTheLatestAndStaysBounded(t *testing.T) {
	const size = 10
	m := New[int, int](size)
	for latest := range 10 * size {
		m.Put(latest, -latest)
		for key := range latest + 1 {
			value, ok := m.Get(key)
			if age := latest - key; ok && (value != -key || age >= 2*size) || !ok && age < size {
				t.Fatalf("after %d, Get(%d) = %d, %t", latest, key, value, ok)
			}
		}
	}
}
