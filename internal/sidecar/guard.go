package sidecar

import (
	"context"

	"github.com/gapless-feed/gapless/internal/follow"
	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/guard"
)

// guardTables tells the guard which tables are feeds', and which may turn out to be.
func (s *sidecar) guardTables(found []follow.Table, expected []string) {
	var relations []guard.Relation
	for _, table := range found {
		for _, r := range table.Relations {
			relations = append(relations, guard.Relation{
				Table:  frontier.Table{Feed: table.Feed, OID: r.OID, Root: table.Relations[0].OID, ID: table.ID, IDColumn: r.IDColumn},
				Schema: r.Schema, Name: r.Name,
			})
		}
	}
	s.guard.SetTables(relations, expected)
}

// Ask implements guard.Source.
func (s *feedSet) Ask(ctx context.Context, question frontier.Question) (frontier.Answer, error) {
	return s.reader.Ask(ctx, question)
}

// Latest implements guard.Source.
func (s *feedSet) Latest(feed string) (frontier.Reading, bool) {
	if f := s.named(feed); f != nil {
		return f.Reading()
	}
	return frontier.Reading{}, false
}
