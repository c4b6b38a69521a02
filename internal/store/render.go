package store

import (
	"fmt"
	"strings"
)

// rowShape holds the SQL expressions, over the alias t, that depend on a feed's
// columns and settings.
type rowShape struct {
	// key and fingerprint are lists of columns; empty if the feed names none.
	key, fingerprint columnList
	// stamp is empty if the feed cannot be filtered.
	stamp stampColumns
	// size estimates the bytes of the row's JSON. textSize is never above them.
	size, textSize string
	time           string
}

// columnList is columns of t, with commas between them.
type columnList string

// jsonb returns an expression for the columns' text; NULL for none.
func (l columnList) jsonb() string {
	if l == "" {
		return "NULL::text"
	}
	return "jsonb_build_array(" + string(l) + ")::text"
}

// json is as jsonb, and takes any value.
func (l columnList) json() string { return strings.Replace(l.jsonb(), "jsonb_", "json_", 1) }

// The ways to render the row t. Stored fingerprints are hashes of rowAsJSONB, so it must never change.
const (
	rowAsJSONB = "to_jsonb(t.*)::text"
	// rowAsJSON passes json values through unread, so it takes those that jsonb cannot hold.
	rowAsJSON = "to_json(t.*)::text"
)

// compressionGuess stands in for the ratio of a compressed value that is not
// text, whose real size only reading it would tell.
const compressionGuess = 16

// sizes returns a shape with no settings.
func (c columns) sizes() rowShape {
	shape := rowShape{textSize: "0::int8"}
	for _, col := range c.all {
		switch {
		case col.Text:
			shape.textSize += fmt.Sprintf(" + coalesce(octet_length(t.%s), 0)", col.Quoted)
		case col.VariableWidth:
			shape.size += fmt.Sprintf(" + coalesce(pg_column_size(t.%s)::int8, 0) * CASE WHEN pg_column_compression(t.%[1]s) IS NULL THEN 1 ELSE %d END",
				col.Quoted, compressionGuess)
		}
	}
	shape.size = shape.textSize + shape.size
	return shape
}

func (c columns) shape(feed Source) (rowShape, error) {
	shape := c.sizes()
	var keys []string
	if feed.Key != "" {
		keys = []string{feed.Key}
	}
	var err error
	if feed.Scope != "" {
		col, err := c.named("scope", feed.Scope)
		if err != nil {
			return shape, err
		}
		shape.stamp = stampColumns{table: "''", scope: scopeMark(col.Quoted)}
	}
	if shape.key, err = c.list("key", keys); err != nil {
		return shape, err
	}
	if shape.fingerprint, err = c.list("fingerprint", feed.Fingerprint); err != nil || feed.Time == "" {
		return shape, err
	}
	col, err := c.named("time", feed.Time)
	shape.time = col.Quoted
	return shape, err
}

func (c columns) list(setting string, names []string) (columnList, error) {
	values := make([]string, len(names))
	for i, name := range names {
		col, err := c.named(setting, name)
		if err != nil {
			return "", err
		}
		values[i] = "t." + col.Quoted
	}
	return columnList(strings.Join(values, ", ")), nil
}
