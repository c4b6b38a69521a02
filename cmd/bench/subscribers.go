package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/idset"
)

// follow delivers a table's events to a tally until ctx is done.
type follow func(ctx context.Context, into *tally) error

// reader prepares one way to follow a database's events. Nothing that commits
// after it returns may be missed for having come too early.
type reader func(context.Context, *database, *relay) (follow, error)

// goClient follows from the oldest event as an application does. With a name, it
// is a subscriber that writers can wait for.
func goClient(name string) reader {
	return func(_ context.Context, _ *database, via *relay) (follow, error) {
		transport := &http.Transport{}
		sidecar, err := client.New(via.url, client.WithHTTPClient(&http.Client{Transport: transport}))
		return func(ctx context.Context, into *tally) error {
			defer transport.CloseIdleConnections()
			subscription, err := sidecar.Subscribe(feedName, client.Handler{
				Apply: func(_ context.Context, batch client.Batch) error {
					var ids idset.Builder
					for _, event := range batch.Events {
						ids.Add(event.ID)
					}
					into.add(ids.Set(), len(batch.Events))
					return nil
				},
			}, client.Options{Name: name})
			if err != nil {
				return err
			}
			return subscription.Run(ctx)
		}, err
	}
}

var stream = streamOf(feedName)

func streamOf(feed string) reader {
	return func(ctx context.Context, _ *database, via *relay) (follow, error) { return openStream(ctx, via, feed) }
}

// openStream follows /stream from the oldest event, and counts rows without decoding them.
func openStream(ctx context.Context, via *relay, feed string) (follow, error) {
	body, err := via.open(ctx, "/v1/feeds/"+feed+"/stream?cursor=oldest&limit=10000")
	return func(_ context.Context, into *tally) error {
		defer body.Close()
		lines := scanLines(body)
		for lines.Scan() {
			if batch, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:")); ok {
				ids, err := listedIDs(batch)
				if err != nil {
					return fmt.Errorf("%w in %.200s", err, batch)
				}
				into.add(ids, bytes.Count(batch, []byte(`"row":`)))
			}
		}
		return errors.Join(lines.Err(), errors.New("the stream ended"))
	}, err
}

func listedIDs(batch []byte) (ids idset.Set, err error) {
	const key = `"ids":`
	at := bytes.LastIndex(batch, []byte(key))
	if at < 0 {
		return ids, errors.New("no ids")
	}
	err = json.NewDecoder(bytes.NewReader(batch[at+len(key):])).Decode(&ids)
	return ids, err
}

func scanLines(r io.Reader) *bufio.Scanner {
	const usual, longest = 64 << 10, 64 << 20
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, usual), longest)
	return lines
}

// subscribe starts a reader that runs until ctx is done.
func (read reader) subscribe(ctx context.Context, db *database, via *relay) (*tally, error) {
	run, err := read(ctx, db, via)
	if err != nil {
		return nil, err
	}
	t := newTally()
	go func() { t.fail(run(ctx, t)) }()
	return t, nil
}
