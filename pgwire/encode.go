package pgwire

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"
)

// AppendFatal appends the error that ends a connection.
func AppendFatal(dst []byte, code SQLState, message string) []byte {
	return appendMessage(dst, &pgproto3.ErrorResponse{
		Severity: "FATAL", SeverityUnlocalized: "FATAL", Code: string(code), Message: plain(message),
	})
}

// AppendError appends an error that ends a statement.
func AppendError(dst []byte, code SQLState, message, hint string) []byte {
	return appendMessage(dst, &pgproto3.ErrorResponse{
		Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: string(code), Message: plain(message), Hint: hint,
	})
}

// AppendTag appends a CommandComplete with a number of rows.
func AppendTag(dst []byte, command string, rows int64) []byte {
	return appendMessage(dst, &pgproto3.CommandComplete{CommandTag: strconv.AppendInt([]byte(command+" "), rows, 10)})
}

// AppendMessage appends a message whose body is these parts, and so many more bytes that the caller sends.
func AppendMessage(dst []byte, typ byte, more int, parts ...[]byte) []byte {
	start := len(dst)
	dst = append(dst, typ, 0, 0, 0, 0)
	for _, part := range parts {
		dst = append(dst, part...)
	}
	binary.BigEndian.PutUint32(dst[start+1:], uint32(len(dst)-start-1+more))
	return dst
}

// AppendWarning appends a notice of severity WARNING.
func AppendWarning(dst []byte, message string) []byte {
	return appendMessage(dst, &pgproto3.NoticeResponse{
		Severity: "WARNING", SeverityUnlocalized: "WARNING", Code: string(Warning), Message: plain(message),
	})
}

// AppendTerminate appends a client's goodbye.
func AppendTerminate(dst []byte) []byte { return appendMessage(dst, &pgproto3.Terminate{}) }

// WithoutChannelBinding returns a server's offer of SASL mechanisms less those
// that need TLS, or nil if msg is no such offer.
func WithoutChannelBinding(msg Message) []byte {
	var offer pgproto3.AuthenticationSASL
	if offer.Decode(msg.Body()) != nil {
		return nil
	}
	offer.AuthMechanisms = slices.DeleteFunc(offer.AuthMechanisms, BindsChannel)
	return appendMessage(nil, &offer)
}

// BindsChannel reports whether a SASL mechanism ties the login to the TLS
// certificate that the client sees.
func BindsChannel(mechanism string) bool {
	return strings.HasPrefix(mechanism, "SCRAM-") && strings.HasSuffix(mechanism, "-PLUS")
}

// plain keeps a zero byte in a user's text from ending the field.
func plain(text string) string { return strings.ReplaceAll(text, "\x00", " ") }

func appendMessage(dst []byte, msg pgproto3.Message) []byte {
	out, err := msg.Encode(dst)
	if err != nil { // only for a message of a gigabyte
		return dst
	}
	return out
}
