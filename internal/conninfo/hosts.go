package conninfo

import (
	"crypto/tls"
	"net/netip"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// way is one way to reach one host: with TLS or without.
type way = pgconn.FallbackConfig

// ways returns them in the order that they are tried. The first is a copy.
func ways(config *pgconn.Config) []*way {
	return append([]*way{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
}

func isSocket(host string) bool {
	network, _ := pgconn.NetworkAddress(host, 0)
	return network == "unix"
}

func isPlainTCP(w *way) bool { return w.TLSConfig == nil && !isSocket(w.Host) }

// hosts groups the ways by their entry in the list of hosts, where a name may come twice.
func hosts(config *pgconn.Config) (entries [][]*way) {
	for _, next := range ways(config) {
		if n := len(entries) - 1; n >= 0 && len(entries[n]) == 1 {
			if last := entries[n][0]; last.Host == next.Host && last.Port == next.Port && (last.TLSConfig == nil) != (next.TLSConfig == nil) {
				entries[n] = append(entries[n], next)
				continue
			}
		}
		entries = append(entries, []*way{next})
	}
	return entries
}

// addresses returns hostaddr's list. An empty entry leaves its host to be looked up.
func (p parameters) addresses() ([]string, error) {
	if p["hostaddr"] == "" {
		return nil, nil
	}
	addresses := strings.Split(p["hostaddr"], ",")
	for _, address := range addresses {
		if _, err := netip.ParseAddr(address); err != nil && address != "" {
			return nil, &ParameterError{"hostaddr", "takes numeric addresses, such as 10.0.0.5; put a name in host"}
		}
	}
	return addresses, nil
}

// hostNames returns the names for certificates and the password file. An address
// stands in for a host that was not given, which pgconn has made a socket or localhost.
func hostNames(config *pgconn.Config, addresses []string) []string {
	var names []string
	for _, entry := range hosts(config) {
		names = append(names, entry[0].Host)
	}
	if len(names) == 1 && len(addresses) > 1 && (isSocket(names[0]) || names[0] == "localhost") {
		return addresses
	}
	for i, address := range addresses[:min(len(addresses), len(names))] {
		if address != "" && isSocket(names[i]) {
			names[i] = address
		}
	}
	return names
}

// useAddresses dials each address in place of its host. TLS keeps the host's name.
func useAddresses(config *pgconn.Config, addresses []string) error {
	if addresses == nil {
		return nil
	}
	entries := hosts(config)
	if len(entries) != len(addresses) {
		return &ParameterError{"hostaddr", "needs one address for each host"}
	}
	for i, address := range addresses {
		for _, w := range entries[i] {
			if address != "" {
				w.Host = address
			}
		}
	}
	config.Host = entries[0][0].Host
	return nil
}

// tlsVersions start at tls.VersionTLS10, and count up as its numbers do.
var tlsVersions = []string{"tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3"}

func (p parameters) setTLSVersions(config *pgconn.Config) error {
	var limits [2]uint16 // 0 is Go's default
	for i, name := range []string{"ssl_min_protocol_version", "ssl_max_protocol_version"} {
		if index := slices.Index(tlsVersions, strings.ToLower(p[name])); index >= 0 {
			limits[i] = tls.VersionTLS10 + uint16(index)
		} else if p[name] != "" {
			return &ParameterError{name, "must be TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3"}
		}
	}
	for _, w := range ways(config) {
		if w.TLSConfig != nil {
			w.TLSConfig.MinVersion, w.TLSConfig.MaxVersion = limits[0], limits[1]
		}
	}
	return nil
}
