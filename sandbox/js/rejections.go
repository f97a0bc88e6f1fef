package js

import (
	"cmp"
	"errors"
	"maps"
	"slices"
)

// rejections holds a reference to each promise that was rejected in this call and has no handler yet.
type rejections struct {
	order map[value]int
	count int
}

func (s *Sandbox) trackRejection(promise value, handled bool) {
	m, r := s.machine, &s.rejections
	r.forget(m, promise)
	if handled {
		m.free(promise)
		return
	}
	const smallestPromise = 64
	if len(r.order) > len(m.heap())/smallestPromise {
		m.fault(errors.New("more promises are rejected than the heap can hold"))
	}
	if r.order == nil {
		r.order = map[value]int{}
	}
	r.order[promise] = r.count
	r.count++
}

func (r *rejections) forget(m *machine, promise value) {
	if _, held := r.order[promise]; held {
		delete(r.order, promise)
		m.free(promise)
	}
}

// take hands over the promises, oldest first.
func (r *rejections) take() []value {
	order := r.order
	if len(order) == 0 {
		return nil
	}
	*r = rejections{}
	return slices.SortedFunc(maps.Keys(order), func(a, b value) int { return cmp.Compare(order[a], order[b]) })
}
