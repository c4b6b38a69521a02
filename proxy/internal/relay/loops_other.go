//go:build !linux

package relay

// Loops has no event loops on this system, and relays on goroutines.
type Loops struct{}

// Start relays a link.
func (*Loops) Start(link Link) Relay { return Go(link) }

// Close does nothing.
func (*Loops) Close() {}
