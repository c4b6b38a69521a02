package pgwire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
)

// maxStartupSize is PostgreSQL's own limit on a start-up packet.
const maxStartupSize = 10_000

// ErrStartupSize is the error for a packet that is too short or too long.
var ErrStartupSize = errors.New("invalid length of startup packet")

// Code is what a start-up packet asks for: one of the requests below, or a
// version of the protocol.
type Code uint32

// The requests.
const (
	CancelRequest Code = 1234<<16 | 5678
	SSLRequest    Code = 1234<<16 | 5679
	GSSENCRequest Code = 1234<<16 | 5680
)

const startupHeaderSize = 8

// Startup is a whole start-up packet, as it was sent. It is never decoded and
// encoded again, so versions and options that we do not know pass unharmed.
type Startup []byte

// ReadStartup reads one packet and not a byte more.
func ReadStartup(r io.Reader) (Startup, error) {
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(length[:])
	if size < startupHeaderSize || size > maxStartupSize+4 {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrStartupSize, size, maxStartupSize)
	}
	packet := make(Startup, size)
	_, err := io.ReadFull(r, packet[copy(packet, length[:]):])
	return packet, err
}

// Code returns what the packet asks for.
func (s Startup) Code() Code { return Code(binary.BigEndian.Uint32(s[4:])) }

// CancelKey returns the body of the BackendKeyData that a CancelRequest quotes.
func (s Startup) CancelKey() string { return string(s[startupHeaderSize:]) }

func (s Startup) hasParameters() bool {
	return s.Code()>>16 == 3 && bytes.HasSuffix(s[startupHeaderSize:], []byte{0, 0})
}

func (s Startup) parameters() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for f := Read(s[startupHeaderSize:]); s.hasParameters(); {
			name, value := f.Text(), f.Text()
			if len(name) == 0 || !f.OK() || !yield(string(name), string(value)) {
				return
			}
		}
	}
}

// Parameter returns the last value given for name, or "".
func (s Startup) Parameter(name string) (value string) {
	for n, v := range s.parameters() {
		if n == name {
			value = v
		}
	}
	return value
}

// Database returns the database that the client will get.
func (s Startup) Database() string {
	if database := s.Parameter("database"); database != "" {
		return database
	}
	return s.Parameter("user")
}

// Replication reports whether the client asks for a replication connection.
func (s Startup) Replication() bool {
	switch strings.ToLower(s.Parameter("replication")) {
	case "", "0", "of", "off", "n", "no", "f", "fa", "fal", "fals", "false":
		return false
	}
	return true
}

// Setting returns the value that the packet gives a setting. As in PostgreSQL, a
// parameter of its own beats a switch in "options".
func (s Startup) Setting(name string) (value string, found bool) {
	previous := ""
	for _, word := range splitOptions(s.Parameter("options")) {
		assignment := word
		if previous != "-c" {
			assignment = ""
			if strings.HasPrefix(word, "-c") || strings.HasPrefix(word, "--") {
				assignment = word[2:]
			}
		}
		if n, v, ok := strings.Cut(assignment, "="); ok && strings.EqualFold(n, name) {
			value, found = v, true
		}
		previous = word
	}
	for n, v := range s.parameters() {
		if strings.EqualFold(n, name) {
			value, found = v, true
		}
	}
	return value, found
}

// splitOptions splits at white space; a backslash makes the next byte ordinary.
func splitOptions(options string) (words []string) {
	var word []byte
	for i := 0; i < len(options); i++ {
		switch c := options[i]; {
		case c == '\\' && i+1 < len(options):
			i++
			word = append(word, options[i])
		case c != ' ' && (c < '\t' || c > '\r'):
			word = append(word, c)
		case len(word) > 0:
			words, word = append(words, string(word)), word[:0]
		}
	}
	return append(words, string(word))
}

// With returns the packet with one more parameter, or as it is if the server
// would refuse it then.
func (s Startup) With(name, value string) Startup {
	longer := slices.Concat(s[:len(s)-1], Startup(name+"\x00"+value+"\x00\x00"))
	if !s.hasParameters() || len(longer) > maxStartupSize {
		return s
	}
	binary.BigEndian.PutUint32(longer, uint32(len(longer)))
	return longer
}
