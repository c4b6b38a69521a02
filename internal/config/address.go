package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/internal/conninfo"
)

func parseDSN(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	_, err := parseConnection(text)
	return text, err
}

// parseConnection never repeats the string: in one that is malformed, nobody can
// tell which part is the password.
func parseConnection(dsn string) (*pgconn.Config, error) {
	const malformed = "not a connection string; write postgres://user:password@host:5432/database, " +
		"with any @ : / ? # % in the password percent-encoded, or host=… user=… dbname=…"
	if otherScheme.MatchString(dsn) && !strings.HasPrefix(dsn, "postgres://") && !strings.HasPrefix(dsn, "postgresql://") {
		return nil, errors.New(malformed)
	}
	parsed, err := conninfo.Parse(dsn)
	failure, failed := errors.AsType[*pgconn.ParseConfigError](err)
	if !failed {
		if err == nil && !strings.HasPrefix(parsed.Host, "/") && strings.Index(parsed.Host, "@") > 0 {
			return nil, errors.New(malformed)
		}
		return parsed, err
	}
	failure.ConnString = ""
	reason := strings.TrimPrefix(failure.Error(), "cannot parse ``: ")
	if strings.HasPrefix(reason, "failed to parse as") || reason == "invalid port" {
		return nil, errors.New(malformed)
	}
	return nil, fmt.Errorf("%s; correct the connection string or the PG* variables", reason)
}

var otherScheme = regexp.MustCompile(`^[^=\s]+://`)

func parseListen(text string) (string, error) {
	if on, err := parseBool(text); err == nil && !on && text != "0" {
		return ListenOff, nil
	}
	if strings.HasPrefix(text, "/") {
		return text, nil
	}
	address, err := parseHostPort(text)
	if err != nil {
		return "", fmt.Errorf("%w, or a Unix socket's absolute path, or off", err)
	}
	return address, nil
}

var hostName = regexp.MustCompile(`^([\w.-]*[A-Za-z][\w.-]*)?$`)

func parseHostPort(text string) (string, error) {
	if _, err := strconv.ParseUint(text, 10, 16); err == nil {
		return "", fmt.Errorf("%s has no host; write 127.0.0.1:%[1]s", text)
	}
	if strings.Contains(text, "://") {
		return "", fmt.Errorf("%s is a URL; write only host:port", Quote(text))
	}
	host, port, err := net.SplitHostPort(text)
	if _, notIP := netip.ParseAddr(host); err != nil || notIP != nil && !hostName.MatchString(host) {
		return "", fmt.Errorf("%s is not an address; write host:port, as in 127.0.0.1:9000 or [::1]:9000", Quote(text))
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("%s has a bad port; write host:port with a port from 0 to 65535", Quote(text))
	}
	return text, nil
}

// isLoopback does not resolve names: only localhost is sure to stay local.
func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

// reaches reports whether a connection to host and port would arrive at a
// listener on address.
func reaches(host, port, address string) bool {
	ownHost, ownPort, err := net.SplitHostPort(address)
	if err != nil || port != ownPort || port == "0" {
		return false
	}
	numeric := strings.NewReplacer("localhost", "127.0.0.1").Replace
	everywhere := ownHost == "" || ownHost == "0.0.0.0" || ownHost == "::"
	return numeric(host) == numeric(ownHost) || everywhere && isLoopback(host)
}
