package filter

import "sync"

// Sleepers are subscribers who wait for an event that passes their filter. An event wakes
// only those. Each is woken once, with a T. It is safe for concurrent use, and the zero value is empty.
type Sleepers[T any] struct {
	mu      sync.Mutex
	byTopic map[topic]map[*sleeper[T]]struct{}
}

type sleeper[T any] struct {
	filter *Filter
	topics []topic
	woken  chan T
}

// Sleep waits for an event that passes f, which is not nil. The caller must call cancel.
func (s *Sleepers[T]) Sleep(f *Filter) (woken <-chan T, cancel func()) {
	one := &sleeper[T]{filter: f, topics: f.topics(), woken: make(chan T, 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byTopic == nil {
		s.byTopic = map[topic]map[*sleeper[T]]struct{}{}
	}
	for _, t := range one.topics {
		if s.byTopic[t] == nil {
			s.byTopic[t] = map[*sleeper[T]]struct{}{}
		}
		s.byTopic[t][one] = struct{}{}
	}
	return one.woken, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.remove(one)
	}
}

func (s *Sleepers[T]) remove(one *sleeper[T]) {
	for _, t := range one.topics {
		if delete(s.byTopic[t], one); len(s.byTopic[t]) == 0 {
			delete(s.byTopic, t)
		}
	}
}

// Empty reports whether nobody sleeps.
func (s *Sleepers[T]) Empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.byTopic) == 0
}

// Wake wakes those who get an event with this stamp. Unreadable wakes everyone.
func (s *Sleepers[T]) Wake(stamp Stamp, with T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for t := range stamp.topics {
		for one := range s.byTopic[t] {
			if one.filter.Passes(stamp) {
				s.remove(one)
				one.woken <- with
			}
		}
	}
}
