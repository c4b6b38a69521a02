package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

// usualReplicas is for a new stream in a cluster.
const usualReplicas = 3

// To tidy takes the server as long as a thousand events do.
const tidyInterval = time.Second

// plan returns the stream, or nil if there is none, and the settings that it needs. It changes nothing.
func (c *conn) plan(ctx context.Context) (stream js.Stream, needs js.StreamConfig, err error) {
	needs = js.StreamConfig{Name: c.settings.Stream, Replicas: cmp.Or(c.settings.Replicas, usualReplicas)}
	switch stream, err = c.api.Stream(ctx, needs.Name); {
	case err == nil:
		needs = stream.CachedInfo().Config
	case !errors.Is(err, js.ErrStreamNotFound):
		return nil, needs, err
	case c.server.ConnectedClusterName() != "":
	case c.settings.Replicas > 1:
		return nil, needs, errors.New("the server is in no cluster, so it can keep only one replica; remove replicas")
	default:
		needs.Replicas = 1
	}
	wildcard := c.settings.Subject.Wildcard()
	names := c.api.StreamNames(ctx, js.WithStreamListSubject(wildcard))
	var other string
	for name := range names.Name() {
		if name != needs.Name {
			other = name
		}
	}
	if other != "" {
		return nil, needs, fmt.Errorf("stream %s already takes subjects of %s; name that stream, or change the subject", other, wildcard)
	}
	needs, err = c.adapt(needs)
	return stream, needs, cmp.Or(names.Err(), err)
}

// openStream makes the stream, or adds to it what the sink needs.
func (c *conn) openStream(ctx context.Context) (js.Stream, error) {
	stream, needs, err := c.plan(ctx)
	switch {
	case err != nil:
		return nil, err
	case stream == nil:
		return c.api.CreateStream(ctx, needs)
	}
	if has := stream.CachedInfo().Config; has.AllowAtomicPublish && slices.Equal(has.Subjects, needs.Subjects) {
		return stream, nil
	}
	return c.api.UpdateStream(ctx, needs)
}

// tidy removes all cursors but the last, which could otherwise fill a stream that has limits.
// If the stream or the user's rights forbid that, they only pile up.
func (c *conn) tidy(ctx context.Context) {
	if c.stream.CachedInfo().Config.DenyPurge || time.Since(c.tidiedAt) < tidyInterval {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, tidyInterval)
	defer cancel()
	c.tidiedAt = time.Now()
	if c.stream.Purge(ctx, js.WithPurgeSubject(c.cursor), js.WithPurgeKeep(1)) != nil {
		c.tidiedAt = c.tidiedAt.Add(time.Hour) // a request that is forbidden gets no answer, which holds up commits
	}
}

// adapt returns the settings under which a stream can take the sink's batches.
func (d *Destination) adapt(settings js.StreamConfig) (js.StreamConfig, error) {
	switch {
	case settings.Retention == js.InterestPolicy:
		return settings, errors.New("its retention is by interest, which would drop the sink's cursor; use a stream with limits or work-queue retention")
	case settings.DiscardNewPerSubject && settings.MaxMsgsPerSubject == 1:
		return settings, errors.New("it refuses a second message on a subject, and so the sink's next cursor; turn off discard_new_per_subject")
	case settings.NoAck, settings.Mirror != nil, settings.Sealed, settings.AllowMsgCounter, settings.PersistMode == js.AsyncPersistMode:
		return settings, errors.New("it is a mirror, a counter, sealed, without acknowledgements or persisted asynchronously, so it takes no atomic batches; name another stream")
	}
	settings.AllowAtomicPublish, settings.Subjects = true, slices.Clone(settings.Subjects)
	for _, wanted := range [][2]string{{d.settings.Subject.Wildcard(), d.settings.Subject.Wildcard()}, {d.cursor, d.cursors}} {
		if !slices.ContainsFunc(settings.Subjects, func(filter string) bool { return covers(filter, wanted[0]) }) {
			narrower := func(filter string) bool { return !strings.HasSuffix(filter, ">") && covers(wanted[1], filter) }
			settings.Subjects = append(slices.DeleteFunc(settings.Subjects, narrower), wanted[1]) // a stream's subjects may not overlap
		}
	}
	return settings, nil
}

// covers reports whether a filter matches all that another does, which has no >.
func covers(filter, other string) bool {
	tokens, others := strings.Split(filter, "."), strings.Split(other, ".")
	if last := len(tokens) - 1; tokens[last] == ">" && len(others) > last {
		tokens, others = tokens[:last], others[:last]
	}
	return slices.EqualFunc(tokens, others, func(token, wanted string) bool { return token == "*" || token == wanted })
}
