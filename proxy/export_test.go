package proxy

import (
	"fmt"

	"github.com/gapless-feed/gapless/proxy/internal/relay"
)

// UseGoroutines makes the proxy relay as it does on systems other than Linux.
func (p *Proxy) UseGoroutines() { p.start = relay.Go }

// OnStart tells f the type of each connection's relay.
func (p *Proxy) OnStart(f func(relayType string)) {
	start := p.start
	p.start = func(link relay.Link) relay.Relay {
		started := start(link)
		f(fmt.Sprintf("%T", started))
		return started
	}
}
