package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
)

// Each change to a consumer is one statement that names the epoch it rests on. No lock
// outlasts a statement, so a sidecar that freezes blocks no other.

// Claimant is who asks for a consumer.
type Claimant struct {
	Sink api.SinkKind
	// Token is the caller's name; empty for one that may hold any consumer.
	Token string
}

// Claim asks for a consumer, which is made if need be.
type Claim struct {
	Claimant
	Holder string
	Length time.Duration
}

// Hold returns the consumer under a new epoch. If another holds it, the error has
// api.CodeHeld, and the consumer is returned as it is.
func (t *Table) Hold(ctx context.Context, conn *pgx.Conn, name string, claim Claim) (Consumer, error) {
	id := t.Consumer(name)
	found, err := FindConsumer(ctx, conn, id)
	if api.HasCode(err, api.CodeNotFound) {
		found, err = t.makeConsumer(ctx, conn, name, claim.Claimant)
	}
	if err == nil {
		err = claim.check(found)
	}
	if err != nil {
		return found, err
	}
	if !found.Held() || found.Holder == claim.Holder {
		held, err := oneConsumer(ctx, conn, `
			UPDATE gapless.consumers SET place = $4, feed = $5::oid, epoch = epoch + 1, step = 0, holder = $6,
				held_until = clock_timestamp() + $7, sink = $8, owner = coalesce(nullif(owner, ''), $9)
			WHERE (place, name, epoch) = ($1, $2, $3) AND (holder IN ('', $6) OR held_until <= clock_timestamp()) RETURNING `+consumerColumns,
			found.Table, name, found.Epoch, id.Table, id.OID, claim.Holder, claim.Length, claim.Sink, claim.Token)
		if !errors.Is(err, pgx.ErrNoRows) {
			return held, err
		}
		found.Holder = "another process"
	}
	return found, api.Errorf(api.CodeHeld, "consumer %s is held by %s; ask again in a second", name, found.Holder)
}

func (c Claimant) check(found Consumer) error {
	switch {
	case found.Sink != "" && c.Sink == "":
		return api.Errorf(api.CodeForbidden, "%s is a sink, which only the sidecars run; choose another name", found.Name)
	case found.Sink == "" && c.Sink != "":
		return api.Errorf(api.CodeForbidden, "a consumer that is no sink is named %s too; rename the sink, or run gapless consumers drop %s", found.Name, ShellWord(found.Name))
	case c.Token != "" && found.Owner != "" && found.Owner != c.Token:
		return api.Errorf(api.CodeForbidden, "consumer %s belongs to another token; choose another name, or reset it with a token that has the right admin", found.Name)
	}
	return nil
}

func (t *Table) makeConsumer(ctx context.Context, conn *pgx.Conn, name string, by Claimant) (Consumer, error) {
	if t.SetupID == 0 {
		return Consumer{}, errNoConsumers
	}
	_, err := conn.Exec(ctx, `INSERT INTO gapless.consumers (place, feed, name, sink, owner)
		SELECT $1, $2::oid, $3, $4, $5 WHERE (SELECT count(*) FROM gapless.consumers) < $6 ON CONFLICT DO NOTHING`,
		t.Name, t.OID, name, by.Sink, by.Token, MaxConsumers)
	if err != nil {
		return Consumer{}, explainConsumerError(conn, err)
	}
	made, err := FindConsumer(ctx, conn, t.Consumer(name))
	if api.HasCode(err, api.CodeNotFound) {
		err = refuse("drop some with gapless consumers drop", "the database has %d consumers, which is the limit", MaxConsumers)
	}
	return made, err
}

// Progress is a holder's report.
type Progress struct {
	Claimant
	Epoch, Step int64
	// Checkpoint is not stored if it has no cursor.
	Checkpoint
	Problem string
	Refused *int64
	// Resumable lets a sink that has stopped be reset to api.CursorUnsent.
	Resumable bool
	// Length renews the hold. 0 gives it up.
	Length time.Duration
}

// Advance stores a holder's progress. It succeeds even after the hold has run out, as long as
// nobody else has taken it; otherwise the error has api.CodeDeposed.
func Advance(ctx context.Context, conn *pgx.Conn, id ConsumerID, p Progress) (Consumer, error) {
	problem := strings.ToValidUTF8(strings.ReplaceAll(p.Problem[:min(len(p.Problem), api.MaxProblemBytes)], "\x00", ""), "")
	const moves = `$8 <> '' AND $7 >= step`
	c, err := oneConsumer(ctx, conn, fmt.Sprintf(`
		UPDATE gapless.consumers SET step = greatest(step, $7), problem = $11, refused = $12, resumable = $14, skip = CASE WHEN skip = $12 THEN skip END,
			cursor = CASE WHEN %[1]s THEN $8 ELSE cursor END, done = CASE WHEN %[1]s THEN $9 ELSE done END, needs = CASE WHEN %[1]s THEN $10 ELSE needs END,
			held_until = clock_timestamp() + $13, holder = CASE WHEN $13::interval > '0' THEN holder ELSE '' END
		WHERE (place = $1 OR feed = $2::oid) AND (name, epoch, sink) = ($3, $4, $5) AND $6 IN ('', coalesce(nullif(owner, ''), $6)) AND holder <> ''
		RETURNING `, moves)+consumerColumns,
		id.Table, id.OID, id.Name, p.Epoch, p.Sink, p.Token, p.Step, p.Cursor, p.Done.String(), p.Needs(), problem, p.Refused, p.Length, p.Resumable)
	if errors.Is(err, pgx.ErrNoRows) {
		err = api.Errorf(api.CodeDeposed, "epoch %d no longer holds consumer %s, which was taken over, given up, reset or dropped; stop its work, and hold it again", p.Epoch, id.Name)
	}
	return c, err
}
