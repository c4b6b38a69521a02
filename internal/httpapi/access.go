package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/gapless-feed/gapless/internal/api"
)

// Access says who may call the API.
type Access struct {
	Token string
	// AllowOrigins lists the other web origins whose pages may call.
	AllowOrigins []string
	// LoopbackHost is the configured host, if the port listens on loopback only.
	LoopbackHost string
}

// admit reports whether the request may go on. If not, it has been answered.
func (a Access) admit(w http.ResponseWriter, r *http.Request) bool {
	header, origin := w.Header(), r.Header.Get("Origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	switch {
	case origin != "" && (slices.Contains(a.AllowOrigins, origin) || slices.Contains(a.AllowOrigins, "*")):
		header.Set("Access-Control-Allow-Origin", origin)
		header.Set("Vary", "Origin")
		if r.Method == http.MethodOptions {
			header.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
			header.Set("Access-Control-Allow-Headers", "Authorization, Content-Type, Last-Event-ID")
			w.WriteHeader(http.StatusNoContent)
			return false
		}
	case fromAnotherSite(r):
		writeError(w, api.Errorf(api.CodeForbidden, "a page of another origin may not call this sidecar; to allow one, list it in allow_origins"))
		return false
	}
	switch {
	case a.Token != "" && !a.presentedBy(r):
		header.Set("WWW-Authenticate", `Bearer realm="gapless"`)
		if r.URL.Path == "/" {
			header.Set("WWW-Authenticate", `Basic realm="gapless: any user name, and the token as the password"`)
		}
		writeError(w, api.Errorf(api.CodeUnauthorized, "this sidecar needs its token; send it as Authorization: Bearer <token>"))
		return false
	case a.Token == "" && a.LoopbackHost != "" && !a.namesThisMachine(r.Host):
		writeError(w, api.Errorf(api.CodeForbidden, "with no token, this sidecar answers only to localhost or a loopback address, not %.100q; use one of those, or set a token", r.Host))
		return false
	}
	return true
}

// fromAnotherSite reports whether a browser sent the request for a page that is not
// ours. Even a GET can join a subscriber, so only a link to the status page passes.
func fromAnotherSite(r *http.Request) bool {
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return false
	case "":
		if origin := r.Header.Get("Origin"); origin != "" {
			parsed, err := url.Parse(origin)
			return err != nil || parsed.Host != r.Host
		}
		return false
	}
	return r.URL.Path != "/" || r.Method != http.MethodGet || r.Header.Get("Sec-Fetch-Dest") != "document"
}

// namesThisMachine defeats DNS rebinding, where another site's name is made to
// resolve to loopback so that its pages count as ours.
func (a Access) namesThisMachine(hostPort string) bool {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = strings.Trim(hostPort, "[]")
	}
	// To other spellings of loopback, a browser does not say which site is asking.
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() && !ip.Is4In6() || host == "" || strings.EqualFold(host, "localhost") || strings.EqualFold(host, a.LoopbackHost)
}

func (a Access) presentedBy(r *http.Request) bool {
	scheme, presented, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if _, password, basic := r.BasicAuth(); basic && r.Method == http.MethodGet {
		presented = password // a browser cannot be made to send Bearer for a page or an EventSource
	} else if !strings.EqualFold(scheme, "Bearer") {
		return false
	}
	// Hashing first hides the token's length as well.
	got, want := sha256.Sum256([]byte(strings.TrimSpace(presented))), sha256.Sum256([]byte(a.Token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}
