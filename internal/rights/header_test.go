package rights_test

import (
	"encoding/base64"
	"net/http"
	"testing"

	"github.com/gapless-feed/gapless/internal/rights"
)

func holder(name, secret string, can []rights.Right, feeds ...string) rights.Caller {
	keys := rights.Keyring{}
	keys.Add(name, secret, can, feeds)
	caller, _ := keys.Find(secret)
	return caller
}

func through(t *testing.T, follower, caller rights.Caller) rights.Caller {
	t.Helper()
	header := http.Header{}
	caller.Forward(header)
	narrowed, err := follower.Narrow(header)
	if err != nil {
		t.Fatal(err)
	}
	return narrowed
}

func TestAForwardedCallerMayDoWhatBothTokensMay(t *testing.T) {
	callers := []rights.Caller{rights.Anyone()}
	for _, can := range [][]rights.Right{{rights.Read}, {rights.Wait, rights.Monitor}, {rights.Read, rights.Wait}, {rights.Admin}} {
		for _, feeds := range [][]string{nil, {"a"}, {"t_*.e", "Ü, b"}, {"t_1.e"}} {
			callers = append(callers, holder("n", "s", can, feeds...))
		}
	}
	for _, follower := range callers {
		for _, caller := range callers {
			// The second trip shows that a follower passes on a header that it was sent.
			got := through(t, rights.Anyone(), through(t, follower, caller))
			for _, right := range rights.Known() {
				if got.Can(right) != (follower.Can(right) && caller.Can(right)) {
					t.Errorf("%v through %v can %s: %v", caller, follower, right, got.Can(right))
				}
			}
			for _, feed := range []string{"a", "Ü, b", "t_1.e", "t_2.e", "other"} {
				if got.Covers(feed) != (follower.Covers(feed) && caller.Covers(feed)) {
					t.Errorf("%v through %v covers %s: %v", caller, follower, feed, got.Covers(feed))
				}
			}
		}
	}
}

func TestIdentityFollowsTheToken(t *testing.T) {
	can := []rights.Right{rights.Wait}
	fleet, cache := holder("fleet", "f", can), holder("cache", "c", can)
	for name, c := range map[string]struct {
		other rights.Caller
		same  bool
	}{
		"through a follower":        {through(t, fleet, cache), true},
		"with a new secret":         {holder("cache", "c2", can), true},
		"another token":             {fleet, false},
		"a follower's own namesake": {through(t, fleet, holder("cache", "guess", can)), false},
	} {
		if cache.Is(c.other.Identity) != c.same {
			t.Errorf("%s: the same is %v", name, !c.same)
		}
	}
}

func TestAFollowersCallersOutlastItsToken(t *testing.T) {
	can := []rights.Right{rights.Wait}
	before, after := through(t, holder("old", "o", can), rights.Anyone()), through(t, holder("new", "n", can), rights.Anyone())
	if !before.Is(after.Identity) {
		t.Error("a replaced follow token would lose its subscribers")
	}
}

func TestAHeaderThatIsNotUnderstoodIsRefused(t *testing.T) {
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	good := "1." + encode(`{"limits":[{"can":["read"]}]}`)
	if _, err := rights.Anyone().Narrow(http.Header{rights.Header: {good}}); err != nil {
		t.Fatal(err)
	}
	for _, values := range [][]string{
		{""}, {"admin"}, {"2" + good[1:]}, {good, good}, {"1." + encode(`{}`)}, {"1." + encode(`{"limits":[{"can":["read"],"tables":["7"]}]}`)},
	} {
		if got, err := rights.Anyone().Narrow(http.Header{rights.Header: values}); err == nil || got.Can(rights.Read) || got.Covers("a") {
			t.Errorf("%q gave %v, %v", values, got, err)
		}
	}
}
