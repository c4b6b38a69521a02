package mirror_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/client/mirror"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type (
	tenant struct {
		ID    int
		Total int64
	}
	user struct {
		ID, Balance int64
		TenantID    int
	}
)

// Every transaction keeps a tenant's total equal to the sum of its users' balances.
const shopSchema = `
	CREATE TABLE tenants (tenant_id int PRIMARY KEY, id int GENERATED ALWAYS AS (tenant_id) STORED, total bigint NOT NULL DEFAULT 0);
	CREATE TABLE users (id bigint PRIMARY KEY, tenant_id int NOT NULL REFERENCES tenants ON DELETE CASCADE, balance bigint NOT NULL DEFAULT 0)`

type shop struct {
	t       *testing.T
	db      *pgtest.DB
	sidecar *rig.Sidecar

	tenants  *mirror.Table[int, tenant]
	users    *mirror.Table[int64, user]
	byTenant *mirror.Index[int, int64, user]
}

func track(t *testing.T, db *pgtest.DB, args ...string) {
	t.Helper()
	rig.Administer(t, db.DSN(), append([]string{"track"}, args...)...)
}

// newShop ends the schema with more.
func newShop(t *testing.T, more string, serve ...string) *shop {
	t.Helper()
	s := &shop{t: t, db: pgtest.Database(t), tenants: mirror.NewTable[int, tenant]("tenants"), users: mirror.NewTable[int64, user]("users")}
	s.byTenant = mirror.NewIndex(s.users, func(u user) int { return u.TenantID })
	s.db.Exec(t, shopSchema+more)
	track(t, s.db, "tenants", "users", "--scope", "tenant_id")
	s.sidecar = rig.Serve(t, append(serve, "--upstream", s.db.DSN(), "--feed", mirror.DefaultFeed)...)
	return s
}

const twoTenants = `; INSERT INTO tenants VALUES (1), (2); INSERT INTO users VALUES (1, 1), (2, 1), (3, 2)`

func start(t *testing.T, url string, options mirror.Options, tables ...mirror.AnyTable) (*mirror.Mirror, error) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	options.Client = append(options.Client, client.WithLogger(slog.New(slog.DiscardHandler)))
	m, err := mirror.Start(ctx, url, options, tables...)
	if err == nil {
		t.Cleanup(func() { m.Close() })
	}
	return m, err
}

func (s *shop) start(options mirror.Options) *mirror.Mirror {
	s.t.Helper()
	m, err := start(s.t, s.sidecar.URL(), options, s.tenants, s.users)
	pgtest.Must(s.t, err)
	return m
}

func synced(t *testing.T, m *mirror.Mirror) mirror.View {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	pgtest.Must(t, m.Sync(ctx))
	view, err := m.View()
	pgtest.Must(t, err)
	return view
}

func TestViewsIndexesAndListeners(t *testing.T) {
	t.Parallel()
	s := newShop(t, twoTenants)
	var mu sync.Mutex
	var heard []string
	s.users.OnChange(func(c mirror.Change[int64, user]) {
		mu.Lock()
		defer mu.Unlock()
		heard = append(heard, fmt.Sprint(c.Key, c.Old, c.New, s.tenants.Len(c.View)))
	})
	m := s.start(mirror.Options{})
	hears := func(statement string, want ...string) mirror.View {
		t.Helper()
		s.db.Exec(t, statement)
		view := synced(t, m)
		mu.Lock()
		defer mu.Unlock()
		if !slices.Equal(heard, want) {
			t.Fatalf("after %s the listener heard %q, want %q", statement, heard, want)
		}
		heard = nil
		return view
	}
	first := hears(`SELECT`, "1 <nil> &{1 0 1} 2", "2 <nil> &{2 0 1} 2", "3 <nil> &{3 0 2} 2")
	moved := hears(`UPDATE users SET tenant_id = 2 WHERE id = 1; INSERT INTO users VALUES (9, 1); DELETE FROM users WHERE id = 9`, "1 &{1 0 1} &{1 0 2} 2")
	if got := fmt.Sprint(slices.Collect(s.byTenant.Find(first, 1)), slices.Collect(s.byTenant.Ascend(moved, 1))); got != "[{1 0 1} {2 0 1}] [{2 0 1} {1 0 2} {3 0 2}]" {
		t.Errorf("the index has %s", got)
	}
	hears(`DELETE FROM tenants WHERE id = 1`, "2 &{2 0 1} <nil> 1")
	hears(`ALTER TABLE users ALTER balance TYPE bigint USING id / 3`, "3 &{3 0 2} &{3 1 2} 1")
	last := hears(`TRUNCATE users; INSERT INTO users VALUES (3, 2, 1)`, "1 &{1 0 2} <nil> 1")
	if row, ok := s.users.Get(first, 2); !ok || row.TenantID != 1 || m.Status().Reloads != 1 || len(maps.Collect(s.users.All(last))) != 1 {
		t.Errorf("the first view has %v, after %d reloads", row, m.Status().Reloads)
	}
	pgtest.Must(t, m.Close())
	if view, err := m.View(); !errors.Is(err, client.ErrStale) || s.users.Len(view) != 0 {
		t.Errorf("after Close: %v", err)
	}
}

func TestNoViewShowsPartOfALargeTransaction(t *testing.T) {
	t.Parallel()
	s := newShop(t, twoTenants)
	var sizes []int
	s.tenants.OnChange(func(c mirror.Change[int, tenant]) { sizes = append(sizes, s.users.Len(c.View)) })
	m := s.start(mirror.Options{})
	s.db.Exec(t, `INSERT INTO tenants VALUES (3); INSERT INTO users SELECT id, 3 FROM generate_series(4, 25000) id`)
	synced(t, m)
	s.db.Exec(t, `DELETE FROM tenants WHERE id = 3`)
	if synced(t, m); !slices.Equal(sizes, []int{3, 3, 25000, 3}) {
		t.Errorf("the views had %v users", sizes)
	}
}

func TestANamedMirrorHasACommitWhenItReturns(t *testing.T) {
	t.Parallel()
	s := newShop(t, twoTenants+`; CREATE FUNCTION pay(n int) RETURNS void LANGUAGE sql AS 'UPDATE users SET balance = n WHERE id = 1'`, "--lease", "2s")
	link := rig.NewLink(t, s.sidecar.HTTPAddr)
	m, err := start(t, "http://"+link.Addr(), mirror.Options{Name: "web", Scopes: []string{"1"}}, s.users)
	pgtest.Must(t, err)
	writer := pgtest.Connect(t, s.db.DSNAt(s.sidecar.ProxyAddr)+"&gapless.wait=web")
	served := 0
	for n := range 40 {
		pgtest.Exec(t, writer, []string{`UPDATE users SET balance = $1`, `SELECT pay($1)`}[n%2], n)
		view, err := m.View()
		if err != nil { // on a busy machine, so short a lease can run out
			synced(t, m)
			continue
		}
		served++
		if row, _ := s.users.Get(view, 1); row.Balance != int64(n) || s.users.Len(view) != 2 {
			t.Fatalf("after commit %d the mirror has %v", n, row)
		}
	}
	if served == 0 {
		t.Error("every read was refused")
	}
	link.Close()
	rig.Eventually(t, "reads are refused", func() bool { _, err := m.View(); return errors.Is(err, client.ErrStale) })
}

func TestARowThatDoesNotFit(t *testing.T) {
	t.Parallel()
	s := newShop(t, twoTenants)
	small := mirror.NewTable[int64, struct{ Balance int8 }]("users")
	m, err := start(t, s.sidecar.URL(), mirror.Options{}, small)
	pgtest.Must(t, err)
	s.db.Exec(t, `UPDATE users SET balance = 31337 WHERE id = 2`)
	_, startErr := start(t, s.sidecar.URL(), mirror.Options{}, small)
	rig.Eventually(t, "reads are refused", func() bool { _, err = m.View(); return errors.Is(err, client.ErrStale) })
	for _, err := range []error{startErr, err} {
		if row, ok := errors.AsType[*mirror.RowError](err); !ok || row.Table+row.Key+row.Field != "users[2]Balance" || strings.Contains(err.Error(), "31337") {
			t.Errorf("got %v", err)
		}
	}
	s.db.Exec(t, `UPDATE users SET balance = 7 WHERE id = 2`)
	if row, _ := small.Get(synced(t, m), 2); row.Balance != 7 {
		t.Errorf("got %v", row)
	}
}

// That is how a table's scope or excluded columns are dropped.
func TestAMirrorOutlastsATableThatIsRemovedAndTrackedAgain(t *testing.T) {
	t.Parallel()
	s := newShop(t, twoTenants)
	m, err := start(t, s.sidecar.URL(), mirror.Options{}, s.tenants, s.users)
	pgtest.Must(t, err)
	track(t, s.db, "users", "--remove")
	rig.Eventually(t, "the mirror says that its table has gone", func() bool {
		_, err := m.View()
		return errors.Is(err, client.ErrStale) && strings.Contains(err.Error(), "no table `users`")
	})
	s.db.Exec(t, `INSERT INTO users VALUES (4, 2)`)
	track(t, s.db, "users")
	rig.Eventually(t, "the mirror has the table again", func() bool {
		view, _ := m.View()
		return s.users.Len(view) == 4
	})
}

func TestStartRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	s := newShop(t, twoTenants)
	pointed := mirror.NewTable[int64, user]("users")
	mirror.NewIndex(pointed, func(u user) *int { return &u.TenantID })
	for phrase, tables := range map[string][]mirror.AnyTable{
		"has no table;":         nil,
		"is nil":                {(*mirror.Table[int, user])(nil)},
		"given twice":           {s.users, s.users},
		"`tenants`, `users`":    {mirror.NewTable[int64, user]("user")},
		"index 0: a key cannot": {pointed},
		"1 columns do not fit":  {mirror.NewTable[struct{ A, B int }, user]("users")},
		"embeds the pointer":    {mirror.NewTable[int64, struct{ *user }]("users")},
		"field Email: the row":  {mirror.NewTable[int64, struct{ Email string }]("users")},
	} {
		if _, err := start(t, s.sidecar.URL(), mirror.Options{}, tables...); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want %q", err, phrase)
		}
	}
}
