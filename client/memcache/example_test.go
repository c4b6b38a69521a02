package memcache_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/client/memcache"
)

type User struct {
	ID   int64
	Name string
	Team string
}

// What the application already has.
var (
	db         *pgxpool.Pool
	sidecarURL = "http://127.0.0.1:8432"
)

// A cache of the table users. Each change to a user adds a row with its user_id
// to the feed user_events.
func Example() {
	query := func(ctx context.Context, where string, args ...any) ([]User, error) {
		rows, _ := db.Query(ctx, "SELECT id, name, team FROM users "+where, args...)
		return pgx.CollectRows(rows, pgx.RowToStructByPos[User])
	}
	sidecars, err := client.New(sidecarURL)
	if err != nil {
		log.Fatal(err)
	}
	users, err := memcache.New(sidecars, "user_events", memcache.Config[int64, User]{
		Key:     func(u User) int64 { return u.ID },
		Changed: memcache.Column[int64]("user_id"),
		Load:    func(ctx context.Context) ([]User, error) { return query(ctx, "") },
		Fetch:   func(ctx context.Context, ids []int64) ([]User, error) { return query(ctx, "WHERE id = ANY($1)", ids) },
	})
	if err != nil {
		log.Fatal(err)
	}
	go users.Run(context.Background())
	defer users.Close()

	if err := users.Sync(context.Background()); err == nil { // wait for the first load
		fmt.Println(users.Get(1))
	}
}
