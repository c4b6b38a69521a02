package sidecar

import (
	"crypto/tls"
	"fmt"
	"sync/atomic"

	"github.com/gapless-feed/gapless/internal/config"
)

// certificates are what the two ports present.
type certificates struct{ proxy, http certificate }

// certificate can be replaced while connections are accepted.
type certificate struct {
	current atomic.Pointer[tls.Certificate]
}

// load reads both pairs of files, and changes nothing unless both are good.
func (c *certificates) load(cfg config.Config) error {
	proxy, err := readPair("tls_cert and tls_key", cfg.TLSCert, cfg.TLSKey)
	if err != nil {
		return err
	}
	http, err := readPair("http_tls_cert and http_tls_key", cfg.HTTPTLSCert, cfg.HTTPTLSKey)
	if err != nil {
		return err
	}
	c.proxy.replace(proxy)
	c.http.replace(http)
	return nil
}

// readPair returns no certificate if no file is named.
func readPair(settings, certFile, keyFile string) (tls.Certificate, error) {
	if certFile == "" {
		return tls.Certificate{}, nil
	}
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return pair, fmt.Errorf("%s: %w; name a PEM certificate and its unencrypted key", settings, err)
	}
	return pair, nil
}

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
