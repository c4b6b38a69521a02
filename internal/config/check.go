package config

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
)

// libpqVariables are those that say which database is meant.
var libpqVariables = []string{"PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"}

// check finds the faults that lie between settings.
func (c Config) check(scope Scope) error {
	relays := scope >= Serve && c.Listen != ListenOff
	if c.Upstream == "" && (relays || c.Direct == "" && len(c.Follow) == 0) {
		if !slices.ContainsFunc(libpqVariables, func(name string) bool { return os.Getenv(name) != "" }) {
			missing := errors.New("no upstream is set; pass --upstream postgres://user@host:5432/database, " +
				"or set GAPLESS_UPSTREAM, upstream in a --config file, or PGHOST and the other PG* variables")
			if c.Direct != "" || len(c.Follow) > 0 {
				return fmt.Errorf("%w. Only the proxy needs it, so --listen off would do too", missing)
			}
			return missing
		}
		if _, err := parseConnection(""); err != nil {
			return fmt.Errorf("upstream: %w", err)
		}
	}
	err := errors.Join(checkFeedNames(c.Feeds), c.checkFollow(), c.checkSinks(), c.checkLoop(relays), c.checkTokens(), c.checkExposure(), c.checkTLS())
	if err == nil && scope == Check {
		_, err = c.ReadCertificates()
	}
	return err
}

func (c Config) checkLoop(relays bool) error {
	if !relays {
		return nil
	}
	upstream, err := parseConnection(c.Upstream)
	if err == nil && reaches(upstream.Host, strconv.Itoa(int(upstream.Port)), c.Listen) {
		return fmt.Errorf("upstream and listen are both %s, so the proxy would connect to itself; "+
			"point upstream at PostgreSQL, or give listen another port", c.Listen)
	}
	if host, port, _ := net.SplitHostPort(c.HTTP); reaches(host, port, c.Listen) {
		return fmt.Errorf("listen and http both use port %s; give one of them another", port)
	}
	return nil
}

func (c Config) checkExposure() error {
	if host, _, _ := net.SplitHostPort(c.HTTP); isLoopback(host) || c.HasToken() || c.InsecureHTTP {
		return nil
	}
	return fmt.Errorf("http: %s is beyond loopback, where anyone could read the feeds' rows; "+
		"set --token or --token-file, or pass --insecure-http if the network is trusted", c.HTTP)
}

func (c Config) checkTLS() error {
	switch {
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("tls_cert and tls_key (--tls-cert, --tls-key) go together; set both or neither")
	case (c.HTTPTLSCert == "") != (c.HTTPTLSKey == ""):
		return errors.New("http_tls_cert and http_tls_key (--http-tls-cert, --http-tls-key) go together; set both or neither")
	case c.TLSRequired && c.TLSCert == "":
		return errors.New("tls_required (--tls-required) needs a certificate; set tls_cert and tls_key")
	}
	return nil
}
