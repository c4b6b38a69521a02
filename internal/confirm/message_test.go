package confirm

import (
	"reflect"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
)

// Sidecars of different releases share a database during an upgrade.
const goldenPayload = `gapless 1 AB12 7 11000
hello
join seat=public.events/caf%C3%A9+1/a%2Fb
ask round=3 table=app.%22Events%22 name=a name=b
answer to=CD34 round=3 seat=t/a/
claim to=CD34 owner=EF56 ms=1500 flag=1 seat=t/a/1
breach generation=ffffffffffffffff epoch=2
join oid=16384 seat=t/a/1
rename ms=1500 was=app.t now=t
ask round=4 after=1700000000000000.4294967295.731`

func TestPayloadFormat(t *testing.T) {
	m := message{version: 1, from: "AB12", serial: 7, horizon: 11 * time.Second, records: []record{
		{kind: kindHello},
		{kind: kindJoin, subscribers: []subscriberID{{table, Member{"café 1", "a/b"}}}},
		{kind: kindAsk, round: 3, scope: scope{table: `app."Events"`, names: []string{"a", "b"}}},
		{kind: kindAnswer, to: "CD34", round: 3, subscribers: []subscriberID{{"t", Member{Name: "a"}}}},
		{kind: kindClaim, to: "CD34", owner: "EF56", span: 1500 * time.Millisecond, flag: true, subscribers: []subscriberID{{"t", Member{"a", "1"}}}},
		{kind: kindBreach, generation: 1<<64 - 1, epoch: 2},
		{kind: kindJoin, oid: 16384, subscribers: []subscriberID{{"t", Member{"a", "1"}}}},
		{kind: kindRename, span: 1500 * time.Millisecond, rename: rename{"app.t", "t"}},
		{kind: kindAsk, round: 4, scope: scope{after: cursor.Instant{Started: 1700000000000000, Life: 1<<32 - 1, Ended: 731}}},
	}}
	if got := m.encode(); len(got) != 1 || got[0] != goldenPayload {
		t.Errorf("encoded as %q", got)
	}
	if got, err := decode(goldenPayload); err != nil || !reflect.DeepEqual(got, m) {
		t.Errorf("decoded as %+v, %v", got, err)
	}
}

func TestGarbageIsRefused(t *testing.T) {
	for _, payload := range []string{
		"", "hello", "gapless 1 a 1", "gapless x a 1 1", "gapless 1  1 1", "gapless 1 a 1 -1", "gapless 1 a 1 99999999999999999",
		"gapless 1 a 1 1\njoin seat=a/b", "gapless 1 a 1 1\nask name=%zz", "gapless 1 a 1 1\nbye ms=soon",
		"gapless 1 a 1 1\nbreach generation=1 epoch=4294967296", "gapless 1 a 1 1\nask after=1.2",
	} {
		if m, err := decode(payload); err == nil {
			t.Errorf("%q decoded as %+v", payload, m)
		}
	}
}

func FuzzPayload(f *testing.F) {
	f.Add(goldenPayload)
	f.Add("gapless 1 s2 1 5\nleave owner=s1 seat=public.events/alice/1\nbye\nanswer round=1\nnew kind=1")
	f.Fuzz(func(t *testing.T, payload string) {
		w := newWorld(t)
		a := w.start(lease)
		a.request(alice, 0)
		a.write()
		m, err := decode(payload)
		if err != nil {
			return
		}
		if err := a.hear(w.now, m); err != nil {
			t.Fatal(err)
		}
		a.step()
	})
}
