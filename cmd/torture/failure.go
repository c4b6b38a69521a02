package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// How much of a failure is printed. The folder has all of it.
const (
	shownOfTimeline = 25
	shownOfEachKind = 5
)

// reportFailure prints what went wrong, and keeps the round's history and logs.
func (r *round) reportFailure(ctx context.Context) error {
	for _, line := range r.record.timeline[max(0, len(r.record.timeline)-shownOfTimeline):] {
		fmt.Fprintln(r.out, " ", line)
	}
	seen := map[violationKind]int{}
	for _, v := range r.found {
		if seen[v.kind]++; seen[v.kind] <= shownOfEachKind {
			fmt.Fprintf(r.out, "%s: %s\n", v.kind, v.detail)
		}
	}
	dir, err := r.failureFolder()
	if err != nil {
		return fmt.Errorf("keep the history: %w", err)
	}
	for name, content := range r.evidence(ctx) {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content.Bytes(), 0o600))
	}
	fmt.Fprintf(r.out, "the history and the logs are in %s\n", dir)
	return err
}

func (r *round) failureFolder() (string, error) {
	if r.options.logs != "" {
		return r.options.logs, os.MkdirAll(r.options.logs, 0o750)
	}
	return os.MkdirTemp("", fmt.Sprintf("torture-seed-%d-round-%d-", r.options.seed, r.number))
}

// evidence returns the files to keep, by name.
func (r *round) evidence(ctx context.Context) map[string]*bytes.Buffer {
	files := map[string]*bytes.Buffer{}
	create := func(format string, args ...any) io.Writer {
		file := new(bytes.Buffer)
		files[fmt.Sprintf(format, args...)] = file
		return file
	}
	if r.cluster.primary != nil {
		// If the database is what failed, the record stays as of the last check.
		brief, cancel := context.WithTimeout(ctx, txnPatience)
		defer cancel()
		_ = r.record.read(brief, r.cluster.primary.Addr())
		fmt.Fprint(create("postgres.log"), r.cluster.retiredLogs+r.cluster.primary.Log())
	}
	for i, sidecar := range r.cluster.entrances() {
		fmt.Fprint(create("sidecar-%d.log", i), sidecar.Log())
	}
	for i, node := range r.cluster.nodes {
		fmt.Fprint(create("nats-%d.log", i), node.Log())
	}
	fmt.Fprintln(create("timeline.txt"), strings.Join(r.record.timeline, "\n"))
	r.record.writeEvents(create("events.tsv"))
	found := create("violations.txt")
	for _, v := range r.found {
		fmt.Fprintf(found, "%s: %s\n", v.kind, v.detail)
	}
	for i, s := range r.subscribers {
		file := create("subscriber-%d.txt", i)
		for _, l := range s.lives {
			l.write(file)
		}
	}
	return files
}

func (r *record) writeEvents(out io.Writer) {
	fmt.Fprintln(out, "era ended\tid\ttransaction\tcommit began\tcommit ended\tpruned")
	for _, era := range r.eras() {
		for _, e := range era.events {
			fmt.Fprintf(out, "%v\t%d\t%d\t%v\t%v\t%v\n", era.end, e.id, e.txn, r.commits[e.txn].from, r.commits[e.txn].to, e.pruned)
		}
	}
}

func (l *life) write(out io.Writer) {
	fmt.Fprintf(out, "%s loads from %s\n", l.subscriber, l.origin)
	ids := make([]idset.Builder, len(l.answers))
	for _, got := range l.received {
		ids[got.answer].Add(got.id)
	}
	for i, a := range l.answers {
		given, _ := cursor.Parse(a.cursor) // one that does not parse is among the violations
		fmt.Fprintf(out, "  %v to %v sidecar=%d complete=%t fresh=%t lease=%v ids=[%v] high=%d open=[%v] cursor=%s\n",
			a.from, a.to, a.sidecar, a.complete, a.fresh, a.lease, ids[i].Set(), given.High, given.Open, a.cursor)
	}
	if l.refusal != nil {
		fmt.Fprintf(out, "  %v sidecar=%d %s %s: %s\n", l.refused, l.refusedBy, l.refusal.Code, l.refusal.Reason, l.refusal.Message)
	}
}
