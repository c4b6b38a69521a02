package main

import (
	"encoding/json"
	"fmt"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/client/memcache"
)

const feed = "stock"

// stock is a row of the table stock.
type stock struct {
	Item  string `json:"item"`
	Total int64  `json:"total"`
}

type board = memcache.Cache[string, stock]

// newBoard returns a cache of the totals. It loads them once and from then on
// only adds changes, so an event that it missed or got twice would show for ever.
func newBoard(c *client.Client, name string) (*board, error) {
	return memcache.New(c, feed, memcache.Config[string, stock]{
		Name:    name,
		Key:     func(s stock) string { return s.Item },
		LoadRow: loadTotal,
		Apply:   addChange,
		// After a restore, the database is right and the board is not.
		ReloadWhenAhead: true,
	})
}

func loadTotal(tx *memcache.Tx[string, stock], row client.Row) error {
	if row.Table != "stock" {
		return fmt.Errorf("the snapshot is of %s; give the feed `snapshot: [stock]`, as gapless.yaml does", row.Table)
	}
	var s stock
	if err := json.Unmarshal(row.Row, &s); err != nil {
		return err
	}
	tx.Put(s)
	return nil
}

func addChange(tx *memcache.Tx[string, stock], event client.Event) error {
	var entry struct {
		Item   string `json:"item"`
		Change int64  `json:"change"`
	}
	if err := json.Unmarshal(event.Row, &entry); err != nil {
		return err
	}
	old, _ := tx.Get(entry.Item)
	tx.Put(stock{Item: entry.Item, Total: old.Total + entry.Change})
	return nil
}
