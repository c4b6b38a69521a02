package store_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/tracker"
)

const takeID = `SELECT nextval('events_id_seq')`

// holder returns the only holder.
func (s source) holder() tracker.Holder {
	s.t.Helper()
	holders, err := store.Holders(s.t.Context(), s.conn, s.table)
	pgtest.Must(s.t, err)
	if len(holders) != 1 {
		s.t.Fatalf("the holders are %+v", holders)
	}
	return holders[0]
}

func sendMessages(t *testing.T, conn *pgx.Conn, messages ...pgproto3.FrontendMessage) {
	t.Helper()
	for _, message := range messages {
		conn.PgConn().Frontend().Send(message)
	}
	pgtest.Must(t, conn.PgConn().Frontend().Flush())
}

func TestNoMessageTakesAnIDWithinASpellOfIdleness(t *testing.T) {
	t.Parallel()
	// The planner calls an immutable function at Bind, with no Execute.
	db := databaseWith(t, "", jsonEvents+`CREATE FUNCTION folded() RETURNS int8 IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN nextval('events_id_seq'); END $$`)
	s, observer := openSource(t, db.DSN(), store.Source{}), db.Connect(t)
	nextval := pgtest.Value[uint32](t, observer, `SELECT 'nextval'::regproc::oid`)
	position := func() int64 { return pgtest.Value[int64](t, observer, `SELECT last_value FROM events_id_seq`) }
	for name, messages := range map[string][]pgproto3.FrontendMessage{
		"a query":                       {&pgproto3.Query{String: takeID}},
		"a pipeline with no Sync":       {&pgproto3.Parse{Query: takeID}, &pgproto3.Bind{}, &pgproto3.Execute{}},
		"a pipeline with its Sync":      {&pgproto3.Parse{Query: takeID}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Sync{}},
		"Bind alone":                    {&pgproto3.Bind{PreparedStatement: "folded"}},
		"Execute of a suspended portal": {&pgproto3.Execute{Portal: "suspended", MaxRows: 1}},
		"a fast-path call":              {&pgproto3.FunctionCall{Function: nextval, Arguments: [][]byte{[]byte("events_id_seq")}}},
	} {
		conn := db.Connect(t)
		pgtest.Exec(t, conn, `BEGIN; `+takeID+`; PREPARE folded AS SELECT folded()`)
		sendMessages(t, conn, &pgproto3.Parse{Name: "many", Query: takeID + ` FROM generate_series(1, 9)`},
			&pgproto3.Bind{PreparedStatement: "many", DestinationPortal: "suspended"}, &pgproto3.Execute{Portal: "suspended", MaxRows: 1}, &pgproto3.Sync{})
		for ready := false; !ready; {
			message, err := conn.PgConn().Frontend().Receive()
			pgtest.Must(t, err)
			_, ready = message.(*pgproto3.ReadyForQuery)
		}
		idle, before := s.holder(), position()
		if again := s.holder(); idle.Activity != tracker.Idle || again != idle {
			t.Fatalf("an idle holder was listed as %+v, and then as %+v", idle, again)
		}
		sendMessages(t, conn, messages...)
		rig.Eventually(t, name+" has taken an id", func() bool { return position() > before })
		if after := s.holder(); after.Activity == tracker.Idle && after.Spell == idle.Spell {
			t.Errorf("after %s, the holder is in the same spell", name)
		}
		pgtest.Exec(t, observer, `SELECT pg_terminate_backend($1, 60000)`, idle.PID)
	}
}

func TestWhatAListShowsOfAHolder(t *testing.T) {
	t.Parallel()
	db := databaseWith(t, "", jsonEvents)
	s, conn := openSource(t, db.DSN(), store.Source{}), db.Connect(t)
	pgtest.Exec(t, conn, takeID) // the first call takes an xid, to log the sequence
	want := func(after string, activity tracker.Activity, xid uint32) {
		t.Helper()
		pgtest.Exec(t, conn, after)
		if h := s.holder(); h.Activity != activity || h.XID != xid {
			t.Errorf("after %s: %+v, want activity %d and xid %d", after, h, activity, xid)
		}
	}
	want(`BEGIN; `+takeID, tracker.Idle, 0)
	xid := uint32(pgtest.Value[int64](t, conn, `SELECT txid_current()`))
	want(`SAVEPOINT s; INSERT INTO events DEFAULT VALUES`, tracker.Idle, xid)
	if _, err := conn.Exec(t.Context(), `SELECT 1/0`); err == nil || s.holder().Activity != tracker.Idle {
		t.Errorf("after %v: %+v", err, s.holder())
	}
	want(`ROLLBACK TO s; SET track_activities = off`, tracker.Untracked, xid)
	want(`RESET track_activities`, tracker.Idle, xid)

	role := db.Name + "_reader"
	pgtest.Exec(t, s.conn, `SET default_transaction_read_only = off`)
	pgtest.Exec(t, s.conn, `CREATE ROLE `+role+`; SET ROLE `+role)
	want(`SELECT`, tracker.Hidden, xid)
	warning, err := store.IdleHolderWarning(t.Context(), s.conn)
	_, grant, found := strings.Cut(warning, "; run ")
	if !found {
		t.Fatalf("the warning is %q (%v)", warning, err)
	}
	db.Exec(t, grant)
	want(`SELECT`, tracker.Idle, xid)
	if warning, err := store.IdleHolderWarning(t.Context(), s.conn); warning != "" || err != nil {
		t.Errorf("after the grant: %q (%v)", warning, err)
	}

	want(`PREPARE TRANSACTION '`+db.Name+`'`, tracker.Idle, xid)
	if h := s.holder(); h.PID != 0 || h.Spell != (tracker.Spell{}) {
		t.Errorf("a prepared transaction is listed as %+v", h)
	}
	pgtest.Exec(t, conn, `ROLLBACK PREPARED '`+db.Name+`'`)
}
