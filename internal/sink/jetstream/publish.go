package jetstream

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/sink/naming"
	"github.com/gapless-feed/gapless/internal/store"
)

const (
	// maxEvents and the cursor are the most that a server takes in a batch, by default.
	maxEvents = 999
	// A server drops the connection at a line of 4,096 bytes, which has the subject and a few more words.
	maxSubjectBytes = 3_900
	// headerBytes is more than the headers of an event take.
	headerBytes = 96

	// idLetters keep apart the batches that are open at one time. Every message stores them.
	idLetters = 10

	batchIDHeader       = "Nats-Batch-Id"
	batchSequenceHeader = "Nats-Batch-Sequence"
	batchCommitHeader   = "Nats-Batch-Commit"

	codeBatchTooLarge     js.ErrorCode = 10199
	codeStoreFailed       js.ErrorCode = 10077
	codeWrongLastSequence js.ErrorCode = 10164
)

type conn struct {
	*Destination
	server *nats.Conn
	api    js.JetStream
	// answers gets those to each batch's first and last message. Any error among them ends the connection's use.
	answers *nats.Subscription

	names *naming.Names
	// last is the sequence of the stream's latest cursor; 0 if it has none.
	last uint64
	// committed counts the events of the latest batch that was ended.
	committed  int
	stream     js.Stream
	tidiedAt   time.Time
	maxMessage int
}

func (c *conn) Resume(ctx context.Context, schema naming.Schema) (_ *store.Checkpoint, err error) {
	if c.names, err = c.bind(schema); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if c.stream, err = c.openStream(ctx); err != nil {
		return nil, c.explain(err)
	}
	c.maxMessage = int(c.server.MaxPayload())
	if limit := c.stream.CachedInfo().Config.MaxMsgSize; limit > 0 {
		c.maxMessage = min(c.maxMessage, int(limit))
	}
	// A replica may answer with an old cursor. The first write then fails, and this is read again.
	message, err := c.stream.GetLastMsgForSubject(ctx, c.cursor)
	if errors.Is(err, js.ErrMsgNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, c.explain(err)
	}
	state, err := delivery.DecodeState(message.Data, "the last message on "+c.cursor)
	c.last = message.Sequence
	c.tidy(ctx)
	return &state.Checkpoint, err
}

// Fit takes all, since Write keeps the server busier with several batches than with one at a time.
func (c *conn) Fit(events []feed.Event) int { return len(events) }

func (c *conn) Close() { c.server.Close() }

// Write sends each batch's events while the server commits the batch before. Only a
// cursor has to wait, since it names the sequence of the one that it replaces.
func (c *conn) Write(ctx context.Context, piece delivery.Piece) error {
	if !piece.Moved {
		return c.explain(c.connected())
	}
	if piece.Skip {
		piece.Events = nil
	}
	// All are made first, so that nothing is sent of a piece that is refused.
	messages, err := c.messages(piece.Events)
	if err != nil {
		return err
	}
	for at, events, first := piece.From, piece.Events, true; first || len(events) > 0; first = false {
		count, next := min(len(events), c.perBatch), c.newBatch()
		if at.Done = at.Done.Union(feed.IDsOf(events[:count])); count == len(events) {
			at = piece.Checkpoint
		}
		for i := range messages[:count] {
			if err := next.add(&messages[i]); err != nil {
				return err
			}
		}
		if !first {
			if err := c.awaitCommit(ctx); err != nil {
				return err
			}
		}
		events, messages = events[count:], messages[count:]
		if err := next.commit(at); err != nil {
			return err
		}
	}
	if err = c.awaitCommit(ctx); err == nil && piece.Whole {
		c.perBatch = c.serverLimit
		c.tidy(ctx)
	}
	return err
}

// batch is one atomic batch on its way.
type batch struct {
	*conn
	header nats.Header
	sent   int
}

func (c *conn) newBatch() *batch {
	return &batch{conn: c, header: nats.Header{batchIDHeader: {rand.Text()[:idLetters]}, batchSequenceHeader: {""}}}
}

func (b *batch) add(message *nats.Msg) error {
	if b.sent++; b.sent == 1 { // what is wrong with the stream shows here; the commit then only says that the batch is incomplete
		message.Reply = b.answers.Subject
	}
	b.header[batchSequenceHeader][0], message.Header = strconv.Itoa(b.sent), b.header
	return b.explain(b.server.PublishMsg(message))
}

// commit ends the batch with a cursor.
func (b *batch) commit(at store.Checkpoint) error {
	b.header.Set(batchCommitHeader, "1")
	b.header.Set(js.ExpectedLastSubjSeqHeader, strconv.FormatUint(b.last, 10))
	b.committed = b.sent
	return b.add(&nats.Msg{Subject: b.cursor, Data: delivery.State{Checkpoint: at}.Encode(), Reply: b.answers.Subject})
}

func (c *conn) connected() error {
	if c.server.IsClosed() {
		return nats.ErrConnectionClosed
	}
	return nil
}

func (c *conn) messages(events []feed.Event) ([]nats.Msg, error) {
	messages, text := make([]nats.Msg, len(events)), make([]byte, 0, feed.SizeOf(events))
	var subject []byte
	var latest string
	for i := range events {
		change, start := c.names.Read(events[i].Row), len(text)
		var err error
		if subject, err = c.names.Append(subject[:0], &change); err != nil {
			return nil, err
		}
		if string(subject) != latest {
			latest = string(subject)
		}
		switch text = delivery.AppendEvent(text, &events[i]); {
		case len(subject) > maxSubjectBytes:
			return nil, delivery.Refusef("its subject has %d bytes, and NATS takes %d", len(subject), maxSubjectBytes)
		case len(text)-start+headerBytes > c.maxMessage:
			return nil, delivery.Refusef("it has %d bytes with its headers, and the server's max_payload or the stream's max_msg_size is %d", len(text)-start+headerBytes, c.maxMessage)
		}
		messages[i] = nats.Msg{Subject: latest, Data: text[start:]}
	}
	return messages, nil
}

func (c *conn) awaitCommit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		message, err := c.answers.NextMsgWithContext(ctx)
		if err != nil {
			return c.explain(err)
		} else if len(message.Data) == 0 { // a first message was taken
			continue
		}
		var answer struct {
			js.PubAck
			Error *js.APIError `json:"error"`
		}
		switch err := json.Unmarshal(message.Data, &answer); {
		case err != nil || answer.Error == nil && answer.Stream != c.settings.Stream:
			return fmt.Errorf("something other than stream %s answers on %s; give the sink a subject of its own", c.settings.Stream, c.settings.Subject.Wildcard())
		case answer.Error == nil:
			c.last = answer.Sequence
			return nil
		case answer.Error.ErrorCode == codeBatchTooLarge && c.perBatch > 1:
			c.perBatch /= 2
			c.serverLimit = c.perBatch
			return fmt.Errorf("the server's max_batch_size is lower than usual; trying %d events at a time", c.perBatch)
		case answer.Error.ErrorCode == codeStoreFailed:
			c.perBatch = max(c.committed/2, 1)
			return fmt.Errorf("stream %s takes no more (%s); let its consumers catch up, or raise its limits", c.settings.Stream, answer.Error.Description)
		case answer.Error.ErrorCode == js.JSErrCodeStreamWrongLastSequence, answer.Error.ErrorCode == codeWrongLastSequence:
			return fmt.Errorf("the cursor in stream %s is not the one that this sidecar last saw, so it is read again", c.settings.Stream)
		}
		return c.explain(answer.Error)
	}
}
