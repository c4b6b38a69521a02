package api

// GuardStatus describes what gapless.guard has done on one sidecar's own connections.
type GuardStatus struct {
	Pollers   []PollerStatus    `json:"pollers"`
	Unguarded []UnguardedStatus `json:"unguarded"`
}

// PollerStatus describes the guarded polls of one feed by one application.
type PollerStatus struct {
	Feed        string `json:"feed"`
	Application string `json:"application"`
	Polls       int64  `json:"polls"`
	// LastPollMS is how long ago the latest was.
	LastPollMS int64 `json:"last_poll_ms"`
	// Withheld is how many rows were taken out of its reply.
	Withheld int64 `json:"withheld"`
	// HeldBack is nil unless an open id holds the feed's pollers back.
	HeldBack *HeldBack `json:"held_back,omitempty"`
}

// HeldBack says how far a feed's guarded pollers are behind it.
type HeldBack struct {
	// At is the lowest open id, and IDs counts those from it through the highest committed one.
	At    int64     `json:"at"`
	IDs   int64     `json:"ids"`
	ForMS int64     `json:"for_ms"`
	By    []Blocker `json:"by"`
}

// Blocker is a transaction that may hold the lowest open id.
type Blocker struct {
	// PID is 0 for a prepared transaction.
	PID         uint32 `json:"pid"`
	Application string `json:"application"`
}

// UnguardedStatus describes a statement that follows a feed by id, and was passed on unguarded.
type UnguardedStatus struct {
	Feed        string `json:"feed"`
	Application string `json:"application"`
	// Statement has ? for each value.
	Statement string `json:"statement"`
	Reason    string `json:"reason"`
	Advice    string `json:"advice"`
	Count     int64  `json:"count"`
	// LastMS is how long ago it last ran.
	LastMS int64 `json:"last_ms"`
}
