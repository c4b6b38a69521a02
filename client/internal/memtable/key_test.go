package memtable

import (
	"bytes"
	"cmp"
	"testing"

	"pgregory.net/rapid"
)

func TestEncodedKeysSortAsKeysDoAndNoneIsAPrefix(t *testing.T) {
	type key struct {
		text   string
		signed int32
		pair   [2]byte
		real   float64
		count  uint
	}
	keys := rapid.Custom(func(t *rapid.T) key {
		return key{
			text:   rapid.StringOfN(rapid.RuneFrom([]rune("\x00\x01a")), 0, 2, -1).Draw(t, "text"),
			signed: rapid.Int32Range(-1, 1).Draw(t, "signed"),
			pair:   [2]byte{1, rapid.ByteMax(1).Draw(t, "pair")},
			real:   rapid.Float64().Draw(t, "real"),
			count:  rapid.Uint().Draw(t, "count"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		some := rapid.SliceOfN(keys, 20, 20).Draw(t, "keys")
		for _, a := range some {
			for _, b := range some {
				want := cmp.Or(cmp.Compare(a.text, b.text), cmp.Compare(a.signed, b.signed),
					bytes.Compare(a.pair[:], b.pair[:]), cmp.Compare(a.real, b.real), cmp.Compare(a.count, b.count))
				if bytes.Compare(Encode(a), Encode(b)) != want || (a.text != b.text && bytes.HasPrefix(Encode(a.text), Encode(b.text))) {
					t.Fatalf("%#v and %#v encode as %x and %x", a, b, Encode(a), Encode(b))
				}
			}
		}
	})
}
