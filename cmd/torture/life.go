package main

import (
	"fmt"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// origin is how a subscriber starts, and starts again when told to reload.
type origin string

const (
	fromSnapshot origin = "snapshot"
	fromOldest   origin = api.CursorOldest
	fromNow      origin = api.CursorNow
)

// unknownTxn is that of an event which a packed one stands for.
const unknownTxn txnID = -1

// life is all that one subscriber was told, from a load until an order to reload
// or the end of the round.
type life struct {
	subscriber string
	origin     origin
	ordered    bool
	// answers starts with the load.
	answers  []answer
	received map[int64]delivery
	highest  int64
	cursor   string
	// undoubted is the last cursor before the present doubt began, if there is any doubt.
	undoubted string
	// refusal is the order to reload, if one came, and refused is when.
	refusal *api.Error
	refused moment
	// final says that the last answer came after every transaction had ended.
	final bool
	// faults are those that show without the database.
	faults []violation
}

type answer struct {
	span
	// complete says that it left the subscriber with all that had committed at one instant.
	complete bool
	// fresh says that this instant was after the request.
	fresh bool
	// doubt is the ids that its cursor marks as either open or pruned.
	doubt idset.Set
}

type delivery struct {
	txn    txnID
	answer int
}

func (l *life) fault(kind violationKind, format string, args ...any) {
	l.faults = append(l.faults, l.violation(kind, format, args...))
}

func (l *life) violation(kind violationKind, format string, args ...any) violation {
	return violation{kind, fmt.Sprintf("%s, loaded from %s at %v: ", l.subscriber, l.origin, l.answers[0].to) + fmt.Sprintf(format, args...)}
}

// row is what the checker needs of a row of the event table.
type row struct {
	ID  int64 `json:"id"`
	Txn txnID `json:"txn"`
}

// hold takes in one event of the latest answer.
func (l *life) hold(id int64, txn txnID) {
	if _, held := l.received[id]; held {
		l.fault(doubled, "id %d came again at %v", id, l.answers[len(l.answers)-1].to)
		return
	}
	l.received[id] = delivery{txn, len(l.answers) - 1}
	l.highest = max(l.highest, id)
}

func (l *life) apply(batch api.Batch, when span, fresh bool) {
	given, err := cursor.Parse(batch.Cursor)
	if err != nil {
		l.fault(malformed, "%v: %s", err, batch.Cursor)
	}
	l.answers = append(l.answers, answer{
		span: when, complete: !batch.More && !l.ordered, fresh: fresh && !batch.More, doubt: given.Doubt.Intersect(given.Needs()),
	})
	if given.Doubt.Empty() {
		l.undoubted = ""
	} else if l.undoubted == "" {
		l.undoubted = l.cursor
	}
	l.cursor = batch.Cursor
	var previous int64
	if l.ordered {
		previous = l.highest
	}
	var listed idset.Builder
	for _, event := range batch.Events {
		var r row
		if err := decode(event.Row, &r); err != nil || r.ID != event.ID || event.ID <= previous {
			l.fault(malformed, "event %d came after %d, with the row %s", event.ID, previous, event.Row)
		}
		previous = event.ID
		l.hold(event.ID, r.Txn)
		listed.Add(event.ID)
		for _, packed := range event.IDs.Minus(idset.Of(event.ID)).Ranges() {
			listed.AddRange(packed)
			for id := packed.Lo; id <= packed.Hi; id++ {
				l.hold(id, unknownTxn)
			}
		}
	}
	if ids := listed.Set(); !ids.Equal(batch.IDs) {
		l.fault(malformed, "a batch claimed the ids %v but held %v", batch.IDs, ids)
	}
}
