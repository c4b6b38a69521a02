package store

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/idset"
)

// salvageTime is when a batch of salvaged rows is cut short: well before a read times out.
const salvageTime = time.Second

// attempts are expressions over the row t for one text, best first. One that gives
// NULL says that the text would be too large.
type attempts []string

// salvaged is the text from the first attempt that worked.
type salvaged struct {
	// Text is nil if none did, and State then says why the last one failed.
	Text  []byte
	State errorState
	// Attempt is the index of the last one made.
	Attempt int
}

// asRow returns the JSON to deliver for a row that was rendered by to_jsonb, or else by to_json.
func (s salvaged) asRow() ([]byte, feed.RowFault) {
	const null = "null"
	if s.Text == nil {
		return []byte(null), faultOfState(s.State)
	}
	if fault := faultOf(s.Text); fault != feed.NoFault {
		return []byte(null), fault
	}
	if s.Attempt == 0 {
		return oneLine(s.Text), feed.NoFault
	}
	// A json value keeps the line breaks that it was typed with.
	var line bytes.Buffer
	if json.Compact(&line, s.Text) != nil {
		return []byte(null), feed.FaultConversion
	}
	return line.Bytes(), feed.NoFault
}

// oneLine is for JSON that seldom has a line break. None is ever inside a string.
func oneLine(text []byte) []byte {
	for _, lineBreak := range []byte("\n\r") {
		if bytes.IndexByte(text, lineBreak) >= 0 {
			text = bytes.ReplaceAll(text, []byte{lineBreak}, []byte(" "))
		}
	}
	return text
}

// salvage renders the rows of a query one at a time, so that a failure costs only
// its own row. The loop runs on the server: it needs no round trip for each row and
// no key to find a row by, and the errors that it catches stay out of the server's log.
type salvage struct {
	tx pgx.Tx
	// parts is the number of texts for each row, at least one.
	parts int
	// batch renders the next rows, and opens the cursor salvaged on the result.
	batch string
}

func openSalvage(ctx context.Context, tx pgx.Tx, parts []attempts, query string, args ...any) (salvage, error) {
	_, err := tx.Exec(ctx, "DECLARE unrendered NO SCROLL CURSOR FOR "+query, args...)
	return salvage{tx: tx, parts: len(parts), batch: "DO " + quoteLiteral(salvageBlock(parts))}, err
}

func salvageBlock(parts []attempts) string {
	passing := make([]string, len(passingClasses))
	for i, class := range passingClasses {
		passing[i] = fmt.Sprintf("SQLSTATE '%s000'", class)
	}
	var eachRow strings.Builder
	for _, part := range parts {
		eachRow.WriteString(`value := NULL; state := ''; attempt := 0;`)
		for i, expression := range part {
			fmt.Fprintf(&eachRow, `
				IF value IS NULL THEN
					BEGIN
						attempt := %d;
						value := convert_to(%s, 'UTF8');
						IF value IS NULL OR length(value) > %d THEN value := NULL; state := '%s'; END IF;
					EXCEPTION
						WHEN %s THEN RAISE;
						WHEN OTHERS OR assert_failure THEN state := SQLSTATE;
					END;
				END IF;`, i, expression, maxRowBytes, stateTooLarge, strings.Join(passing, " OR "))
		}
		eachRow.WriteString(`
			texts := array_append(texts, value); states := array_append(states, state); attempts := array_append(attempts, attempt);
			bytes := bytes + coalesce(length(value), 0);`)
	}
	return fmt.Sprintf(`
		DECLARE
			unrendered refcursor := 'unrendered'; salvaged refcursor := 'salvaged';
			t record; value bytea; state text; attempt int;
			texts bytea[]; states text[]; attempts int[]; bytes int8 := 0;
			deadline timestamptz := clock_timestamp() + interval '%d milliseconds';
		BEGIN
			LOOP
				FETCH unrendered INTO t;
				EXIT WHEN NOT FOUND;
				%s
				EXIT WHEN bytes > %d OR clock_timestamp() > deadline;
			END LOOP;
			OPEN salvaged FOR SELECT v, s, a FROM unnest(texts, states, attempts) WITH ORDINALITY AS r(v, s, a, n) ORDER BY n;
		END`, salvageTime.Milliseconds(), eachRow.String(), feed.PageBytes)
}

// next returns the parts of some more rows, in the query's order; none at the end.
func (s salvage) next(ctx context.Context) ([][]salvaged, error) {
	if _, err := s.tx.Exec(ctx, s.batch); err != nil {
		return nil, err
	}
	rows, _ := s.tx.Query(ctx, "FETCH ALL salvaged", pgx.QueryExecModeDescribeExec)
	values, err := pgx.CollectRows(rows, pgx.RowToStructByPos[salvaged])
	if err != nil {
		return nil, err
	}
	_, err = s.tx.Exec(ctx, "CLOSE salvaged")
	return slices.Collect(slices.Chunk(values, s.parts)), err
}

func (s salvage) close(ctx context.Context) error {
	_, err := s.tx.Exec(ctx, "CLOSE unrendered")
	return err
}

// unlessTooLarge spares the server a row that is sure to be refused.
func (s rowShape) unlessTooLarge(expressions ...string) (guarded attempts) {
	for _, expression := range expressions {
		guarded = append(guarded, fmt.Sprintf("(CASE WHEN %s <= %d THEN %s END)", s.textSize, maxRowBytes, expression))
	}
	return guarded
}

func (s rowShape) rowAttempts() attempts { return s.unlessTooLarge(rowAsJSONB, rowAsJSON) }

// eventParts are an event's row, key, fingerprint and stamp. Each has its own attempts, so
// that a key or a fingerprint is the same whatever the other columns hold.
func (s rowShape) eventParts() []attempts {
	digest := func(columns columnList) string {
		return fmt.Sprintf("hashtextextended(ROW(%s)::text, 0)::text", columns)
	}
	var key attempts
	if s.key != "" {
		key = attempts{s.key.jsonb()}
	}
	fingerprint := s.unlessTooLarge(digest("t"))
	if s.fingerprint != "" {
		fingerprint = attempts{s.fingerprint.jsonb(), digest(s.fingerprint)}
	}
	parts := []attempts{s.rowAttempts(), key, fingerprint}
	if s.stamp != (stampColumns{}) {
		parts = append(parts, attempts{s.stamp.table}, attempts{s.stamp.scope})
	}
	return parts
}

// rowVersion is a row of statements.versions.
type rowVersion struct {
	ID   int64
	Xmin uint32
}

// salvagedEvent makes an event of its eventParts.
func (s rowShape) salvagedEvent(version rowVersion, parts []salvaged) feed.Event {
	row, key, fingerprint := parts[0], parts[1].Text, parts[2].Text
	if s.fingerprint == "" && row.Text != nil {
		fingerprint = row.Text
	}
	e := feed.Event{Mark: cursor.Mark{ID: version.ID, Xmin: version.Xmin, Hash: hashOf(fingerprint)}, Key: key}
	if e.Row, e.Fault = row.asRow(); s.key != "" && (e.Fault != feed.NoFault || key == nil) {
		e.Key = fmt.Appendf(nil, "#%d", e.ID) // every other key is a JSON array
	}
	if s.stamp == (stampColumns{}) {
		return e
	}
	if e.Stamp = stampOf(parts[3].Text, parts[4].Text); parts[3].Text == nil || parts[4].Text == nil {
		e.Stamp, e.Row, e.Fault = filter.Unreadable, []byte("null"), cmp.Or(e.Fault, feed.FaultConversion)
	}
	return e
}

// salvagePage does the work of a readPage that failed, in a transaction from beginSnapshot.
// A row that readPage can deliver comes out the same here.
func salvagePage(ctx context.Context, tx pgx.Tx, t *Table, ids idset.Set, limit int, query pageQuery, other func(pgx.Rows) error) (feed.Page, error) {
	// If the statement fails even with no rows to render, no row is to blame.
	if _, _, err := scanPage(query(&t.sql.quick, 0, 0), 0, other); err != nil {
		return feed.Page{}, err
	}
	page, err := salvageEvents(ctx, tx, t, ids, limit)
	if err != nil {
		return feed.Page{}, fmt.Errorf("read events one at a time: %w", err)
	}
	return page, nil
}

func salvageInNewSnapshot(ctx context.Context, conn *pgx.Conn, t *Table, ids idset.Set, limit int, query pageQuery, other func(pgx.Rows) error) (feed.Page, error) {
	tx, err := beginSnapshot(ctx, conn, 0, t)
	if err != nil {
		return feed.Page{}, err
	}
	defer func() { _ = tx.Rollback(ctx) }() // if it cannot, pgx closes the connection
	return salvagePage(ctx, tx, t, ids, limit, query, other)
}

func salvageEvents(ctx context.Context, tx pgx.Tx, t *Table, ids idset.Set, limit int) (page feed.Page, err error) {
	lo, hi := bounds(ids)
	listing, _ := tx.Query(ctx, t.sql.versions, lo, hi, limit)
	versions, err := pgx.CollectRows(listing, pgx.RowToStructByPos[rowVersion])
	if err != nil {
		return feed.Page{}, err
	}
	var order ascending
	wanted := make([]int64, len(versions))
	for i, version := range versions {
		if err := order.next(version.ID); err != nil {
			return feed.Page{}, err
		}
		wanted[i] = version.ID
	}
	s, err := openSalvage(ctx, tx, t.sql.shape.eventParts(),
		fmt.Sprintf("SELECT t.* FROM %s t WHERE t.%s = ANY ($1::int8[]) ORDER BY t.%[2]s LIMIT $2", t.Name, t.ID), wanted, len(wanted))
	if err != nil {
		return feed.Page{}, err
	}
	rows, err := s.next(ctx)
	if err != nil {
		return feed.Page{}, err
	}
	size := 0
	for i, parts := range rows {
		e := t.sql.shape.salvagedEvent(versions[i], parts)
		if size += len(e.Row); size > feed.PageBytes && i > 0 {
			break
		}
		page.Events = append(page.Events, e)
	}
	page.Cut = len(page.Events) < len(versions) || len(versions) == limit
	return page, s.close(ctx)
}
