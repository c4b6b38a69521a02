package proxy

import (
	"maps"
	"slices"
	"sync"
)

// spareConnections may be open beyond the limit while they say what they want,
// so that cancel requests get through and the others are refused properly.
const spareConnections = 1_000

// registry has the open sessions.
type registry struct {
	limit int
	// empty is closed once the registry is closed and its last session has gone.
	empty chan struct{}

	mu       sync.Mutex
	admitted map[*session]bool // false while a session has not asked to log in
	count    int               // of those admitted
	byKey    map[string]*session
	byPID    map[uint32]*session // the latest to log in with each
	closed   bool
}

func (r *registry) init(limit int) {
	r.limit, r.empty = limit, make(chan struct{})
	r.admitted, r.byKey, r.byPID = map[*session]bool{}, map[string]*session{}, map[uint32]*session{}
}

// add reports whether there is room to hear a new connection out.
func (r *registry) add(s *session) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || len(r.admitted) >= r.limit+spareConnections {
		return false
	}
	r.admitted[s] = false
	return true
}

// admit reports whether there is room for one more login.
func (r *registry) admit(s *session) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count >= r.limit {
		return false
	}
	r.admitted[s] = true
	r.count++
	return true
}

func (r *registry) loggedIn(s *session, key string, pid uint32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.cancelKey, r.byKey[key] = key, s
	s.pid, r.byPID[pid] = pid, s
}

func (r *registry) hasPID(pid uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byPID[pid] != nil
}

func (r *registry) withCancelKey(key string) *session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byKey[key]
}

func (r *registry) remove(s *session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.admitted[s] {
		r.count--
	}
	if r.byKey[s.cancelKey] == s {
		delete(r.byKey, s.cancelKey)
	}
	if r.byPID[s.pid] == s {
		delete(r.byPID, s.pid)
	}
	if delete(r.admitted, s); r.closed && len(r.admitted) == 0 {
		close(r.empty)
	}
}

// close lets no more sessions in, and returns those that are left.
func (r *registry) close() []*session {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed && len(r.admitted) == 0 {
		close(r.empty)
	}
	r.closed = true
	return slices.Collect(maps.Keys(r.admitted))
}
