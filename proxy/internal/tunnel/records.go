package tunnel

const (
	// Handshake is the first byte of a TLS stream: the type of its first record.
	Handshake = 0x16
	// A record's header is its type, two bytes of version and two of length.
	headerSize, lengthAt = 5, 3
)

// records follows the boundaries of the records in a stream.
type records struct {
	// begun is false while what precedes TLS passes: the answer to an SSLRequest.
	begun bool
	// header counts the bytes seen of the current record's header. Once that is
	// whole, body is what remains of the record.
	header, body int
}

// next consumes data up to the end of a record, and returns how much that is.
func (r *records) next(data []byte) (n int) {
	for ; r.header < headerSize && n < len(data); n++ {
		if r.begun = r.begun || data[n] == Handshake; !r.begun {
			continue
		}
		if r.header >= lengthAt {
			r.body = r.body<<8 | int(data[n])
		}
		r.header++
	}
	if r.header < headerSize {
		return n
	}
	taken := min(r.body, len(data)-n)
	if r.body -= taken; r.body == 0 {
		r.header = 0
	}
	return n + taken
}
