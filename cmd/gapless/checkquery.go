package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/sqlname"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/internal/store"
)

// feedTable is a feed's table or partition.
type feedTable struct {
	feed, id string
	store.Relation
	// problem is why the feed cannot be served, or nil.
	problem error
}

var errNotGuarded = errors.New("gapless.guard would not guard every statement")

func checkQueries(ctx context.Context, conn *pgx.Conn, cfg config.Config, queries []string, out io.Writer) (err error) {
	var tables []feedTable
	for _, feed := range cfg.Feeds {
		table, err := store.Inspect(ctx, conn, feed.Source())
		if err != nil {
			schema, name, _ := sqlname.CutLast(feed.Table)
			named := store.Relation{Schema: sqlname.Unquote(schema), Name: sqlname.Unquote(name)}
			tables = append(tables, feedTable{feed: feed.Name, Relation: named, problem: explainNoTable(err)})
			continue
		}
		for _, relation := range table.Relations {
			tables = append(tables, feedTable{feed: feed.Name, id: sqlname.Unquote(table.ID), Relation: relation})
		}
	}
	for _, query := range queries {
		text := sqlscan.WithParameters([]byte(query))
		scanner := sqlscan.Scan(text, sqlscan.Options{})
		statement, found := scanner.Next()
		if !found {
			return usagef("--query has no statement; give it the SQL that the application sends")
		}
		for ; found; statement, found = scanner.Next() {
			verdict, guarded := "not a poll: it is not a plain SELECT, so it passes unchanged", false
			if outline := scanner.Outline(); outline.Query && statement.Effect < sqlscan.Writes {
				verdict, guarded = judgeQuery(text[outline.Start:outline.End], tables)
			}
			if fmt.Fprintln(out, harmless(verdict)); !guarded {
				err = errNotGuarded
			}
		}
	}
	return err
}

// judgeQuery takes a name with no schema for a feed's, since the application's search path is not known.
func judgeQuery(text []byte, tables []feedTable) (verdict string, guarded bool) {
	query := sqlscan.ReadQuery(text, sqlscan.Options{Cut: len(text) >= 1<<20})
	verdict = "not a poll: it reads no feed's table, so it passes unchanged"
	for _, m := range sqlscan.Mentions(text, sqlscan.Options{}, func([]byte) bool { return true }, nil) {
		i := slices.IndexFunc(tables, func(t feedTable) bool {
			return t.Name == m.Name && (m.Table.Schema == 0 || t.Schema == "" || m.Table.Schema == sqlscan.NameOf([]byte(t.Schema)))
		})
		if i < 0 {
			continue
		}
		switch t, reading := tables[i], query.Reads(m.Table, sqlscan.NameOf([]byte(tables[i].id))); {
		case t.problem != nil:
			return fmt.Sprintf("not guarded: feed %s cannot be served: %v", t.feed, t.problem), false
		case reading.Shape == sqlscan.Unguardable:
			return "not guarded: " + reading.Problem.Explain(), false
		case reading.LimitParameter > 0:
			return fmt.Sprintf("guarded if its limit is 1: it is then a starting point for feed %s, and sees no row above an open id", t.feed), true
		case reading.Shape != sqlscan.NoPoll:
			return fmt.Sprintf("guarded: it sees no row of feed %s above an id that may still commit", t.feed), true
		default:
			verdict = fmt.Sprintf("not a poll: it reads the table of feed %s, but has no condition such as %s > $1, so it passes unchanged", t.feed, t.id)
		}
	}
	return verdict, false
}
