package cursor

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"

	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/idset"
)

// A cursor's text is unpadded base64url of: a version byte, the fields in the
// order of String, and a CRC-32 of all that. Users store cursors, so a change
// of layout takes a new version, and Parse keeps reading the old ones.
const (
	plainVersion = 1
	// filteredVersion has a filter after the version byte. A sidecar that knows no filters
	// must refuse such a cursor, and must read every other.
	filteredVersion = 2
)

// Limits on a cursor. Released sidecars have the same, so they cannot rise in this format.
const (
	MaxTextBytes = 1 << 20
	MaxRanges    = 100_000
)

var (
	encoding      = base64.RawURLEncoding.Strict()
	snapshotShape = regexp.MustCompile(`^(\d{1,20}:\d{1,20}:(\d{1,20}(,\d{1,20})*)?)?$`)
	errDamaged    = errors.New("the cursor is damaged; send one exactly as an answer gave it, or start again from oldest or now")
)

// String returns the stored form of the cursor.
func (c Cursor) String() string {
	w := append(make(writer, 0, 96), plainVersion)
	if c.Filter != nil {
		w[0] = filteredVersion
		w.names(c.Filter.Tables())
		w.names(c.Filter.Scopes())
	}
	w.fixed(c.Generation)
	w.number(uint64(c.Timeline))
	w.number(uint64(c.SequenceFile))
	w.fixed(uint64(c.Issuer))
	w.number(c.SetupID)
	w.number(uint64(c.Partitions.Count))
	w.number(uint64(c.Partitions.Newest))
	w.offset(c.High, 0)
	w.offset(c.Issued, c.High)
	w.offset(c.Clear, c.High)
	w.mark(c.Top, c.High)
	w.mark(c.Late, c.High)
	w.flag(c.LateIsNewer)
	w.mark(c.Ahead, c.High)
	w.number(uint64(len(c.Since)))
	if c.Since != "" {
		w = append(w, c.Since...)
		w.offset(c.SinceThrough, c.High)
	}
	w.doubtOrBehind(c)
	w.open(c.Position)
	return encoding.EncodeToString(binary.BigEndian.AppendUint32(w, crc32.ChecksumIEEE(w)))
}

// Parse reads what String wrote, and refuses anything else.
func Parse(text string) (Cursor, error) {
	if len(text) > MaxTextBytes {
		return Cursor{}, fmt.Errorf("the cursor has %d bytes, over the limit of %d; send one exactly as an answer gave it", len(text), MaxTextBytes)
	}
	data, err := encoding.DecodeString(text)
	if err != nil || len(data) <= crc32.Size {
		return Cursor{}, errDamaged
	}
	data, sum := data[:len(data)-crc32.Size], data[len(data)-crc32.Size:]
	if crc32.ChecksumIEEE(data) != binary.BigEndian.Uint32(sum) {
		return Cursor{}, errDamaged
	}
	if data[0] != plainVersion && data[0] != filteredVersion {
		return Cursor{}, fmt.Errorf("the cursor has format %d and this Gapless reads up to format %d; upgrade Gapless", data[0], filteredVersion)
	}

	r := reader{data: data[1:]}
	var c Cursor
	if data[0] == filteredVersion {
		c.Filter = r.filter()
	}
	c.Generation = r.fixed()
	c.Timeline = uint32(r.number())
	c.SequenceFile = uint32(r.number())
	c.Issuer = Issuer(r.fixed())
	c.SetupID = r.number()
	c.Partitions = Partitions{Count: uint32(r.number()), Newest: uint32(r.number())}
	c.High = r.offset(0)
	c.Issued = r.offset(c.High)
	c.Clear = r.offset(c.High)
	c.Top = r.mark(c.High)
	c.Late = r.mark(c.High)
	c.LateIsNewer = r.flag()
	c.Ahead = r.mark(c.High)
	if c.Since = Snapshot(r.bytes(r.number())); c.Since != "" {
		c.SinceThrough = r.offset(c.High)
	}
	if r.flag() {
		lo, hi := r.offset(c.High), r.offset(c.High)
		if c.Doubt = idset.Between(lo, hi); c.Doubt.Empty() {
			c.Behind, c.EarlyBelow = true, lo
		}
	}
	c.Open = r.open(c.High)
	if r.failed || len(r.data) > 0 || !snapshotShape.MatchString(string(c.Since)) {
		return Cursor{}, errDamaged
	}
	return c, nil
}

type writer []byte

func (w *writer) fixed(v uint64)  { *w = binary.BigEndian.AppendUint64(*w, v) }
func (w *writer) number(v uint64) { *w = binary.AppendUvarint(*w, v) }

// offset writes id relative to base. The subtraction may wrap; reading wraps back.
func (w *writer) offset(id, base int64) { *w = binary.AppendVarint(*w, id-base) }

func (w *writer) flag(set bool) {
	if set {
		w.number(1)
	} else {
		w.number(0)
	}
}

func (w *writer) names(names []string) {
	w.number(uint64(len(names)))
	for _, name := range names {
		w.number(uint64(len(name)))
		*w = append(*w, name...)
	}
}

func (w *writer) mark(m Mark, base int64) {
	w.flag(m.Exists())
	if m.Exists() {
		w.offset(m.ID, base)
		w.fixed(m.Hash)
		w.number(uint64(m.Xmin))
	}
}

// doubtOrBehind writes one range. EarlyBelow is the start of an empty one, which
// the first release reads as no doubt.
func (w *writer) doubtOrBehind(c Cursor) {
	w.flag(c.Behind || !c.Doubt.Empty())
	switch {
	case c.Behind:
		start := max(c.EarlyBelow, idset.MinID+1)
		w.offset(start, c.High)
		w.offset(start-1, c.High)
	case !c.Doubt.Empty():
		w.offset(c.Doubt.Min(), c.High)
		w.offset(c.Doubt.Max(), c.High)
	}
}

// open writes the open ranges from the highest down, as runs of (repeats,
// distance below the previous range, width). A sequence that steps by 3 leaves
// evenly spaced gaps, which make one run.
func (w *writer) open(p Position) {
	type shape struct{ distance, width uint64 }
	var run shape
	var repeats uint64
	flush := func() {
		if repeats > 0 {
			w.number(repeats)
			w.number(run.distance)
			w.number(run.width)
		}
	}
	above := p.High
	for _, r := range slices.Backward(p.Open.Ranges()) {
		if next := (shape{uint64(above - r.Hi), uint64(r.Hi - r.Lo)}); next != run {
			flush()
			run, repeats = next, 0
		}
		repeats++
		above = r.Lo
	}
	flush()
}

// reader yields zeros after a fault, so callers test failed once, at the end.
type reader struct {
	data   []byte
	failed bool
}

func (r *reader) fail() { r.data, r.failed = nil, true }

func (r *reader) bytes(n uint64) []byte {
	if n > uint64(len(r.data)) {
		r.fail()
		return nil
	}
	taken := r.data[:n]
	r.data = r.data[n:]
	return taken
}

func (r *reader) fixed() uint64 {
	var word [8]byte
	copy(word[:], r.bytes(8))
	return binary.BigEndian.Uint64(word[:])
}

func (r *reader) number() uint64 {
	v, n := binary.Uvarint(r.data)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.data = r.data[n:]
	return v
}

func (r *reader) offset(base int64) int64 {
	zigzag := r.number()
	return base + (int64(zigzag>>1) ^ -int64(zigzag&1))
}

func (r *reader) flag() bool { return r.number() != 0 }

func (r *reader) names() (names []string) {
	for count := r.number(); uint64(len(names)) < count && !r.failed && len(names) <= filter.MaxNames; {
		names = append(names, string(r.bytes(r.number())))
	}
	return names
}

func (r *reader) filter() *filter.Filter {
	f, err := filter.New(r.names(), r.names())
	if f == nil || err != nil {
		r.fail()
	}
	return f
}

func (r *reader) mark(base int64) Mark {
	if !r.flag() {
		return Mark{}
	}
	m := Mark{ID: r.offset(base), Hash: r.fixed(), Xmin: uint32(r.number())}
	if !m.Exists() {
		r.fail()
	}
	return m
}

func (r *reader) open(above int64) idset.Set {
	var open idset.Builder
	for count := 0; len(r.data) > 0; {
		repeats, distance, width := r.number(), r.number(), r.number()
		for range repeats {
			hi := above - int64(distance)
			lo := hi - int64(width)
			if count++; count > MaxRanges || hi >= above || lo > hi {
				r.fail()
				return idset.Set{}
			}
			open.AddRange(idset.Range{Lo: lo, Hi: hi})
			above = lo
		}
	}
	return open.Set()
}
