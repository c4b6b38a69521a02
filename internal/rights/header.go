package rights

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/filter"
)

// Header carries the rights of a follower's caller to a full sidecar. Anyone may
// send it, since it can only take rights away from the token that it comes with.
const Header = "Gapless-On-Behalf-Of"

const (
	headerVersion = "1."
	maxLimits     = 8
	maxNameBytes  = 1024
)

// forwarded is the header's value after its version, as JSON in base64.
type forwarded struct {
	Identity
	Limits []limit `json:"limits"`
}

// Forward makes a request that is sent with another token do no more than c may.
func (c Caller) Forward(header http.Header) {
	text, _ := json.Marshal(forwarded{c.Identity, c.limits}) // strings always encode
	header.Set(Header, headerVersion+base64.RawURLEncoding.EncodeToString(text))
}

// Narrow returns what is left of c's rights under a request's Header, if it has one.
func (c Caller) Narrow(header http.Header) (Caller, error) {
	values := header.Values(Header)
	if len(values) == 0 || len(c.limits) == 0 {
		return c, nil
	}
	behalf, ok := parseHeader(strings.Join(values, ","))
	if !ok {
		return Caller{}, api.Errorf(api.CodeBadRequest, "this sidecar cannot read the header %s; leave it to followers, and upgrade full sidecars before them", Header)
	}
	c.Identity = Identity{c.Name + "/" + behalf.Name, behalf.Proof}
	c.limits = slices.Clone(c.limits)
	for _, l := range behalf.Limits {
		c.limits = append(c.limits, newLimit(l.Can, l.Feeds, l.Scopes))
	}
	return c, nil
}

func parseHeader(value string) (behalf forwarded, ok bool) {
	encoded, known := strings.CutPrefix(value, headerVersion)
	decoder := json.NewDecoder(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(encoded)))
	decoder.DisallowUnknownFields() // one would be a limit that is not enforced here
	if !known || strings.Contains(encoded, ",") || decoder.Decode(&behalf) != nil {
		return behalf, false
	}
	return behalf, len(behalf.Limits) > 0 && len(behalf.Limits) <= maxLimits && len(behalf.Name)+len(behalf.Proof) <= maxNameBytes &&
		!slices.ContainsFunc(behalf.Limits, func(l limit) bool { return len(l.Feeds) > MaxFeeds || len(l.Scopes) > filter.MaxNames })
}
