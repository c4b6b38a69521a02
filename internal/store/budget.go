package store

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// exitPatience is how long a backend gets to exit by itself once its connection is closed.
const exitPatience = 2 * time.Second

// Budget opens one sidecar's connections, and keeps their backends to a number. A
// connection has its place from before the login until the server has closed the
// socket, which PostgreSQL does only after the backend has left pg_stat_activity.
//
// If the network loses a connection, that end never comes. Then the next login ends
// the stray backend. If strays have every place, that one login goes over the number.
//
// A nil Budget sets no limit.
type Budget struct {
	server Server
	limit  int

	mu     sync.Mutex
	places map[*place]struct{}
	// freed is closed and replaced whenever a place is given up.
	freed chan struct{}
}

// place is one connection's share of a Budget, whose mutex guards it.
type place struct {
	budget *Budget
	// holders counts the sockets that the server has not closed, and the login while it lasts.
	holders int
	// closedAt is zero until the sidecar is done with the connection.
	closedAt time.Time
	// address is where the connection leads, once it is proven to have a backend to itself.
	address string
	// backend is zero if it is unknown, or if a pooler could lend it to another client.
	backend ownBackend
	// survived says that the backend outlived an order to end.
	survived bool
	// givenUp is closed when the place no longer counts.
	givenUp chan struct{}
}

type ownBackend struct {
	pid         uint32
	started     time.Time
	application string
}

// NewBudget returns a budget of so many connections to the server.
func NewBudget(server Server, limit int) *Budget {
	return &Budget{server: server, limit: limit, places: map[*place]struct{}{}, freed: make(chan struct{})}
}

// Connect opens a connection for the sidecar's own use, which has a backend to itself
// and sessionSettings. A pooler that cannot give it that gets a *RefusalError.
func (b *Budget) Connect(ctx context.Context) (*pgx.Conn, error) {
	return b.connect(ctx, b.server, pgx.QueryExecModeCacheStatement, b.preparePlain)
}

// ConnectReader is Connect for reading a feed.
func (b *Budget) ConnectReader(ctx context.Context) (*pgx.Conn, error) {
	return b.connect(ctx, b.server, pgx.QueryExecModeCacheStatement, b.prepareReader)
}

const placeKey = "gapless.place"

func placeOf(conn *pgx.Conn) *place {
	p, _ := conn.PgConn().CustomData()[placeKey].(*place)
	return p
}

// login opens a connection once there is a place for it.
func (b *Budget) login(ctx context.Context, config *pgx.ConnConfig) (*pgx.Conn, error) {
	if b == nil {
		return pgx.ConnectConfig(ctx, config)
	}
	p, err := b.takePlace(ctx)
	if err != nil {
		return nil, err
	}
	defer p.letGo()
	// Cancel requests are dialled the same way later on, and have no backend.
	var over atomic.Bool
	defer over.Store(true)
	config = config.Copy()
	dial := config.DialFunc
	var last *socket
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil || over.Load() {
			return conn, err
		}
		last = p.watch(conn)
		return last, nil
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	last.loggedIn.Store(true)
	conn.PgConn().CustomData()[placeKey] = p
	return conn, nil
}

func (b *Budget) takePlace(ctx context.Context) (*place, error) {
	giveUp := time.After(connectTimeout)
	for {
		b.mu.Lock()
		if taken := len(b.places); taken < b.limit || taken == b.limit && len(b.strays()) > 0 {
			p := &place{budget: b, holders: 1, givenUp: make(chan struct{})}
			b.places[p] = struct{}{}
			b.mu.Unlock()
			return p, nil
		}
		freed := b.freed
		b.mu.Unlock()
		select {
		case <-freed:
		case <-time.After(exitPatience / 8): // a closed connection may have become a stray
		case <-giveUp:
			return nil, fmt.Errorf("all %d of db_connections are taken by backends that have not ended; look for them in pg_stat_activity", b.limit)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// strays are the places whose backends are overdue. The caller holds the mutex.
func (b *Budget) strays() (strays []*place) {
	for p := range b.places {
		if !p.closedAt.IsZero() && time.Since(p.closedAt) >= exitPatience && !p.survived {
			strays = append(strays, p)
		}
	}
	return strays
}

// vouchesFor reports whether an open connection to the same address has a backend to itself.
func (b *Budget) vouchesFor(conn *pgx.Conn) bool {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for p := range b.places {
		if p.closedAt.IsZero() && p.address == remoteAddress(conn) {
			return true
		}
	}
	return false
}

func remoteAddress(conn *pgx.Conn) string { return conn.PgConn().Conn().RemoteAddr().String() }

// admit notes the backend of a connection that is ready for use, and ends the strays.
func (b *Budget) admit(ctx context.Context, conn *pgx.Conn) error {
	if b == nil {
		return nil
	}
	var own ownBackend
	err := conn.QueryRow(ctx, `SELECT pid, backend_start, application_name FROM pg_stat_get_activity(pg_backend_pid())`,
		pgx.QueryExecModeExec).Scan(&own.pid, &own.started, &own.application)
	if err != nil && sqlState(err) != stateNoPrivilege { // Identify explains that one
		return fmt.Errorf("identify the backend: %w", err)
	}
	if own.pid != conn.PgConn().PID() {
		own = ownBackend{}
	}
	p := placeOf(conn)
	b.mu.Lock()
	p.address, p.backend = remoteAddress(conn), own
	strays := b.strays()
	b.mu.Unlock()
	for _, stray := range strays {
		gone, err := endBackend(ctx, conn, stray.backend)
		if conn.IsClosed() {
			return err
		}
		b.mu.Lock()
		if stray.survived = !gone; gone {
			b.free(stray)
		}
		b.mu.Unlock()
	}
	return nil
}

// endBackend reports whether the server is rid of a backend. After a failover it never had it.
func endBackend(ctx context.Context, conn *pgx.Conn, stray ownBackend) (gone bool, err error) {
	if stray.pid == 0 {
		return true, nil
	}
	const isStray = `FROM pg_stat_get_activity($1)
		WHERE backend_start = $2 AND (application_name = $3 OR starts_with(application_name, '` + peerApplication + `'))`
	_, err = conn.Exec(ctx, `SELECT pg_terminate_backend(pid, 1000) `+isStray, stray.pid, stray.started, stray.application)
	if err == nil || sqlState(err) == stateNoPrivilege {
		err = conn.QueryRow(ctx, `SELECT NOT EXISTS (SELECT `+isStray+`)`, stray.pid, stray.started, stray.application).Scan(&gone)
	}
	return gone, err
}

// free gives up a place, if that has not been done. The caller holds the mutex.
func (b *Budget) free(p *place) {
	if _, held := b.places[p]; !held {
		return
	}
	delete(b.places, p)
	close(p.givenUp)
	close(b.freed)
	b.freed = make(chan struct{})
}

func (p *place) letGo() {
	p.budget.mu.Lock()
	defer p.budget.mu.Unlock()
	if p.holders--; p.holders == 0 {
		p.budget.free(p)
	}
}

func (p *place) markClosed() {
	p.budget.mu.Lock()
	defer p.budget.mu.Unlock()
	if p.closedAt.IsZero() {
		p.closedAt = time.Now()
	}
}
