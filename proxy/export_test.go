package proxy

import "github.com/gapless-feed/gapless/proxy/internal/relay"

// UseGoroutines makes the proxy relay plain sockets as it does TLS.
func (p *Proxy) UseGoroutines() { p.start = relay.Go }
