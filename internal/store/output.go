package store

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/cursor"
)

// outputSettings fix how values are written, so that a row has the same bytes from
// every sidecar. Each value is spelled as PostgreSQL shows it.
var outputSettings = map[string]string{
	"TimeZone":              "UTC",
	"DateStyle":             "ISO, MDY", // for dates within ranges
	"IntervalStyle":         "postgres",
	"extra_float_digits":    "1", // the shortest text that is exact
	"bytea_output":          "hex",
	"lc_monetary":           "C",
	"quote_all_identifiers": "off", // for regclass and its kin
	// A view can depend on these.
	"lc_numeric": "C",
	"lc_time":    "C",
	"xmlbinary":  "base64",
}

// style is values for some of the outputSettings. The others stay pinned.
type style map[string]string

// otherValues are what a sidecar that pins nothing may have had, beside a time zone.
// Still fewer float digits would make different rows look alike.
var otherValues = map[string][]string{
	"DateStyle":             {"SQL, MDY", "SQL, DMY", "Postgres, MDY", "Postgres, DMY", "German, DMY"},
	"IntervalStyle":         {"iso_8601", "sql_standard", "postgres_verbose"},
	"extra_float_digits":    {"0", "-1", "-2"},
	"bytea_output":          {"escape"},
	"quote_all_identifiers": {"on"},
}

// Limits on one search for the style of a mark.
const (
	maxStyles = 10_000
	// maxVaried is how many settings are varied at once.
	maxVaried     = 3
	maxStyleBytes = 32 << 20
)

// Recognise returns the present mark of a known row, which is zero if the row is
// gone. sameContent says that the known hash is of the row as it is now, written
// either with the pinned settings or with those of a sidecar that pins none.
func (r *Reading) Recognise(ctx context.Context, known cursor.Mark) (now cursor.Mark, sameContent bool, err error) {
	now, err = r.Mark(ctx, known.ID)
	if err != nil || !now.Exists() || now.Hash == known.Hash {
		return now, now.Exists(), err
	}
	search := styleSearch{r: r, known: known}
	err = search.run(ctx, now.Hash)
	if err == nil || mayBeRowFault(err) { // such a sidecar could not have rendered it either
		err = undoFailure(ctx, r.tx) // and with it the settings that were tried
	}
	if err != nil {
		return now, false, fmt.Errorf("recognise row %d of %s: %w", known.ID, r.table.Name, err)
	}
	return now, search.found, nil
}

// styleSearch looks for a style in which a row has a known hash.
type styleSearch struct {
	r     *Reading
	known cursor.Mark
	found bool
	// tried counts the styles rendered, and bytes their text.
	tried, bytes int
}

func (s *styleSearch) run(ctx context.Context, pinnedHash uint64) error {
	// The likeliest style is the one that this connection began with.
	var own style
	err := s.r.tx.QueryRow(ctx, `SELECT jsonb_object_agg(name, reset_val) FROM pg_settings WHERE name = ANY ($1)`,
		slices.Collect(maps.Keys(outputSettings))).Scan(&own)
	if err != nil {
		return err
	}
	if _, err := s.try(ctx, []style{own}); err != nil || s.found {
		return err
	}
	// Vary one setting at a time, and combine only the values that change this row.
	combined := []style{{}}
	for _, name := range slices.Sorted(maps.Keys(outputSettings)) {
		values := append([]string{own[name]}, otherValues[name]...)
		if name == "TimeZone" {
			if values, err = s.zones(ctx, pinnedHash); err != nil {
				return err
			}
		}
		alone := make([]style, len(values))
		for i, value := range values {
			alone[i] = style{name: value}
		}
		hashes, err := s.try(ctx, alone)
		if err != nil || s.found {
			return err
		}
		seen, earlier := map[uint64]bool{pinnedHash: true}, combined
		for i, hash := range hashes {
			if !seen[hash] {
				seen[hash] = true
				combined = append(combined, alone[i].addedTo(earlier)...)
			}
		}
	}
	slices.SortStableFunc(combined, func(a, b style) int { return len(a) - len(b) })
	_, err = s.try(ctx, combined[1:])
	return err
}

// addedTo returns each of the bases that has room for another setting, with s added.
func (s style) addedTo(bases []style) (styles []style) {
	for _, base := range bases {
		if len(base) < maxVaried {
			styles = append(styles, base.with(s))
		}
	}
	return styles
}

func (s style) with(other style) style {
	both := maps.Clone(s)
	maps.Copy(both, other)
	return both
}

// zones returns the time zones to try, of which there are none if the row has no
// time with a zone. One for each offset comes first, since the search may stop early.
func (s *styleSearch) zones(ctx context.Context, pinnedHash uint64) ([]string, error) {
	hashes, err := s.try(ctx, []style{{"TimeZone": "UTC+1"}})
	if err != nil || len(hashes) == 0 || hashes[0] == pinnedHash {
		return nil, err
	}
	rows, _ := s.r.tx.Query(ctx, `
		(SELECT name FROM pg_timezone_names WHERE name NOT LIKE 'posix/%' ORDER BY row_number() OVER (PARTITION BY utc_offset))
		UNION ALL SELECT (quarters / 4.0)::text FROM generate_series(-56, 56) quarters`)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// try returns the row's hashes in the first of the styles, as many as the limits allow.
func (s *styleSearch) try(ctx context.Context, styles []style) (hashes []uint64, err error) {
	allowed := maxStyles - s.tried
	if s.bytes > 0 {
		allowed = min(allowed, (maxStyleBytes-s.bytes)/(s.bytes/s.tried+1))
	}
	whole := make([]style, max(0, min(allowed, len(styles))))
	if len(whole) == 0 {
		return nil, nil
	}
	for i := range whole {
		whole[i] = style(outputSettings).with(styles[i])
	}
	t, fingerprint := s.r.table, rowAsJSONB
	if t.sql.shape.fingerprint != "" {
		fingerprint = t.sql.shape.fingerprint.jsonb()
	}
	// CASE has the settings made before the row is rendered.
	rows, _ := s.r.tx.Query(ctx, fmt.Sprintf(`
		SELECT (SELECT CASE WHEN (SELECT count(set_config(key, value, true)) FROM jsonb_each_text(s.style)) > 0 THEN %s END
		        FROM %s t WHERE t.%s = $1::int8 LIMIT 1)
		FROM jsonb_array_elements($2) WITH ORDINALITY AS s(style, n) ORDER BY s.n`, fingerprint, t.Name, t.ID), s.known.ID, whole)
	defer rows.Close()
	for rows.Next() {
		text := rows.RawValues()[0]
		hashes = append(hashes, hashOf(text))
		s.tried, s.bytes = s.tried+1, s.bytes+len(text)
	}
	s.found = s.found || slices.Contains(hashes, s.known.Hash)
	return hashes, rows.Err()
}
