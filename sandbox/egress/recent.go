package egress

import (
	"sync"
	"time"
)

// recent is a map of bounded size. It keeps two generations, and forgets the older when the newer is full.
type recent[K comparable, V any] struct {
	mutex        sync.Mutex
	most         int
	newer, older map[K]expiring[V]
}

type expiring[V any] struct {
	value V
	until time.Time
}

func newRecent[K comparable, V any](most int) *recent[K, V] {
	return &recent[K, V]{most: most, newer: map[K]expiring[V]{}}
}

func (r *recent[K, V]) get(key K) (V, bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	entry, found := r.newer[key]
	if !found {
		entry = r.older[key]
	}
	return entry.value, time.Now().Before(entry.until)
}

func (r *recent[K, V]) put(key K, value V, life time.Duration) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.newer[key] = (expiring[V]{value, time.Now().Add(life)}); len(r.newer) >= r.most/2 {
		r.newer, r.older = map[K]expiring[V]{}, r.newer
	}
}
