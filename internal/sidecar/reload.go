package sidecar

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/httpapi"
	"github.com/gapless-feed/gapless/internal/rights"
)

// reload takes up new settings, all or none. No connection is dropped.
func (s *sidecar) reload(ctx context.Context, next config.Config) {
	if err := s.adopt(ctx, next); err != nil {
		s.log.Error("reload failed; the old settings stay", "error", err)
		return
	}
	if settings := needRestart(s.config, next); len(settings) > 0 {
		s.log.Warn("some changes take effect only after a restart", "settings", strings.Join(settings, ", "))
	}
	s.log.Info("reloaded", "feeds", len(next.Feeds))
}

// adopt does all that can fail before it changes anything.
func (s *sidecar) adopt(ctx context.Context, next config.Config) error {
	if _, loopback := loopbackHost(s.config.HTTP); !loopback && !next.HasToken() && !next.InsecureHTTP {
		return errors.New("the HTTP port still listens beyond loopback, so it needs its token")
	}
	pairs, err := next.ReadCertificates()
	if err != nil {
		return err
	}
	if err := s.setSources(ctx, next); err != nil {
		return err
	}
	s.certificates.install(pairs)
	s.setAccess(next)
	s.level.Set(next.LogLevel)
	return nil
}

func needRestart(old, next config.Config) []string {
	changed := map[string]bool{
		"upstream":         old.Upstream != next.Upstream,
		"direct":           old.Direct != next.Direct,
		"password_command": old.PasswordCommand != next.PasswordCommand,
		"db_connections":   old.DBConnections != next.DBConnections,
		"listen":           old.Listen != next.Listen,
		"http":             old.HTTP != next.HTTP,
		"poll":             old.Poll != next.Poll,
		"lease":            old.Lease != next.Lease,
		"wait":             !old.Wait.Equal(next.Wait),
		"wait_timeout":     old.WaitTimeout != next.WaitTimeout,
		"guard":            old.Guard != next.Guard,
		"tls_cert":         (old.TLSCert == "") != (next.TLSCert == ""),
		"tls_required":     old.TLSRequired != next.TLSRequired,
		"http_tls_cert":    (old.HTTPTLSCert == "") != (next.HTTPTLSCert == ""),
		"max_connections":  old.MaxConnections != next.MaxConnections,
		"login_timeout":    old.LoginTimeout != next.LoginTimeout,
		"drain_timeout":    old.DrainTimeout != next.DrainTimeout,
		"log_format":       old.LogFormat != next.LogFormat,
	}
	maps.DeleteFunc(changed, func(_ string, differs bool) bool { return !differs })
	return slices.Sorted(maps.Keys(changed))
}

func (s *sidecar) setAccess(cfg config.Config) {
	access := httpapi.Access{Tokens: rights.Keyring{}, AllowOrigins: cfg.AllowOrigins}
	if cfg.Token != "" {
		access.Tokens.Add("(unnamed)", cfg.Token, []rights.Right{rights.Admin}, nil)
	}
	for _, token := range cfg.Tokens {
		access.Tokens.Add(token.Name, token.Secret, token.Can, token.Feeds, token.Scopes...)
	}
	if host, loopback := loopbackHost(s.config.HTTP); loopback {
		access.LoopbackHost = host
	}
	access.Publish(&s.access)
}

func loopbackHost(address string) (string, bool) {
	host, _, _ := net.SplitHostPort(address)
	ip, _ := netip.ParseAddr(host)
	return host, ip.IsLoopback() || strings.EqualFold(host, "localhost")
}
