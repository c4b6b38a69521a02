package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/gapless-feed/gapless/client"
)

// Print every event of a feed, from the oldest on.
func Example() {
	sidecars, err := client.New("http://127.0.0.1:8432")
	if err != nil {
		log.Fatal(err)
	}
	subscription, err := sidecars.Subscribe("events", client.Handler{
		Apply: func(_ context.Context, batch client.Batch) error {
			for _, event := range batch.Events {
				fmt.Printf("%d %s\n", event.ID, event.Row)
			}
			return nil
		},
	}, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(subscription.Run(context.Background()))
}

// Wait, after a commit, until two caches have it.
func ExampleClient_Wait() {
	sidecars, err := client.New("http://127.0.0.1:8432")
	if err != nil {
		log.Fatal(err)
	}
	options := client.WaitOptions{For: []string{"web-1", "web-2"}, Timeout: time.Second}
	confirmed, err := sidecars.Wait(context.Background(), "events", options)
	if answer, ok := errors.AsType[*client.Error](err); ok && len(answer.Missing) > 0 {
		log.Fatal("not confirmed by ", answer.Missing)
	} else if err != nil {
		log.Fatal(err)
	}
	fmt.Println("confirmed by", confirmed)
}

// Store the cursor with the state that it describes, and resume from it with
// Options.From.
func ExampleCursor() {
	var saved struct {
		Total  int
		Cursor client.Cursor
	}
	err := json.Unmarshal([]byte(`{"Total": 3, "Cursor": "cut-sho"}`), &saved)
	fmt.Println(err != nil, saved.Cursor.IsZero())
	// Output: true true
}
