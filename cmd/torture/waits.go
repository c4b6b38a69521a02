package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// waitingWriters are many, since each spends most of its time on a subscriber that has gone away.
const waitingWriters = 8

// passedWait is a wait for all subscribers that ended with no warning or error.
type passedWait struct {
	at      moment
	sidecar int
	how     string
}

func (r *record) passWait(txn txnID, wait passedWait) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waits == nil {
		r.waits = map[txnID]passedWait{}
	}
	r.waits[txn] = wait
}

// waiter commits one event, and returns nil only if its wait through the sidecar passed.
type waiter func(*round, context.Context, *rig.Sidecar, txnID) error

var waiters = []weighted[waiter]{
	{"automatic", 2, (*round).waitInCommit},
	{"automatic, after BEGIN", 2, (*round).waitInBlock},
	{"POST /wait", 1, (*round).waitAfterCommit},
}

// writeAndWait is a writer that relies on the named subscribers having its commits.
func (r *round) writeAndWait(ctx context.Context, random *rand.Rand) {
	entrances := r.cluster.entrances()
	for ; ctx.Err() == nil; pause(ctx, random, 100*time.Millisecond) {
		wait, at, txn := pick(random, waiters), random.IntN(len(entrances)), r.record.newTxn()
		attempt, cancel := context.WithTimeout(ctx, txnPatience)
		outcome := "did not pass"
		if wait.do(r, attempt, entrances[at], txn) == nil {
			r.record.passWait(txn, passedWait{now(), at, wait.name})
			outcome = "passed"
		}
		cancel()
		through := "a full sidecar"
		if at >= sidecarCount {
			through = "a follower"
		}
		r.counts.add(waitsMade, fmt.Sprintf("%s, through %s: %s", wait.name, through, outcome), 1)
	}
}

func (r *round) waitInCommit(ctx context.Context, sidecar *rig.Sidecar, txn txnID) error {
	return waitingFor(ctx, sidecar, "all", func(conn *pgx.Conn) error { return r.commitOne(ctx, conn, txn) })
}

// waitInBlock shows the proxy its feed before the commit, so that a read can go beside that.
func (r *round) waitInBlock(ctx context.Context, sidecar *rig.Sidecar, txn txnID) error {
	return waitingFor(ctx, sidecar, "all", func(conn *pgx.Conn) error {
		t := &transaction{id: txn, conn: conn, record: &r.record}
		t.exec(ctx, "BEGIN")
		t.exec(ctx, insertReturning, txn)
		t.commitBy(ctx, statement("COMMIT"))
		return t.err
	})
}

var readsAhead = regexp.MustCompile(`(?m)^gapless_reads_ahead_total\{.*outcome="(\w+)"\} (\d+)$`)

// countReadsAhead shows how much of that the round has met. A sidecar that was restarted has lost its count.
func (r *round) countReadsAhead(ctx context.Context) {
	for _, sidecar := range r.cluster.sidecars {
		_ = send(ctx, http.MethodGet, sidecar.URL()+"/metrics", nil, func(body io.Reader) error {
			text, err := io.ReadAll(body)
			for _, series := range readsAhead.FindAllStringSubmatch(string(text), -1) {
				count, _ := strconv.Atoi(series[2])
				r.counts.add(totals, "reads ahead of a commit, at least: "+series[1], count)
			}
			return err
		})
	}
}

// waitingFor calls use with a connection whose commits wait. It fails if a wait does.
func waitingFor(ctx context.Context, sidecar *rig.Sidecar, audience string, use func(*pgx.Conn) error) error {
	settings, err := pgx.ParseConfig(dsnAt(sidecar.ProxyAddr) + "&options=-cgapless.wait%3D" + audience + "&application_name=" + applicationName)
	if err != nil {
		return err
	}
	var warning error
	settings.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { warning = (*pgconn.PgError)(notice) }
	conn, err := pgx.ConnectConfig(ctx, settings)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	err = use(conn)
	return errors.Join(err, warning)
}

func (r *round) waitAfterCommit(ctx context.Context, sidecar *rig.Sidecar, txn txnID) error {
	if err := withConn(ctx, r.cluster.bypass(), func(conn *pgx.Conn) error { return r.commitOne(ctx, conn, txn) }); err != nil {
		return err
	}
	return send(ctx, http.MethodPost, feedURL(sidecar)+"/wait", strings.NewReader(`{"for": "all", "timeout": "4s"}`), func(body io.Reader) error {
		_, err := io.Copy(io.Discard, body)
		return err
	})
}

func (r *round) commitOne(ctx context.Context, conn *pgx.Conn, txn txnID) error {
	t := &transaction{id: txn, conn: conn, record: &r.record}
	t.commitBy(ctx, inserting(insertReturning))
	return t.err
}

// checkWaits finds the events that a subscriber lacked while it held a lease, though
// a wait for them had passed.
func (r *record) checkWaits(l *life, era era, came arrivals) []violation {
	served := l.servedUntil()
	var found []violation
	for i, e := range era.events {
		wait, passed := r.waits[e.txn]
		without := came[i] // the number of answers that left it without e
		if commit := r.commits[e.txn]; !passed || without == neverCame && (l.skips(commit) || l.mayPrecede(e, commit)) {
			continue
		}
		if without == neverCame {
			without = len(l.answers)
		}
		if served[without] > wait.at {
			found = append(found, l.violation(stale, "its lease let it serve without id %d until %v, but sidecar %d passed a wait for that (%s) at %v",
				e.id, served[without], wait.sidecar, wait.how, wait.at))
		}
	}
	return found
}

// servedUntil has at n the last moment at which a lease let the subscriber serve reads
// with only its first n answers applied.
func (l *life) servedUntil() []moment {
	served := make([]moment, len(l.answers)+1)
	var leaseEnd moment
	for i, a := range l.answers {
		if a.lease > 0 {
			leaseEnd = max(leaseEnd, a.from+moment(a.lease.Microseconds()))
		}
		end := leaseEnd
		switch {
		case i+1 < len(l.answers):
			end = min(end, l.answers[i+1].to)
		case l.refusal != nil:
			end = min(end, l.refused)
		}
		if served[i+1] = served[i]; end > a.to {
			served[i+1] = end
		}
	}
	return served
}
