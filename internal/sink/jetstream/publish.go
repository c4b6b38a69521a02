package jetstream

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/sink/naming"
	"github.com/gapless-feed/gapless/internal/store"
)

const (
	// maxEvents and the cursor are the most that a server takes in a batch, by default.
	maxEvents   = 999
	maxRowBytes = 4 << 20
	// A server drops the connection at a line of 4,096 bytes, which has the subject and a few more words.
	maxSubjectBytes = 3_900
	// headerBytes is more than the headers of an event take.
	headerBytes = 96

	batchIDHeader       = "Nats-Batch-Id"
	batchSequenceHeader = "Nats-Batch-Sequence"
	batchCommitHeader   = "Nats-Batch-Commit"

	codeBatchTooLarge     js.ErrorCode = 10199
	codeWrongLastSequence js.ErrorCode = 10164
)

type conn struct {
	*Destination
	server *nats.Conn
	api    js.JetStream
	// answers gets those to each batch's first and last message, under the batch's id.
	answers *nats.Subscription

	names *naming.Names
	// last is the sequence of the stream's latest cursor; 0 if it has none.
	last       uint64
	rollup     bool
	maxMessage int
}

func (c *conn) Resume(ctx context.Context, schema naming.Schema) (_ *store.Checkpoint, err error) {
	if c.names, err = c.settings.Subject.Bind(schema, naming.NATSSubject); err != nil {
		return nil, fmt.Errorf("subject: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stream, err := c.openStream(ctx)
	if err != nil {
		return nil, c.explain(err)
	}
	settings := stream.CachedInfo().Config
	c.rollup, c.maxMessage = settings.AllowRollup && !settings.DenyPurge, int(c.server.MaxPayload())
	if settings.MaxMsgSize > 0 {
		c.maxMessage = min(c.maxMessage, int(settings.MaxMsgSize))
	}
	// A replica may answer with an old cursor. The first write then fails, and this is read again.
	message, err := stream.GetLastMsgForSubject(ctx, c.cursor)
	if errors.Is(err, js.ErrMsgNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, c.explain(err)
	}
	state, err := delivery.DecodeState(message.Data, "the last message on "+c.cursor)
	c.last = message.Sequence
	return &state.Checkpoint, err
}

func (c *conn) Fit(events []feed.Event) int { return delivery.Within(events, maxEvents, maxRowBytes) }

func (c *conn) Close() { c.server.Close() }

func (c *conn) Write(ctx context.Context, piece delivery.Piece) error {
	if !piece.Moved {
		return c.explain(c.connected())
	}
	if piece.Skip {
		piece.Events = nil
	}
	// All are made first: the server would hold a batch that was begun and given up for ten seconds.
	messages, err := c.messages(piece.Events)
	if err != nil {
		return err
	}
	id := rand.Text()
	sequence, reply := []string{""}, strings.TrimSuffix(c.answers.Subject, "*")+id
	header := nats.Header{batchIDHeader: {id}, batchSequenceHeader: sequence}
	messages = append(messages, nats.Msg{Subject: c.cursor, Data: delivery.State{Checkpoint: piece.Checkpoint}.Encode(), Reply: reply})
	messages[0].Reply = reply // what is wrong with the stream shows here; the last then only says that the batch is incomplete
	for i := range messages {
		if sequence[0] = strconv.Itoa(i + 1); i == len(messages)-1 {
			header.Set(batchCommitHeader, "1")
			header.Set(js.ExpectedLastSubjSeqHeader, strconv.FormatUint(c.last, 10))
			if c.rollup {
				header.Set(js.MsgRollup, js.MsgRollupSubject)
			}
		}
		messages[i].Header = header
		if err := c.server.PublishMsg(&messages[i]); err != nil {
			return c.explain(err)
		}
	}
	return c.awaitCommit(ctx, reply)
}

func (c *conn) connected() error {
	if c.server.IsClosed() {
		return nats.ErrConnectionClosed
	}
	return nil
}

func (c *conn) messages(events []feed.Event) ([]nats.Msg, error) {
	messages, text := make([]nats.Msg, len(events), len(events)+1), make([]byte, 0, feed.SizeOf(events))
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

func (c *conn) awaitCommit(ctx context.Context, reply string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		message, err := c.answers.NextMsgWithContext(ctx)
		if err != nil {
			return c.explain(err)
		} else if message.Subject != reply || len(message.Data) == 0 {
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
		case answer.Error.ErrorCode == codeBatchTooLarge:
			return delivery.Refusef("the server's max_batch_size is too low")
		case answer.Error.ErrorCode == js.JSErrCodeStreamWrongLastSequence, answer.Error.ErrorCode == codeWrongLastSequence:
			return fmt.Errorf("the cursor in stream %s is not the one that this sidecar last saw, so it is read again", c.settings.Stream)
		}
		return c.explain(answer.Error)
	}
}
