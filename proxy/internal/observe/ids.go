package observe

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
	"github.com/gapless-feed/gapless/tracker"
)

// maxRanges bounds the ids kept from one statement's RETURNING. The rest are
// counted, and left to the fence.
const maxRanges = 16_384

// What a notice from the triggers of `gapless setup` looks like. The message goes
// on with a table's OID and the ids.
const (
	noticeCode    = "GL001"
	noticePrefix  = "gapless "
	noticeVersion = "1 "
)

// result is what matters of the rows that an INSERT returns.
type result struct {
	// table is where the columns come from; zero if none comes from a table.
	table uint32
	era   uint32
	// columns are the first few integers, since the table may be watched only later.
	columns [6]resultColumn
	count   uint8
	// sure: this describes the plan that runs, not one that the server may have replaced.
	sure bool
	// hasFormats: the columns' formats are the server's word.
	hasFormats bool
}

type resultColumn struct {
	index     uint16
	attribute int16
	binary    bool
}

// run is the statement whose replies are arriving.
type run struct {
	plan
	started, later bool
	// insertsOnly: by its text, every row that it returns is one that it inserted.
	insertsOnly bool
	// collecting: its rows may hold a watched table's ids.
	collecting bool
	rows       int64
	// ids are from the column numbered attribute.
	ids       []idset.Range
	attribute int16
}

func (r *run) reset() {
	r.started, r.collecting, r.rows, r.attribute = false, false, 0, 0
	if r.ids = r.ids[:0]; cap(r.ids) > 64 {
		r.ids = nil
	}
}

// start finds the statement that r runs, at its first reply. r is nil if unknown.
func (o *Observer) start(r *paired) {
	run := &o.run
	if run.started {
		return
	}
	switch {
	case r == nil:
		run.plan, run.later = plan{}, true
	case r.Type == pgwire.Execute:
		run.plan, _ = o.prepared.portals.get(r.Data.portal)
		run.later = false
	default:
		run.plan, run.later = plan{Statement: r.Data.statement, source: r.Data.source}, r.Data.later
	}
	run.insertsOnly = run.Kind == sqlscan.Insert && !run.Upserts
	if run.Kind == sqlscan.Execute {
		executed, _ := o.prepared.statements.get(run.Name)
		run.Table, run.Deletes = executed.Table, executed.Deletes
		run.insertsOnly = executed.Kind == sqlscan.Insert && !executed.Upserts
	}
	run.started, run.collecting = true, o.watches(run.result.table)
}

func (o *Observer) watches(table uint32) bool { return table != 0 && o.idColumn(table) != 0 }

// idColumn returns the attribute number of a watched table's id, or 0.
func (o *Observer) idColumn(table uint32) int16 {
	for _, target := range o.shared.targets(table) {
		if covers(target.Database, o.session.Database) {
			return target.IDColumn
		}
	}
	return 0
}

// describe reads a RowDescription: of a portal or a simple query if running is set.
func (o *Observer) describe(p *plan, body []byte, running bool) {
	r := result{era: o.prepared.era, sure: running, hasFormats: running}
	for i, column := range pgwire.Columns(body) {
		if r.table == 0 {
			r.table = column.Table
		}
		if column.Table == 0 || column.Table != r.table || !column.IsInteger() {
			continue
		}
		if int(r.count) == len(r.columns) {
			if column.Attribute != o.idColumn(r.table) {
				continue
			}
			r.count--
		}
		r.columns[r.count] = resultColumn{uint16(i), column.Attribute, column.Binary}
		r.count++
	}
	p.result = r
}

func (o *Observer) row(body []byte) {
	run := &o.run
	run.rows++
	if !run.collecting {
		return
	}
	if run.attribute == 0 {
		run.attribute = o.idColumn(run.result.table)
	}
	id, ok := run.id(body)
	switch last := len(run.ids) - 1; {
	case !ok:
	case last >= 0 && id > run.ids[last].Hi && id-1 == run.ids[last].Hi:
		run.ids[last].Hi = id
	case len(run.ids) < maxRanges:
		run.ids = append(run.ids, idset.Range{Lo: id, Hi: id})
	default:
		run.collecting = false
		o.shared.Exceeded(LimitRanges)
	}
}

func (r *run) id(body []byte) (int64, bool) {
	columns := r.result.columns[:r.result.count]
	i := slices.IndexFunc(columns, func(c resultColumn) bool { return c.attribute == r.attribute })
	if i < 0 {
		return 0, false
	}
	index, binary, known := int(columns[i].index), columns[i].binary, r.result.hasFormats
	if !known {
		binary, known = r.formats.Binary(index)
	}
	id, ok := pgwire.Integer(body, index, binary)
	return id, ok && known
}

// inserted reports the current statement, now known to have inserted rows.
func (o *Observer) inserted(rows int64) {
	run := &o.run
	if run.rows > 0 { // a portal may be read in parts
		rows = run.rows
	}
	table := run.result.table
	if table == 0 {
		table = o.shared.resolve(o.session.Database, run.Table)
	}
	// Ids that may be another table's must not close a gap in this one.
	kind := tracker.Noticed
	if run.result.sure {
		kind = tracker.Returned
	}
	for _, target := range o.shared.targets(table) {
		if !covers(target.Database, o.session.Database) {
			continue
		}
		if target.IDColumn == run.attribute {
			if kind == tracker.Returned && len(run.ids) > 0 {
				o.txn.returned(run.insertsOnly && !target.HasRules)
			}
			o.txn.own.void = o.txn.own.void || kind == tracker.Noticed && len(run.ids) > 0
			for _, ids := range run.ids {
				o.observe(target.Sink, tracker.Observation{Kind: kind, IDs: ids})
			}
		}
		o.observe(target.Sink, tracker.Observation{Kind: tracker.Counted, Rows: rows})
	}
}

// deleted reports the tables that the current statement names for deletion.
func (o *Observer) deleted(command []byte, rows int64) {
	deletes := &o.run.Deletes
	if deletes.First.Name == 0 || o.run.Kind == sqlscan.Prepare {
		return
	}
	if deletes.More != nil {
		for _, table := range *deletes.More {
			o.shared.deleted(o.session.Database, table)
		}
	} else if rows == 0 && (string(command) == "DELETE" || string(command) == "MERGE") {
		return // any other tag does not count the deleted rows
	}
	o.shared.deleted(o.session.Database, deletes.First)
}

// notice reports whether a notice is one of ours, which no application may see,
// even if it is of a later version or names no watched table.
func (o *Observer) notice(body []byte) bool {
	code, message := pgwire.Report(body)
	message, ours := bytes.CutPrefix(message, []byte(noticePrefix))
	if !ours || string(code) != noticeCode {
		return false
	}
	o.txn.did(sqlscan.Writes)
	if message, ok := bytes.CutPrefix(message, []byte(noticeVersion)); ok {
		o.noticed(message)
	}
	return true
}

func (o *Observer) noticed(message []byte) {
	oid, list, _ := bytes.Cut(message, []byte(" "))
	table, err := strconv.ParseUint(string(oid), 10, 32)
	if err != nil {
		return
	}
	for _, target := range o.shared.targets(uint32(table)) {
		if !covers(target.Database, o.session.Database) {
			continue
		}
		set, err := idset.Parse(string(list))
		if err != nil {
			return
		}
		for _, ids := range set.Ranges() {
			o.observe(target.Sink, tracker.Observation{Kind: tracker.Noticed, IDs: ids})
		}
	}
}
