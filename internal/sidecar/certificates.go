package sidecar

import (
	"crypto/tls"
	"sync/atomic"

	"github.com/gapless-feed/gapless/internal/config"
)

// certificates are what the two ports present.
type certificates struct{ proxy, http certificate }

// certificate can be replaced while connections are accepted.
type certificate struct {
	current atomic.Pointer[tls.Certificate]
}

func (c *certificates) install(pairs config.Certificates) {
	c.proxy.replace(pairs.Proxy)
	c.http.replace(pairs.HTTP)
}

// replace ignores an empty pair: only a restart turns TLS off.
func (c *certificate) replace(pair tls.Certificate) {
	if len(pair.Certificate) > 0 {
		c.current.Store(&pair)
	}
}

// tlsConfig returns nil if there is no certificate.
func (c *certificate) tlsConfig() *tls.Config {
	if c.current.Load() == nil {
		return nil
	}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current.Load(), nil },
	}
}
