package store

import (
	"fmt"
	"strings"

	"github.com/gapless-feed/gapless/internal/config"
)

// rowShape holds the SQL expressions, over the alias t, that depend on a feed's
// columns and settings.
type rowShape struct {
	key, fingerprint, size string
	time                   string
}

// compressionGuess stands in for the ratio of a compressed value that is not
// text, whose real size only reading it would tell.
const compressionGuess = 16

func (c columns) shape(feed config.Feed) (rowShape, error) {
	shape := rowShape{size: "0::int8"}
	for _, col := range c.all {
		switch {
		case col.Text:
			shape.size += fmt.Sprintf(" + coalesce(octet_length(t.%s), 0)", col.Quoted)
		case col.VariableWidth:
			shape.size += fmt.Sprintf(" + coalesce(pg_column_size(t.%s)::int8, 0) * CASE WHEN pg_column_compression(t.%[1]s) IS NULL THEN 1 ELSE %d END",
				col.Quoted, compressionGuess)
		}
	}
	var keys []string
	if feed.Key != "" {
		keys = []string{feed.Key}
	}
	var err error
	if shape.key, err = c.asJSON("key", keys); err != nil {
		return shape, err
	}
	if shape.fingerprint, err = c.asJSON("fingerprint", feed.Fingerprint); err != nil || feed.Time == "" {
		return shape, err
	}
	col, err := c.named("time", feed.Time)
	shape.time = col.Quoted
	return shape, err
}

// asJSON returns an expression for the text of the named columns; NULL for none.
func (c columns) asJSON(setting string, names []string) (string, error) {
	if len(names) == 0 {
		return "NULL::text", nil
	}
	values := make([]string, len(names))
	for i, name := range names {
		col, err := c.named(setting, name)
		if err != nil {
			return "", err
		}
		values[i] = "t." + col.Quoted
	}
	return "jsonb_build_array(" + strings.Join(values, ", ") + ")::text", nil
}
