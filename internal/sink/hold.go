package sink

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/store"
)

const (
	// A hold is renewed at least this often, which also keeps its connection from being closed as idle.
	longestRenewal  = 2 * time.Second
	renewalsPerHold = 4
	// releaseTimeout bounds the last word. Without it, the hold only runs out.
	releaseTimeout = 2 * time.Second
)

// hold is this sidecar's right to run a sink. It stores the sink's progress in the background,
// so the stored checkpoint is never ahead of the destination, and may be a little behind.
type hold struct {
	feed   *reader.Feed
	id     store.ConsumerID
	epoch  int64
	length time.Duration

	// saving orders the statements.
	saving sync.Mutex

	mu       sync.Mutex
	progress store.Progress
	// stored is the checkpoint that the database has. news says that more than that differs from progress.
	stored store.Checkpoint
	news   bool
	skip   *int64
	// until is when the hold ends, at the earliest. renewed is closed and replaced when that changes.
	until   time.Time
	renewed chan struct{}
}

func (r *runner) take(ctx context.Context, f *reader.Feed) (h *hold, found store.Consumer, err error) {
	claim := store.Claim{Claimant: store.Claimant{Sink: r.Kind()}, Holder: r.Holder, Length: r.Subscriptions.Lease}
	asked := time.Now()
	err = borrow(ctx, f, claim.Length, func(ctx context.Context, conn *pgx.Conn) (err error) {
		found, err = f.Target().Table.Hold(ctx, conn, r.Name, claim)
		return err
	})
	return &hold{
		feed: f, id: found.ConsumerID, epoch: found.Epoch, length: claim.Length,
		progress: store.Progress{
			Claimant: claim.Claimant, Epoch: found.Epoch, Checkpoint: found.Checkpoint, Problem: found.Problem, Refused: found.Refused, Length: claim.Length,
		},
		stored: found.Checkpoint, skip: found.Skip, until: asked.Add(claim.Length), renewed: make(chan struct{}),
	}, found, err
}

// borrow lets work that has begun run to its end or its timeout, since to cancel it would cost the connection.
func borrow(ctx context.Context, f *reader.Feed, timeout time.Duration, work func(context.Context, *pgx.Conn) error) error {
	return f.Borrow(ctx, func(conn *pgx.Conn) error {
		ctx, cancel := lingering(ctx, releaseTimeout)
		defer cancel()
		ctx, cancel = context.WithTimeout(ctx, max(timeout, releaseTimeout))
		defer cancel()
		return work(ctx, conn)
	})
}

// lingering returns a context that ends a little after ctx does.
func lingering(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return longer, func() { stop(); cancel() }
}

// keep renews the hold until release is called. The context ends if the hold is lost.
func (h *hold) keep(ctx context.Context) (_ context.Context, release func()) {
	held, lose := context.WithCancelCause(ctx)
	interval := min(h.length/renewalsPerHold, longestRenewal)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for savedAt := time.Now(); backoff.Sleep(held, interval/4); {
			if since := time.Since(savedAt); !h.due(since, interval) {
				continue
			}
			if err := h.save(held); api.HasCode(err, api.CodeDeposed) {
				lose(err)
			}
			savedAt = time.Now()
		}
	})
	return held, func() {
		lose(nil)
		renewing.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
		defer cancel()
		h.change(func() { h.progress.Length = 0 })
		_ = h.save(ctx)
	}
}

// due has a problem stored soon, progress a little later, and an idle hold only renewed.
func (h *hold) due(since, interval time.Duration) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.news || since >= interval || since >= interval/2 && !sameCheckpoint(h.stored, h.progress.Checkpoint)
}

func sameCheckpoint(a, b store.Checkpoint) bool {
	return a.Cursor == b.Cursor && a.Done.Equal(b.Done)
}

func (h *hold) save(ctx context.Context) error {
	h.saving.Lock()
	defer h.saving.Unlock()
	var p store.Progress
	h.change(func() {
		h.progress.Step++
		p, h.news = h.progress, false
	})
	asked := time.Now()
	return borrow(ctx, h.feed, h.length, func(ctx context.Context, conn *pgx.Conn) error {
		saved, err := store.Advance(ctx, conn, h.id, p)
		if err == nil {
			h.change(func() {
				close(h.renewed)
				h.stored, h.skip, h.until, h.renewed = p.Checkpoint, saved.Skip, asked.Add(p.Length), make(chan struct{})
			})
		}
		return err
	})
}

func (h *hold) change(apply func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	apply()
}

// checkpoint returns the latest that was reached, or stored by an earlier holder.
func (h *hold) checkpoint() (c store.Checkpoint) {
	h.change(func() { c = h.progress.Checkpoint })
	return c
}

func (h *hold) reach(c store.Checkpoint) { h.change(func() { h.progress.Checkpoint = c }) }

// trouble is what keeps a sink from delivering. The zero value is none.
type trouble struct {
	problem string
	// refused and resumable are as in store.Progress.
	refused   *int64
	resumable bool
}

func (h *hold) report(t trouble) {
	h.change(func() {
		h.news = h.news || t.problem != h.progress.Problem
		h.progress.Problem, h.progress.Refused, h.progress.Resumable = t.problem, t.refused, t.resumable
	})
}

func (h *hold) refused() (id *int64) {
	h.change(func() { id = h.progress.Refused })
	return id
}

// skipped reports whether the operator lets the refused event go.
func (h *hold) skipped() (skipped bool) {
	h.change(func() { skipped = h.skip != nil && h.progress.Refused != nil && *h.skip == *h.progress.Refused })
	return skipped
}

func (h *hold) valid() (valid bool) {
	h.change(func() { valid = time.Now().Before(h.until) })
	return valid
}

// await returns once the condition holds, which only a renewal can bring about.
func (h *hold) await(ctx context.Context, met func() bool) error {
	for ctx.Err() == nil {
		var renewed chan struct{}
		if h.change(func() { renewed = h.renewed }); met() {
			return nil
		}
		select {
		case <-renewed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (h *hold) sleepUnlessSkipped(ctx context.Context, pause time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	_ = h.await(ctx, h.skipped)
}
