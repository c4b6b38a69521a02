// This is the Go client's driver for the conformance suite.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"log"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/client/mirror"
	"github.com/gapless-feed/gapless/sdk/conformance"
)

type row struct {
	ID        int64      `json:"id"`
	TenantID  int32      `json:"tenant_id"`
	Name      string     `json:"name"`
	Balance   string     `json:"balance"`
	UpdatedAt *time.Time `json:"updated_at"`
}

type table struct {
	*mirror.Table[int64, row]
	byName *mirror.Index[string, int64, row]
}

type driver struct {
	// opened is the mirror or the subscription.
	opened interface {
		Sync(context.Context) error
		Close() error
	}
	mirror *mirror.Mirror
	tables map[string]table

	mu      sync.Mutex
	changes []conformance.Change
	events  conformance.Answer
}

func main() {
	d := driver{tables: map[string]table{}}
	requests, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var request conformance.Request
		if err := requests.Decode(&request); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		answer, err := d.do(context.Background(), request)
		if err != nil {
			answer = conformance.Answer{Error: failure(request.Do, err), Message: err.Error()}
		}
		if err := answers.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}

func failure(verb conformance.Verb, err error) conformance.Failure {
	if refusal, ok := errors.AsType[*client.Error](err); ok && (verb == conformance.Mirror || verb == conformance.Sync) {
		return conformance.Failure(refusal.Code)
	} else if errors.Is(err, client.ErrStale) {
		return conformance.Stale
	}
	return conformance.Other
}

func (d *driver) do(ctx context.Context, request conformance.Request) (answer conformance.Answer, err error) {
	switch request.Do {
	case conformance.Mirror:
		return answer, d.startMirror(ctx, request)
	case conformance.Subscribe:
		return answer, d.subscribe(ctx, request)
	case conformance.Sync:
		return answer, d.opened.Sync(ctx)
	case conformance.Close:
		return answer, d.opened.Close()
	case conformance.Read, conformance.Get, conformance.Find:
		return d.read(request)
	case conformance.Parse:
		return parse(request.File)
	case conformance.Changes, conformance.Events:
		d.mu.Lock()
		defer d.mu.Unlock()
		answer = d.events
		answer.Changes, d.changes = d.changes, nil
		return answer, nil
	}
	return answer, fmt.Errorf("there is no request %q", request.Do)
}

func (d *driver) startMirror(ctx context.Context, request conformance.Request) (err error) {
	var tables []mirror.AnyTable
	for _, name := range request.Tables {
		t := table{Table: mirror.NewTable[int64, row](name)}
		if request.Watch {
			t.byName = mirror.NewIndex(t.Table, func(r row) string { return r.Name })
			t.OnChange(func(c mirror.Change[int64, row]) {
				d.mu.Lock()
				defer d.mu.Unlock()
				d.changes = append(d.changes, conformance.Change{Table: name, Old: c.Old.shown(), New: c.New.shown()})
			})
		}
		d.tables[name], tables = t, append(tables, t.Table)
	}
	options := mirror.Options{Feed: request.Feed, Name: request.Name, Scopes: request.Scopes, Client: []client.Option{client.WithToken(request.Token)}}
	d.mirror, err = mirror.Start(ctx, request.URL, options, tables...)
	d.opened = d.mirror
	return err
}

func (d *driver) subscribe(ctx context.Context, request conformance.Request) error {
	sidecars, err := client.New(request.URL, client.WithToken(request.Token))
	if err != nil {
		return err
	}
	subscription, err := sidecars.Subscribe(request.Feed, client.Handler{Apply: func(_ context.Context, batch client.Batch) error {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, event := range batch.Events {
			d.events.IDs = append(d.events.IDs, strconv.FormatInt(event.ID, 10))
		}
		d.events.Epoch = batch.Epoch
		return nil
	}}, client.Options{Name: request.Name, Consumer: request.Consumer, Limit: request.Limit})
	if err != nil {
		return err
	}
	d.opened = subscription
	go func() { _ = subscription.Run(ctx) }() // Sync tells why it ended
	return nil
}

func (d *driver) read(request conformance.Request) (answer conformance.Answer, err error) {
	view, err := d.mirror.View()
	if err != nil {
		return answer, err
	}
	switch t := d.tables[request.Table]; request.Do {
	case conformance.Get:
		key, err := strconv.ParseInt(request.Key, 10, 64)
		if found, ok := t.Get(view, key); ok {
			answer.Rows = append(answer.Rows, *found.shown())
		}
		return answer, err
	case conformance.Find:
		for found := range t.byName.Find(view, request.Name) {
			answer.Rows = append(answer.Rows, *found.shown())
		}
	default:
		answer.Tables = map[string][]conformance.Row{}
		for name, t := range d.tables {
			answer.Tables[name] = shown(t.All(view))
		}
	}
	return answer, nil
}

func shown(rows iter.Seq2[int64, row]) (all []conformance.Row) {
	for _, r := range rows {
		all = append(all, *r.shown())
	}
	return all
}

func (r *row) shown() *conformance.Row {
	if r == nil {
		return nil
	}
	return &conformance.Row{ID: strconv.FormatInt(r.ID, 10), Name: r.Name, Balance: r.Balance}
}

// parse times encoding/json on each line, into the types that the mirror fills.
func parse(file string) (conformance.Answer, error) {
	type line struct {
		Table string  `json:"table"`
		Key   []int64 `json:"key"`
		Row   struct {
			row
			Balance json.Number `json:"balance"`
		} `json:"row"`
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return conformance.Answer{}, err
	}
	lines := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
	began := time.Now()
	parsed := make([]line, len(lines))
	for i := 0; err == nil && i < len(lines); i++ {
		err = json.Unmarshal(lines[i], &parsed[i])
	}
	return conformance.Answer{MS: time.Since(began).Seconds() * 1000}, err
}
