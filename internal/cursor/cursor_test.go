package cursor

import (
	"encoding/binary"
	"hash/crc32"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/idset"
)

// version1 is a stored cursor that uses every field. It must parse for ever.
const version1 = "AQEjRWeJq83vAoGAAf7cuph2VDIRuWADkIAB0A8GEwEAAAAAAAAAAE3bBQH_DgAAAAAAAABjgNCs8w4BAQQAAAAAAAAAN94FDzczMDo3MzU6NzMxLDczM7EPAc0Ppw8BAwABAgABzwcZcOdRlQ"

var version1Value = Cursor{
	Position: Position{High: 1000, Open: idset.FromRanges(idset.Range{Lo: -5, Hi: 20}, idset.Range{Lo: 995, Hi: 995}, idset.Range{Lo: 997, Hi: 997})},
	History:  History{Generation: 0x0123_4567_89ab_cdef, Timeline: 2, SequenceFile: 16385},
	Marks:    Marks{Top: Mark{ID: 1000, Hash: 77, Xmin: 731}, Late: Mark{ID: 40, Hash: 99, Xmin: 4_000_000_000}, LateIsNewer: true},
	Ahead:    Mark{ID: 1002, Hash: 55, Xmin: 734},
	Issuer:   0xfedc_ba98_7654_3211, SetupID: 12345, Issued: 1003, Clear: 990,
	Partitions: Partitions{Count: 3, Newest: 16400}, Doubt: idset.Between(1, 20),
	Since: "730:735:731,733", SinceThrough: 15,
}

func TestVersion1StillParses(t *testing.T) {
	if got, err := Parse(version1); err != nil || !reflect.DeepEqual(got, version1Value) {
		t.Errorf("got %+v, %v; today's form is %s", got, err, version1Value)
	}
}

func TestAFilterTakesVersion2(t *testing.T) {
	const version2 = "AgEFdXNlcnMCAAI0MgEjRWeJq83vAoGAAf7cuph2VDIRuWADkIAB0A8GEwEAAAAAAAAAAE3bBQH_DgAAAAAAAABjgNCs8w4BAQQAAAAAAAAAN94FDzczMDo3MzU6NzMxLDczM7EPAc0Ppw8BAwABAgABzwcZYzvzJg"
	filtered := version1Value
	filtered.Filter, _ = filter.New([]string{"users"}, []string{"42", ""})
	if got, err := Parse(version2); err != nil || !reflect.DeepEqual(got, filtered) {
		t.Errorf("got %+v, %v; today's form is %s", got, err, filtered)
	}
	if version1Value.String() != version1 {
		t.Errorf("a cursor with no filter is now %s", version1Value)
	}
}

func TestDamageIsRefused(t *testing.T) {
	for i := range version1 {
		other := "A"
		if version1[i] == 'A' {
			other = "B"
		}
		for _, text := range []string{version1[:i], version1[:i] + other + version1[i+1:], version1[:i] + version1[i+1:]} {
			if _, err := Parse(text); err == nil {
				t.Errorf("%s was accepted", text)
			}
		}
	}
	if _, err := Parse(seal([]byte{filteredVersion + 1, 0})); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later format gave %v", err)
	}
}

func TestSizeOfOpenRanges(t *testing.T) {
	var even, uneven idset.Builder
	for i := range int64(MaxRanges) {
		even.AddRange(idset.Range{Lo: 3 * i, Hi: 3*i + 1})
		uneven.Add(1000*i + i*i%997)
	}
	for limit, open := range map[int]idset.Set{120: even.Set(), MaxTextBytes: uneven.Set()} {
		c := Cursor{Position: Position{High: 1e12, Open: open}}
		if got, err := Parse(c.String()); err != nil || !got.Open.Equal(open) || len(c.String()) > limit {
			t.Errorf("%d bytes, against a limit of %d: %v", len(c.String()), limit, err)
		}
		c.Open = c.Open.Union(idset.Of(-7))
		if _, err := Parse(c.String()); err == nil {
			t.Error("too many ranges were accepted")
		}
	}
}

func TestAdvanceKeepsWhatWasSkipped(t *testing.T) {
	p := Position{High: 10, Open: idset.Of(4, 7)}.Advance(idset.Of(4, 11, 14))
	if p.High != 14 || p.Open.String() != "7,12-13" {
		t.Errorf("got %d with %s open", p.High, p.Open)
	}
	ahead, behind := Cursor{Position: p}, Cursor{Position: Position{High: 11, Open: idset.Of(7)}}
	elsewhere := behind
	elsewhere.Timeline++
	if !ahead.Covers(behind) || behind.Covers(ahead) || ahead.Covers(elsewhere) {
		t.Error("Covers is wrong")
	}
}

func TestSnapshotsCountEndedTransactions(t *testing.T) {
	for snapshot, want := range map[Snapshot]Ended{"": 0, "735:735:": 735, "730:735:730": 734, "730:735:730,733": 733, "1:1:1,1,1": 0} {
		if got := snapshot.Ended(); got != want || snapshot.Short().Ended() != want {
			t.Errorf("%q counts %d, and as %q %d; want %d", snapshot, got, snapshot.Short(), snapshot.Short().Ended(), want)
		}
	}
}

func TestSnapshotThroughARowsXmin(t *testing.T) {
	for _, c := range []struct {
		whole Snapshot
		xmin  uint32
		want  Snapshot
	}{
		{"730:735:731,733", 732, "730:733:731"},
		{"730:735:731,733", 700, "701:701:"},
		{"730:735:731,733", 900, "730:735:731,733"},
		{"4294967300:4294967300:", 4294967290, "4294967291:4294967291:"},
		{"730:735:", 2, ""},
		{"", 732, ""},
	} {
		if got := c.whole.Through(c.xmin); got != c.want {
			t.Errorf("%q through %d is %q, want %q", c.whole, c.xmin, got, c.want)
		}
	}
}

func TestOnlyNewIssuersTellTheirServersLife(t *testing.T) {
	if life, known := NewIssuer(7, 0xffff_ffff).Life(); life != 7 || !known {
		t.Errorf("got life %d, known %v", life, known)
	}
	if _, known := version1Value.Issuer.Life(); known {
		t.Error("a random issuer passed for a life")
	}
}

func seal(body []byte) string {
	return encoding.EncodeToString(binary.BigEndian.AppendUint32(slices.Clip(body), crc32.ChecksumIEEE(body)))
}

// FuzzParse gives each input a good checksum, which would otherwise stop them all.
func FuzzParse(f *testing.F) {
	for _, c := range []Cursor{{}, version1Value, {Behind: true, EarlyBelow: 7}, {Position: Position{High: idset.MaxID, Open: idset.Between(idset.MinID, 0)}}} {
		data, _ := encoding.DecodeString(c.String())
		f.Add(data[:len(data)-crc32.Size])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		c, err := Parse(seal(body))
		if err != nil {
			return
		}
		if !c.Open.Empty() && c.Open.Max() >= c.High {
			t.Errorf("%s is open below %d", c.Open, c.High)
		}
		if again, err := Parse(c.String()); err != nil || !reflect.DeepEqual(again, c) {
			t.Errorf("%+v came back as %+v, %v", c, again, err)
		}
	})
}
