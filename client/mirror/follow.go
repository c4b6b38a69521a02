package mirror

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/rawjson"
)

// A mirror changes drafts of its tables. They become visible together, and only after a
// batch that leaves nothing more, since only then do they hold whole transactions.

func (m *Mirror) load(_ context.Context, rows iter.Seq2[client.Row, error]) (err error) {
	defer func() {
		if _, unfit := errors.AsType[*RowError](err); unfit {
			m.unfit(err)
		}
	}()
	for _, d := range m.drafts {
		d.clear()
	}
	for row, err := range rows {
		switch {
		case err != nil:
			return err
		case row.Error != "":
			return &RowError{Table: row.Table, Key: string(row.Key), Problem: row.Error + "; exclude that column, or change the row"}
		}
		if err := m.change(change{table: []byte(row.Table), op: opInsert, key: row.Key, data: row.Row}); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mirror) apply(_ context.Context, batch client.Batch) error {
	for _, event := range batch.Events {
		err := m.change(parseChange(event.Row))
		if event.Error != "" {
			err = errors.New(event.Error)
		}
		if err != nil {
			return fmt.Errorf("event %d: %w: %w", event.ID, err, client.ErrReload)
		}
	}
	if !batch.More {
		m.publish()
	}
	return nil
}

func (m *Mirror) publish() {
	now := &instant{places: m.places, versions: make([]version, len(m.drafts))}
	for place, d := range m.drafts {
		now.versions[place] = d.commit()
	}
	m.visible.Store(now)
	for _, d := range m.drafts {
		d.announce(View{now})
	}
}

// op is what an event does.
type op uint8

const (
	opUnknown op = iota
	opInsert
	opDelete
	opTruncate
)

var ops = map[string]op{"insert": opInsert, "update": opInsert, "delete": opDelete, "truncate": opTruncate}

// change is a row of the change table. key and data are JSON.
type change struct {
	table     []byte
	op        op
	key, data []byte
}

func parseChange(row []byte) (c change) {
	for name, value := range rawjson.Members(row) {
		switch string(name) {
		case "table":
			c.table, _ = rawjson.Text(value)
		case "op":
			text, _ := rawjson.Text(value)
			c.op = ops[string(text)]
		case "key":
			c.key = value
		case "data":
			c.data = value
		}
	}
	return c
}

func (m *Mirror) change(c change) error {
	place, held := m.named[string(c.table)]
	switch {
	case !held || c.op == opUnknown:
		return errors.New("it is no change to one of the mirror's tables; check that the feed is from gapless track")
	case c.op == opInsert:
		return m.drafts[place].put(c.key, c.data)
	case c.op == opDelete:
		return m.drafts[place].delete(c.key)
	}
	m.drafts[place].clear()
	return nil
}
