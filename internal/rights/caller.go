package rights

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/gapless-feed/gapless/internal/api"
)

// Caller is who sent a request, and what they may do. The zero value may do nothing.
type Caller struct {
	Identity
	// limits has one for each token on the request's way. All of them must agree.
	limits []limit
}

// Identity tells one token's requests from another's.
type Identity struct {
	// Name is the token's. Through a follower it is the follow token's, a slash and the token's.
	Name string `json:"name"`
	// Proof is derived from the token's secret, and must be kept as secret.
	Proof string `json:"proof"`
}

// Is reports whether two requests came with one token. Its name outlasts a new
// secret, and its secret outlasts a move between a follower and a full sidecar.
func (i Identity) Is(other Identity) bool { return i.Name == other.Name || i.Proof == other.Proof }

// Anyone is the caller of a sidecar that has no token.
func Anyone() Caller { return anyone }

// anyone has a proof of this process's own, so that a follower's callers stay the same
// to a full sidecar when the follow token is replaced.
var anyone = Caller{Identity{"(anyone)", rand.Text()}, []limit{{Can: []Right{Admin}}}}

// Can reports whether the caller has a right.
func (c Caller) Can(right Right) bool {
	return c.every(func(l limit) bool { return l.allows(right) })
}

// Covers reports whether the caller may use a feed, or know that it exists.
func (c Caller) Covers(feed string) bool {
	return c.every(func(l limit) bool { return l.covers(feed) })
}

// CoversAll reports whether the caller is not limited to some feeds.
func (c Caller) CoversAll() bool {
	return c.every(func(l limit) bool { return len(l.Feeds) == 0 })
}

func (c Caller) every(agrees func(limit) bool) bool {
	return len(c.limits) > 0 && !slices.ContainsFunc(c.limits, func(l limit) bool { return !agrees(l) })
}

// Scopes returns the scopes that a request reads: those that it asks for, or else all of the
// caller's. It is empty for every scope. The error is the API's refusal.
func (c Caller) Scopes(asked []string) ([]string, error) {
	hidden := func(scope string) bool { return !c.every(func(l limit) bool { return l.sees(scope) }) }
	if i := slices.IndexFunc(asked, hidden); i >= 0 {
		return nil, api.Errorf(api.CodeForbidden, "token %q may not read scope %.100q; leave it out, or add it to scopes for %s", c.Name, asked[i], c.tokens())
	}
	limited := slices.IndexFunc(c.limits, func(l limit) bool { return len(l.Scopes) > 0 })
	if len(asked) > 0 || limited < 0 {
		return asked, nil
	}
	if own := slices.DeleteFunc(slices.Clone(c.limits[limited].Scopes), hidden); len(own) > 0 {
		return own, nil
	}
	return nil, api.Errorf(api.CodeForbidden, "token %q may read no scope; list one in scopes for %s", c.Name, c.tokens())
}

// SameScopes reports whether two callers were given the same scopes.
func (c Caller) SameScopes(other Caller) bool {
	return slices.EqualFunc(c.limits, other.limits, limit.sameScopes)
}

// SameRights reports whether two callers were given the same rights, feeds and scopes.
func (c Caller) SameRights(other Caller) bool {
	return slices.EqualFunc(c.limits, other.limits, limit.equal)
}

// Check returns the API's refusal unless the caller has all of these rights.
func (c Caller) Check(needed ...Right) error {
	for _, right := range needed {
		if !c.Can(right) {
			return api.Errorf(api.CodeForbidden, "token %q lacks the right %s; add it to can for %s", c.Name, right, c.tokens())
		}
		if right == Monitor && !c.every(func(l limit) bool { return len(l.Scopes) == 0 }) {
			return api.Errorf(api.CodeForbidden, "token %q is limited to scopes, and this route counts the events of all; use a token with no scopes", c.Name)
		}
	}
	return nil
}

// CheckFeed returns the API's refusal unless the caller may use a feed. It goes by
// the name alone, so it does not tell whether there is such a feed.
func (c Caller) CheckFeed(feed string) error {
	if !c.Covers(feed) {
		return api.Errorf(api.CodeForbidden, "token %q may not use a feed named %.100q; check the name, or add it to feeds for %s", c.Name, feed, c.tokens())
	}
	return nil
}

func (c Caller) tokens() string {
	if len(c.limits) > 1 {
		return "both the follow token and the caller's"
	}
	return "the token"
}

type callerKey struct{}

// With returns a context that carries the caller.
func With(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// From returns the caller of a request that has been admitted.
func From(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}

// Keyring finds the caller that a secret stands for. It holds only digests, so the
// time that a lookup takes tells nothing of the secrets.
type Keyring map[[sha256.Size]byte]Caller

// Add gives a secret its rights on these feeds and scopes, or on all if none is listed.
func (k Keyring) Add(name, secret string, can []Right, feeds []string, scopes ...string) {
	proof := sha256.Sum256([]byte("gapless identity\n" + secret))
	k[sha256.Sum256([]byte(secret))] = Caller{Identity{name, hex.EncodeToString(proof[:])}, []limit{newLimit(can, feeds, scopes)}}
}

// Find returns the caller that holds a secret.
func (k Keyring) Find(secret string) (Caller, bool) {
	c, found := k[sha256.Sum256([]byte(secret))]
	return c, found
}
