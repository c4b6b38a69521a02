package store

import (
	"context"
	"sync"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// A value that is too high would let the fence prove ids dead that nobody has yet, and the next
// read would take the sequence for set back.
func TestIssuedIsNeverAheadOfABusySequence(t *testing.T) {
	db := pgtest.Database(t)
	db.Exec(t, `CREATE SEQUENCE ids; CREATE FUNCTION setbacks() RETURNS int LANGUAGE plpgsql AS $$
		DECLARE before bigint := 0; seen bigint; setbacks int := 0;
		BEGIN
			WHILE before < 3e6 LOOP
				seen := `+Sequence{Name: "ids"}.issued()+`;
				setbacks := setbacks + (seen < before)::int;
				before := seen;
			END LOOP;
			RETURN setbacks;
		END $$`)
	writer, reader := db.Connect(t), db.Connect(t)
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		if _, err := writer.Exec(ctx, `SELECT max(nextval('ids')) FROM (SELECT generate_series(1, 3000000)) n`); err != nil {
			cancel()
		}
	})
	var setbacks int
	err := reader.QueryRow(ctx, `SELECT setbacks()`).Scan(&setbacks)
	writing.Wait()
	cancel()
	if err != nil || setbacks != 0 {
		t.Errorf("the sequence seemed to go back %d times (%v)", setbacks, err)
	}
}
