package httpapi

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/rights"
)

// Access says who may call the API. It takes effect through Publish.
type Access struct {
	// Tokens is empty if anyone may do everything.
	Tokens rights.Keyring
	// AllowOrigins lists the other web origins whose pages may call.
	AllowOrigins []string
	// LoopbackHost is the configured host, if the port listens on loopback only.
	LoopbackHost string

	// replaced ends once another Access has been published.
	replaced context.Context
	replace  context.CancelFunc
}

// Publish makes a the current Access. Requests in progress are held to it too.
func (a Access) Publish(current *atomic.Pointer[Access]) {
	a.replaced, a.replace = context.WithCancel(context.Background())
	if old := current.Swap(&a); old != nil {
		old.replace()
	}
}

// admit returns the caller if the request may go on. If not, it has been answered.
func (a Access) admit(w http.ResponseWriter, r *http.Request) (rights.Caller, bool) {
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
			return rights.Caller{}, false
		}
	case fromAnotherSite(r):
		writeError(w, api.Errorf(api.CodeForbidden, "a page of another origin may not call this sidecar; to allow one, list it in allow_origins"))
		return rights.Caller{}, false
	}
	caller, err := a.identify(r)
	if err != nil {
		refuse(w, r, err)
	}
	return caller, err == nil
}

func (a Access) identify(r *http.Request) (rights.Caller, error) {
	caller, known := a.Tokens.Find(presentedToken(r))
	switch {
	case known:
	case len(a.Tokens) > 0 && presentedToken(r) != "":
		return caller, api.Errorf(api.CodeUnauthorized, "this sidecar needs its token, and does not know the one that was sent; check it against the sidecar's settings")
	case len(a.Tokens) > 0:
		return caller, api.Errorf(api.CodeUnauthorized, "this sidecar needs its token; send it as Authorization: Bearer <token>")
	case a.LoopbackHost != "" && !a.namesThisMachine(r.Host):
		return caller, api.Errorf(api.CodeForbidden, "with no token, this sidecar answers only to localhost or a loopback address, not %.100q; use one of those, or set a token", r.Host)
	default:
		caller = rights.Anyone()
	}
	return caller.Narrow(r.Header)
}

// refuse answers with err, and says how to present a token if one is wanted.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	if answerFor(err).Code == api.CodeUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="gapless"`)
		if r.URL.Path == "/" {
			w.Header().Set("WWW-Authenticate", `Basic realm="gapless: any user name, and the token as the password"`)
		}
	}
	writeError(w, err)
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

// presentedToken returns "", which is no token's secret, if there is none.
func presentedToken(r *http.Request) string {
	scheme, presented, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if _, password, basic := r.BasicAuth(); basic && r.Method == http.MethodGet {
		presented = password // a browser cannot be made to send Bearer for a page or an EventSource
	} else if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(presented)
}
