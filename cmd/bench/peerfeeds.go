package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/config"
)

// pgoutput reads logical replication straight from the server.
func pgoutput(ctx context.Context, db *database, _ *relay) (follow, error) {
	if err := db.exec(ctx, "CREATE PUBLICATION events FOR TABLE events"); err != nil {
		return nil, err
	}
	conn, err := pgconn.Connect(ctx, db.dsn()+"&replication=database")
	if err != nil {
		return nil, err
	}
	_, err = pglogrepl.CreateReplicationSlot(ctx, conn, db.name, "pgoutput", pglogrepl.CreateReplicationSlotOptions{Temporary: true})
	if err == nil {
		err = pglogrepl.StartReplication(ctx, conn, db.name, 0,
			pglogrepl.StartReplicationOptions{PluginArgs: []string{"proto_version '1'", "publication_names 'events'"}})
	}
	// Closing the socket ends a read; a context for each message would cost the peer time.
	context.AfterFunc(ctx, func() { _ = conn.Conn().Close() })
	return func(_ context.Context, into *tally) error {
		r := replica{conn: conn, into: into}
		for {
			if err := r.receive(context.Background()); err != nil {
				return err
			}
		}
	}, err
}

// replica decodes a replication stream.
type replica struct {
	conn *pgconn.PgConn
	into *tally
	// pending is the ids of the transaction being received.
	pending []int64
	applied pglogrepl.LSN
}

func (r *replica) receive(ctx context.Context) error {
	message, err := r.conn.ReceiveMessage(ctx)
	if err != nil {
		return err
	}
	data, ok := message.(*pgproto3.CopyData)
	if !ok {
		return fmt.Errorf("unexpected replication message %+v", message)
	}
	if data.Data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data.Data[1:])
		if err != nil || !keepalive.ReplyRequested {
			return err
		}
		return pglogrepl.SendStandbyStatusUpdate(ctx, r.conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: r.applied})
	}
	record, err := pglogrepl.ParseXLogData(data.Data[1:])
	if err != nil {
		return err
	}
	return r.apply(record.WALData)
}

func (r *replica) apply(record []byte) error {
	change, err := pglogrepl.Parse(record)
	switch change := change.(type) {
	case *pglogrepl.InsertMessage:
		var id int64
		id, err = change.Tuple.Columns[0].Int64()
		r.pending = append(r.pending, id)
	case *pglogrepl.CommitMessage:
		r.into.addIDs(r.pending)
		r.pending, r.applied = r.pending[:0], change.TransactionEndLSN
	}
	return err
}

// listenNotify is told each id by a trigger, and selects all that it has been
// told since its last read. Unlike a read of id > last, that loses nothing.
func listenNotify(ctx context.Context, db *database, _ *relay) (follow, error) {
	err := db.exec(ctx,
		`CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN PERFORM pg_notify('events', NEW.id::text); RETURN NULL; END $$`,
		`CREATE TRIGGER announce AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION announce()`)
	if err != nil {
		return nil, err
	}
	settings, err := pgx.ParseConfig(db.dsn())
	if err != nil {
		return nil, err
	}
	var told []int64
	settings.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) {
		id, _ := strconv.ParseInt(n.Payload, 10, 64)
		told = append(told, id)
	}
	conn, err := pgx.ConnectConfig(ctx, settings)
	if err != nil {
		return nil, err
	}
	_, err = conn.Exec(ctx, "LISTEN events")
	return func(ctx context.Context, into *tally) (err error) {
		defer conn.Close(ctx)
		for err == nil {
			if wanted := told; len(wanted) > 0 {
				told = nil
				err = selectInto(ctx, conn, into, "SELECT * FROM events WHERE id = ANY($1)", wanted)
			} else {
				err = conn.PgConn().WaitForNotification(ctx)
			}
		}
		return err
	}, err
}

// pollInterval is how often the poller reads: as often as Gapless does by default.
var pollInterval = config.Default().Poll

// poller reads id > last, and so loses the rows that commit after a higher id
// has been read.
func poller(ctx context.Context, db *database, _ *relay) (follow, error) {
	conn, err := pgx.Connect(ctx, db.dsn())
	return func(ctx context.Context, into *tally) (err error) {
		defer conn.Close(ctx)
		for tick := time.Tick(pollInterval); err == nil; <-tick {
			var last int64
			if ids, _ := into.received(); !ids.Empty() {
				last = ids.Max()
			}
			err = selectInto(ctx, conn, into, "SELECT * FROM events WHERE id > $1 ORDER BY id", last)
		}
		return err
	}, err
}

func selectInto[T int64 | []int64](ctx context.Context, conn *pgx.Conn, into *tally, sql string, argument T) error {
	rows, _ := conn.Query(ctx, sql, argument)
	ids, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (id int64, err error) {
		err = row.Scan(&id, nil, nil, nil)
		return id, err
	})
	into.addIDs(ids)
	return err
}
