package mirror_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/client/mirror"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

var (
	seed         = flag.Uint64("seed", 1, "the seed of the random writes")
	transactions = flag.Int("transactions", 120, "how many transactions each of the random writers tries")
)

// The totals are kept by a trigger, and another changes a row again after its update.
const keepTotals = `;
	CREATE FUNCTION keep_total() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		UPDATE tenants SET total = total - OLD.balance WHERE tenant_id = OLD.tenant_id;
		UPDATE tenants SET total = total + NEW.balance WHERE tenant_id = NEW.tenant_id;
		UPDATE users SET balance = balance + 1, tenant_id = coalesce((SELECT max(tenant_id) FROM tenants), tenant_id) WHERE id = NEW.id AND balance % 7 = 6;
		RETURN NULL;
	END $$;
	CREATE TRIGGER a_keep_total AFTER INSERT OR UPDATE OR DELETE ON users FOR EACH ROW EXECUTE FUNCTION keep_total();
	INSERT INTO tenants SELECT generate_series(0, 7)`

// In these, U and V are users, T is a tenant and N an amount.
var randomWrites = []string{
	`INSERT INTO users VALUES (U, T, N)`,
	`INSERT INTO users VALUES (U, T, N), (U + 1, T, 1) ON CONFLICT (id) DO UPDATE SET balance = N`,
	`INSERT INTO users VALUES (V, T, N) ON CONFLICT (id) DO UPDATE SET tenant_id = T`,
	`UPDATE users SET balance = balance + N WHERE id = U`,
	`UPDATE users SET balance = balance + N WHERE tenant_id = T`,
	`UPDATE users SET tenant_id = T WHERE id IN (U, V)`,
	`UPDATE users SET id = V WHERE id = U`,
	`UPDATE users SET id = id - 1 WHERE id BETWEEN U AND U + 2`,
	`DELETE FROM users WHERE id = U`,
	`WITH gone AS (DELETE FROM users WHERE id = U RETURNING id) INSERT INTO users SELECT id, T, N FROM gone`,
	`INSERT INTO users VALUES (U, T, N); DELETE FROM users WHERE id = U AND balance = N`,
	`SAVEPOINT s; DELETE FROM users WHERE tenant_id = T; ROLLBACK TO s`,
	`DELETE FROM tenants WHERE tenant_id = T AND N < 3`,
	`INSERT INTO tenants VALUES (T) ON CONFLICT DO NOTHING`,
}

var placeholder = regexp.MustCompile(`\b[UVTN]\b`)

// writeAtRandom returns how many transactions committed.
func writeAtRandom(ctx context.Context, conn *pgx.Conn, random *rand.Rand, isolation string) (commits int, _ error) {
	for range *transactions {
		statements := []string{"BEGIN ISOLATION LEVEL " + isolation + "; SET LOCAL lock_timeout = '20ms'"}
		for range 1 + random.IntN(3) {
			values := map[string]int{"U": random.IntN(60), "V": random.IntN(60), "T": random.IntN(8), "N": random.IntN(20)}
			statements = append(statements, placeholder.ReplaceAllStringFunc(randomWrites[random.IntN(len(randomWrites))],
				func(name string) string { return strconv.Itoa(values[name]) }))
		}
		var err error
		for _, statement := range append(statements, "COMMIT") {
			if _, err = conn.Exec(ctx, statement); err != nil {
				break
			}
		}
		// Writers may collide, and nothing else may fail.
		if failure, _ := errors.AsType[*pgconn.PgError](err); err == nil {
			commits++
		} else if failure == nil || !slices.Contains(strings.Fields("23505 23503 40001 40P01 55P03"), failure.Code) {
			return commits, fmt.Errorf("%q: %w", statements, err)
		} else if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
			return commits, err
		}
	}
	return commits, nil
}

// torn says how a view shows part of a transaction, if it does.
func (s *shop) torn(view mirror.View) error {
	counted := 0
	for id, one := range s.tenants.All(view) {
		for member := range s.byTenant.Find(view, id) {
			one.Total, counted = one.Total-member.Balance, counted+1
		}
		if one.Total != 0 {
			return fmt.Errorf("tenant %d is off by %d", id, one.Total)
		}
	}
	if counted != s.users.Len(view) {
		return errors.New("a user has no tenant")
	}
	return nil
}

func TestRandomWritesNeverTearAViewAndEndEqual(t *testing.T) {
	t.Parallel()
	for kind, partitions := range map[string]string{"plain": "", "partitioned": ` PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF users FOR VALUES FROM (MINVALUE) TO (30); CREATE TABLE high PARTITION OF users DEFAULT`} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := newShop(t, partitions+keepTotals)
			// Every view that differs from the one before it comes to a listener.
			check := func(view mirror.View) {
				if err := s.torn(view); err != nil {
					t.Errorf("seed %d: %v", *seed, err)
				}
			}
			s.users.OnChange(func(c mirror.Change[int64, user]) { check(c.View) })
			s.tenants.OnChange(func(c mirror.Change[int, tenant]) { check(c.View) })
			mirrors := map[string]*mirror.Mirror{
				"true":                s.start(mirror.Options{Name: "web"}),
				"tenant_id = 7":       s.start(mirror.Options{Scopes: []string{"7"}}),
				"tenant_id IN (1, 2)": s.start(mirror.Options{Scopes: []string{"1", "2"}}),
			}
			var writers sync.WaitGroup
			for i, isolation := range []string{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
				for j, dsn := range []string{s.db.DSN(), s.db.DSNAt(s.sidecar.ProxyAddr)} {
					conn := pgtest.Connect(t, dsn)
					writers.Go(func() {
						if commits, err := writeAtRandom(t.Context(), conn, rand.New(rand.NewPCG(*seed, uint64(2*i+j))), isolation); err != nil || commits == 0 {
							t.Errorf("seed %d, %s: %d commits, %v", *seed, isolation, commits, err)
						}
					})
				}
			}
			mirrors["tenant_id < 9"] = s.start(mirror.Options{})
			writers.Wait()
			for where, m := range mirrors {
				view := synced(t, m)
				rows, _ := s.db.Connect(t).Query(t.Context(), `SELECT id, balance, tenant_id FROM users WHERE `+where)
				all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[user])
				pgtest.Must(t, err)
				want := map[int64]user{}
				for _, row := range all {
					want[row.ID] = row
				}
				if got := maps.Collect(s.users.All(view)); !maps.Equal(got, want) || m.Status().Reloads > 0 {
					t.Errorf("seed %d, where %s: after %d reloads the mirror has\n%v, want\n%v", *seed, where, m.Status().Reloads, got, want)
				}
			}
		})
	}
}
