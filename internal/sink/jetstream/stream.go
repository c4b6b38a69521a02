package jetstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"
)

// usualReplicas is for a new stream in a cluster that has so many servers.
const usualReplicas = 3

// openStream makes the stream, or adds to it what the sink needs.
func (c *conn) openStream(ctx context.Context) (js.Stream, error) {
	stream, err := c.api.Stream(ctx, c.settings.Stream)
	if errors.Is(err, js.ErrStreamNotFound) {
		replicas := 1
		if c.server.ConnectedClusterName() != "" {
			replicas = usualReplicas
		}
		// With rollups, each cursor replaces the one before.
		made, _ := c.adapt(js.StreamConfig{Name: c.settings.Stream, Replicas: cmp.Or(c.settings.Replicas, replicas), AllowRollup: true})
		return c.api.CreateStream(ctx, made)
	} else if err != nil {
		return nil, err
	}
	has := stream.CachedInfo().Config
	needs, err := c.adapt(has)
	if err != nil || has.AllowAtomicPublish && len(has.Subjects) == len(needs.Subjects) {
		return stream, err
	}
	return c.api.UpdateStream(ctx, needs)
}

// adapt returns the settings under which a stream can take the sink's batches.
func (d *Destination) adapt(settings js.StreamConfig) (js.StreamConfig, error) {
	switch {
	case settings.Retention == js.InterestPolicy:
		return settings, errors.New("its retention is by interest, which would drop the sink's cursor; use a stream with limits or work-queue retention")
	case settings.NoAck, settings.Mirror != nil, settings.Sealed, settings.AllowMsgCounter, settings.PersistMode == js.AsyncPersistMode:
		return settings, errors.New("it is a mirror, a counter, sealed, without acknowledgements or persisted asynchronously, so it takes no atomic batches; name another stream")
	}
	settings.AllowAtomicPublish, settings.Subjects = true, slices.Clone(settings.Subjects)
	for _, wanted := range [][2]string{{d.settings.Subject.Wildcard(), d.settings.Subject.Wildcard()}, {d.cursor, d.cursors}} {
		if !slices.ContainsFunc(settings.Subjects, func(filter string) bool { return covers(filter, wanted[0]) }) {
			settings.Subjects = append(settings.Subjects, wanted[1])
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
