package memcache_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/client/memcache"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	// changeUnseen changes an account, and leaves it to the next statement to say so.
	changeUnseen = `SET LOCAL session_replication_role = replica; UPDATE accounts SET balance = balance + 1 WHERE id = 1;`
	nullKey      = changeUnseen + `INSERT INTO events (account) VALUES (NULL)`
	faultyRow    = changeUnseen + `INSERT INTO events (account, note) VALUES (1, (repeat('[', 9995) || repeat(']', 9995))::json)`
)

// allowOddEvents lets the events be such as the cache cannot use.
func (b *bank) allowOddEvents() {
	b.exec(`ALTER TABLE events ALTER account DROP NOT NULL, ADD note json`)
}

func (b *bank) awaitStale(accounts *cache) {
	b.t.Helper()
	rig.Eventually(b.t, "reads fail", func() bool {
		_, _, err := accounts.Get(1)
		return errors.Is(err, client.ErrStale)
	})
}

func TestAnEventThatCannotBeUsedLoadsTheTable(t *testing.T) {
	eachMode(t, func(t *testing.T, b *bank, mode string) {
		b.allowOddEvents()
		c := b.config(mode)
		var loadFails atomic.Bool
		load := c.Load
		c.Load = func(ctx context.Context) ([]account, error) {
			if loadFails.Load() {
				return nil, io.ErrUnexpectedEOF
			}
			return load(ctx)
		}
		accounts := b.start(c)
		changes := []string{faultyRow, nullKey}
		if mode == "Apply" {
			changes = changes[:1] // what a null means is for Apply to say
		}
		for _, change := range changes {
			b.exec(change)
			b.wantEqual(accounts)

			loadFails.Store(true)
			b.exec(change)
			b.awaitStale(accounts)
			loadFails.Store(false)
			b.wantEqual(accounts)
		}
		loads := b.loads.Load()
		b.exec(transfer, 1, 2)
		if b.wantEqual(accounts); b.loads.Load() != loads {
			t.Error("an ordinary event made it load again")
		}
	})
}

func TestAnEventThatKeepsFailingLoadsTheTable(t *testing.T) {
	eachMode(t, func(_ *testing.T, b *bank, mode string) {
		c := b.config(mode)
		switch mode {
		case "Apply":
			c.Apply = func(*tx, client.Event) error { return io.ErrUnexpectedEOF }
		case "Fetch":
			c.Fetch = func(context.Context, []int64) ([]account, error) { return nil, io.ErrUnexpectedEOF }
		default:
			c.InSnapshot = func(context.Context, func(memcache.Fetch[int64, account]) error) error { return io.ErrUnexpectedEOF }
		}
		accounts := b.start(c)
		b.exec(transfer, 1, 2)
		b.wantEqual(accounts)
	})
}

func TestReadsFailWhileTheSnapshotHasAFaultyRow(t *testing.T) {
	b := newBank(t)
	b.allowOddEvents()
	c := b.config("Apply")
	c.Load, c.LoadRow = nil, func(tx *memcache.Tx[int64, account], row client.Row) error {
		return applyRow(tx, client.Event{Row: row.Row})
	}
	accounts := b.start(c)
	b.exec(strings.TrimPrefix(faultyRow, changeUnseen))
	b.awaitStale(accounts)
	rig.Eventually(t, "the status names the row's fault", func() bool {
		err := accounts.Status().Err
		return err != nil && strings.Contains(err.Error(), "a row of events: the row's JSON is nested too deeply")
	})
	_, err := b.pool.Exec(t.Context(), `UPDATE events SET note = NULL, balance = 0`)
	pgtest.Must(t, err)
	b.wantEqual(accounts)
}
