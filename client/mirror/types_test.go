package mirror_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"math"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/client/mirror"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

type (
	readingKey struct {
		At     time.Time
		Sensor string
	}
	audited struct{ CreatedOn time.Time }
	reading struct {
		audited
		Local   time.Time
		Big     uint64
		Share   float64
		Price   string
		Note    *string
		Nothing sql.NullInt32
		Some    sql.NullTime
		Raw     []byte
		Grid    [][]int16
		Host    netip.Addr
		Doc     json.RawMessage
		Shape   struct{ Sides int }
		OK      bool `json:"is-good"`
		Later   *int
		Own     int `json:"-"`
	}
)

func TestColumnsOfEveryUsualType(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	const insert = `INSERT INTO readings VALUES ('2026-01-02 09:00:00.5+05', $1, '2026-03-04', '2026-01-02 03:04:05', 9007199254740993, '-Infinity', 1.50,
		E'é "\\}', NULL, '2026-03-04', '\x00ff', '{{1,2},{3,4}}', '10.0.0.1', '"a\u0000"', '{"sides": 3}', true)`
	db.Exec(t, `CREATE TABLE readings (at timestamptz, sensor text, created_on date, local timestamp, big bigint, share float8, price numeric, note text,
		"nothing" int, "some" date, raw bytea, grid int[], host inet, doc json, shape jsonb, "is-good" bool, PRIMARY KEY (at, sensor))`)
	db.Exec(t, insert, "loaded")
	track(t, db, "readings")
	url := rig.Serve(t, "--upstream", db.DSN(), "--feed", mirror.DefaultFeed).URL()
	readings, loose := mirror.NewTable[readingKey, *reading]("readings"), mirror.NewTable[[2]string, map[string]any]("readings")
	m, err := start(t, url, mirror.Options{}, readings)
	pgtest.Must(t, err)
	db.Exec(t, insert, "logged")

	day := time.Date(2026, 3, 4, 0, 0, 0, 0, time.UTC)
	want := &reading{
		audited: audited{day}, Local: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Big: 9007199254740993, Share: math.Inf(-1), Price: "1.50",
		Note: new(`é "\}`), Some: sql.NullTime{Time: day, Valid: true}, Raw: []byte{0, 255}, Grid: [][]int16{{1, 2}, {3, 4}},
		Host: netip.MustParseAddr("10.0.0.1"), Doc: json.RawMessage(`"a\u0000"`), Shape: struct{ Sides int }{3}, OK: true,
	}
	at := time.Date(2026, 1, 2, 5, 0, 0, 5e8, time.FixedZone("", 3600))
	for _, sensor := range []string{"loaded", "logged"} {
		if got, _ := readings.Get(synced(t, m), readingKey{at, sensor}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", sensor, got, want)
		}
	}
	m, err = start(t, url, mirror.Options{}, loose)
	pgtest.Must(t, err)
	if row, _ := loose.Get(synced(t, m), [2]string{"2026-01-02T04:00:00.5+00:00", "logged"}); row["big"] != json.Number("9007199254740993") {
		t.Errorf("got %v", row)
	}

	for problem, table := range map[string]mirror.AnyTable{
		"NULL does not fit the type int":         mirror.NewTable[readingKey, struct{ Nothing int }]("readings"),
		"a number does not fit the type int":     mirror.NewTable[readingKey, struct{ Price int }]("readings"),
		"a text does not fit the type time.Time": mirror.NewTable[readingKey, struct{ Note time.Time }]("readings"),
		"an array does not fit the type int":     mirror.NewTable[readingKey, struct{ Grid []int }]("readings"),
		"an object does not fit the type string": mirror.NewTable[readingKey, struct{ Shape string }]("readings"),
		"in its key, a text does not fit":        mirror.NewTable[struct{ At, Sensor int }, struct{}]("readings"),
		"2 columns do not fit a time.Time":       mirror.NewTable[time.Time, struct{}]("readings"),
	} {
		_, err := start(t, url, mirror.Options{}, table)
		if row, ok := errors.AsType[*mirror.RowError](err); !ok || !strings.Contains(row.Problem, problem) {
			t.Errorf("got %v, want %q", err, problem)
		}
	}
}
