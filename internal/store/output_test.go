package store_test

import (
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

const (
	styledEvents = `CREATE TABLE events (id bigserial PRIMARY KEY, at timestamptz, due timestamptz, days daterange,
			span interval, ratio float8, data bytea, price money, source regclass);
		INSERT INTO events VALUES (DEFAULT, '2024-01-02 03:04:05Z', '2024-07-02 03:04:05Z', '[2024-01-02,2024-03-04)',
			'1 day 2 hours', 0.1::float8 + 0.2, 'tea', 1.5, 'events');`
	styledRow = `{"at": "2024-01-02T03:04:05+00:00", "id": 1, "due": "2024-07-02T03:04:05+00:00", "data": "\\x746561", ` +
		`"days": "[2024-01-02,2024-03-04)", "span": "1 day 02:00:00", "price": "$1.50", "ratio": 0.30000000000000004, "source": "events"}`
)

var otherStyles = []string{"TimeZone=Europe/Berlin", "DateStyle=German", "IntervalStyle=iso_8601", "extra_float_digits=0", "bytea_output=escape", "quote_all_identifiers=on"}

func setStatement(setting string) string {
	return "SET " + strings.Replace(setting, "=", " = '", 1) + "';"
}

func TestNoSettingChangesARowsBytes(t *testing.T) {
	for _, from := range []string{"database", "role", "dsn", "environment"} {
		t.Run(from, func(t *testing.T) {
			db := databaseWith(t, "", styledEvents)
			dsn := db.DSN()
			for _, setting := range otherStyles {
				switch from {
				case "database":
					db.Exec(t, "ALTER DATABASE "+db.Name+" "+setStatement(setting))
				case "role":
					db.Exec(t, "ALTER ROLE CURRENT_USER IN DATABASE "+db.Name+" "+setStatement(setting))
				case "dsn":
					dsn += "&" + strings.ToLower(setting)
				default:
					t.Setenv("PGTZ", "Asia/Tokyo")
					t.Setenv("PGOPTIONS", "-c "+strings.Join(otherStyles, " -c "))
				}
			}
			for range 5 {
				if got := openSource(t, dsn, store.Source{}).tail(everyID, 1).Events[0].Row; string(got) != styledRow {
					t.Fatalf("got  %s\nwant %s", got, styledRow)
				}
			}
		})
	}
}

func TestRecogniseKnowsAMarkMadeUnderOtherSettings(t *testing.T) {
	t.Parallel()
	db := databaseWith(t, "", styledEvents)
	// markUnder does as a sidecar that pins no setting.
	markUnder := func(rendering string, settings ...string) cursor.Mark {
		conn := db.Connect(t)
		for _, setting := range append([]string{"TimeZone=UTC"}, settings...) {
			pgtest.Exec(t, conn, setStatement(setting))
		}
		return cursor.Mark{ID: 1, Hash: xxhash.Sum64String(pgtest.Value[string](t, conn, "SELECT "+rendering+"::text FROM events e")) | 1}
	}
	for rendering, feed := range map[string]store.Source{"to_jsonb(e)": {}, "jsonb_build_array(at, ratio)": {Fingerprint: []string{"at", "ratio"}}} {
		s := openSource(t, db.DSN(), feed)
		pinned := s.tail(everyID, 1).Events[0].Mark
		openSource(t, db.DSN()+"&"+strings.Join(otherStyles, "&"), feed).reading(func(r *store.Reading) {
			if now, same, err := r.Recognise(t.Context(), markUnder(rendering, otherStyles...)); err != nil || !same || now != pinned {
				t.Errorf("%s under the connection's own settings: got %v, %t, %v", rendering, now, same, err)
			}
		})
		s.reading(func(r *store.Reading) {
			for _, settings := range [][]string{
				nil, {"TimeZone=Australia/Lord_Howe"}, {"TimeZone=UTC+3:15"}, {"extra_float_digits=0"}, {"DateStyle=SQL, DMY"},
				{"TimeZone=Europe/Berlin", "IntervalStyle=iso_8601", "extra_float_digits=0"},
			} {
				if now, same, err := r.Recognise(t.Context(), markUnder(rendering, settings...)); err != nil || !same || now != pinned {
					t.Errorf("%s under %q: got %v, %t, %v", rendering, settings, now, same, err)
				}
			}
			if now, same, err := r.Recognise(t.Context(), cursor.Mark{ID: 1, Hash: 3}); err != nil || same || now != pinned {
				t.Errorf("another row: got %v, %t, %v", now, same, err)
			}
			if now, same, err := r.Recognise(t.Context(), cursor.Mark{ID: 2, Hash: 3}); err != nil || same || now.Exists() {
				t.Errorf("no row: got %v, %t, %v", now, same, err)
			}
			if now, err := r.Mark(t.Context(), 1); err != nil || now != pinned {
				t.Errorf("afterwards the mark is %v (%v), want %v", now, err, pinned)
			}
		})
	}
}

func TestRecogniseOutlivesAFaultyRow(t *testing.T) {
	t.Parallel()
	db := databaseWith(t, "", moodEvents+`INSERT INTO events (item) VALUES ('bad')`)
	openSource(t, db.DSN(), store.Source{}).reading(func(r *store.Reading) {
		now, same, err := r.Recognise(t.Context(), cursor.Mark{ID: 1, Hash: 3})
		if err != nil || same {
			t.Fatalf("another row: got %t, %v", same, err)
		}
		if _, same, err := r.Recognise(t.Context(), now); err != nil || !same {
			t.Errorf("the same row: got %t, %v", same, err)
		}
	})
}
