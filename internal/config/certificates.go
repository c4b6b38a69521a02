package config

import (
	"crypto/tls"
	"errors"
	"fmt"
)

// Certificates are what the two ports present. One for which no file is named is empty.
type Certificates struct{ Proxy, HTTP tls.Certificate }

// ReadCertificates reads the files that the TLS settings name.
func (c Config) ReadCertificates() (Certificates, error) {
	proxy, proxyErr := readPair("tls_cert and tls_key", c.TLSCert, c.TLSKey)
	http, httpErr := readPair("http_tls_cert and http_tls_key", c.HTTPTLSCert, c.HTTPTLSKey)
	return Certificates{Proxy: proxy, HTTP: http}, errors.Join(proxyErr, httpErr)
}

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
