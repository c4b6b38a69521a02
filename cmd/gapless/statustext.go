package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
)

// listedRanges is how many ranges of a set are spelled out.
const listedRanges = 6

// writeStatus says what the status page does, for a terminal.
func writeStatus(out io.Writer, status api.Status) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "gapless %s\n", harmless(status.Version))
	if status.Follower != nil {
		writeFollower(w, *status.Follower)
	} else if len(status.Feeds) == 0 {
		fmt.Fprintln(w, "\nThis sidecar serves no feed. Name a table with gapless serve --feed.")
	}
	for _, feed := range status.Feeds {
		fmt.Fprintf(w, "\n%s: %s\n", harmless(feed.Name), harmless(string(feed.State)))
		if feed.Reason != "" {
			fmt.Fprintf(w, "  %s\n", harmless(feed.Reason))
		}
		if feed.Generation != "" {
			writeFigures(w, feed)
			writeTracked(w, feed.Tracked)
			writeHolders(w, feed.Transactions)
			writeSubscribers(w, feed.Subscribers)
		}
		writeConsumers(w, feed.Consumers)
	}
	if status.Guard != nil {
		writeGuard(w, *status.Guard)
	}
	return w.Flush()
}

func writeGuard(w io.Writer, guard api.GuardStatus) {
	fmt.Fprintln(w, "\ngapless.guard")
	if len(guard.Pollers) > 0 {
		writeRow(w, "POLLER", "FEED", "POLLS", "LATEST", "HELD BACK")
	}
	for _, p := range guard.Pollers {
		writeRow(w, cmp.Or(p.Application, "(no name)"), p.Feed, fmt.Sprint(p.Polls), age(p.LastPollMS)+" ago", describeHeldBack(p.HeldBack))
	}
	for _, u := range guard.Unguarded {
		fmt.Fprintf(w, "\n  not guarded, %s from %s: %s\n    %s\n",
			counted(u.Count, "time"), harmless(cmp.Or(u.Application, "(no name)")), harmless(u.Statement), harmless(u.Advice))
	}
}

func describeHeldBack(held *api.HeldBack) string {
	if held == nil {
		return "no"
	}
	var by []string
	for _, b := range held.By {
		by = append(by, cmp.Or(b.Application, "(no name)")+either(b.PID == 0, " (prepared)", fmt.Sprintf(" (pid %d)", b.PID)))
	}
	return fmt.Sprintf("%s from id %d, for %s", counted(held.IDs, "id"), held.At, age(held.ForMS)) + either(by == nil, "", ", by "+strings.Join(by, " or "))
}

func writeFollower(w io.Writer, follower api.FollowerStatus) {
	fmt.Fprintf(w, "\nfollower %s: %s\n", harmless(follower.Version), either(follower.Problem == "", "ready", "not ready"))
	if follower.Problem != "" {
		fmt.Fprintf(w, "  %s\n", harmless(follower.Problem))
	}
	writeRow(w, "SIDECAR", "IN USE", "STATE")
	for _, s := range follower.Sidecars {
		state := string(s.State)
		if s.Reason != "" && !strings.Contains(follower.Problem, s.Reason) {
			state += ": " + s.Reason
		}
		writeRow(w, s.URL, either(s.InUse, "yes", "no"), state)
	}
}

func writeRow(w io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = harmless(cell)
	}
	fmt.Fprintf(w, "  %s\n", strings.Join(cells, "\t"))
}

func writeFigures(w io.Writer, feed api.FeedStatus) {
	open := listRanges(feed.Open)
	if !feed.Open.Empty() {
		open += fmt.Sprintf(" (%s, the oldest for %s)", counted(feed.Open.Count(), "id"), age(feed.OldestOpenMS))
	}
	writeRow(w, "last id", fmt.Sprint(feed.Last))
	writeRow(w, "floor", fmt.Sprint(feed.Floor))
	writeRow(w, "open", open)
	writeRow(w, "lately dead", listRanges(feed.Dead.Newest(listedRanges)))
	writeRow(w, "events read", fmt.Sprint(feed.Events))
	writeRow(w, "generation", feed.Generation)
	writeRow(w, "setup", either(feed.Setup, "installed", "not installed"))
}

func writeTracked(w io.Writer, tables []api.TrackedStatus) {
	if len(tables) == 0 {
		return
	}
	fmt.Fprintln(w)
	writeRow(w, "TRACKED", "KEY", "SCOPE", "EXCLUDED", "WARNING")
	for _, table := range tables {
		writeRow(w, table.Name, cmp.Or(strings.Join(table.Key, ", "), "-"), cmp.Or(table.Scope, "-"),
			cmp.Or(strings.Join(table.Excluded, ", "), "-"), cmp.Or(table.Warning, "-"))
	}
}

func writeHolders(w io.Writer, holders []api.TransactionStatus) {
	if len(holders) == 0 {
		return
	}
	fmt.Fprintln(w)
	writeRow(w, "HOLDER", "PID", "VIA", "FOR", "IDS")
	slices.SortStableFunc(holders, func(a, b api.TransactionStatus) int { return cmp.Compare(b.AgeMS, a.AgeMS) })
	for _, holder := range holders {
		ids := listRanges(holder.IDs)
		if holder.IDs.Empty() {
			ids = either(holder.Rows > 0, counted(holder.Rows, "row"), "not seen")
		}
		writeRow(w, cmp.Or(holder.Application, "(no name)"), either(holder.PID == 0, "prepared", fmt.Sprint(holder.PID)),
			either(holder.Proxied, "proxy", "direct"), age(holder.AgeMS), ids)
	}
}

func writeSubscribers(w io.Writer, subscribers []api.SubscriberStatus) {
	if len(subscribers) == 0 {
		return
	}
	fmt.Fprintln(w)
	writeRow(w, "SUBSCRIBER", "INSTANCE", "LEASE", "STATE")
	slices.SortStableFunc(subscribers, func(a, b api.SubscriberStatus) int { return cmp.Compare(b.LagMS, a.LagMS) })
	for _, s := range subscribers {
		state := either(s.CaughtUp, "caught up", fmt.Sprintf("behind by %s, for %s", counted(s.LagIDs, "id"), age(s.LagMS)))
		writeRow(w, s.Name, cmp.Or(s.Instance, "-"), either(s.Leased, "yes", "no"), either(s.Remote, "on another sidecar", state))
	}
}

var consumerHeadings = []string{"CONSUMER", "SINK", "HOLDER", "EPOCH", "LAG", "NEEDS FROM", "PROBLEM"}

func consumerCells(c api.ConsumerStatus) []string {
	needs := "the oldest"
	if c.Needs != nil {
		needs = fmt.Sprint("id ", *c.Needs)
	}
	return []string{
		c.Name, cmp.Or(string(c.Sink), "-"), cmp.Or(c.Holder, either(c.IdleMS == 0, "none", "none for "+age(c.IdleMS))), fmt.Sprint(c.Epoch),
		either(c.LagIDs == unknownLag, "-", counted(c.LagIDs, "id")), needs, cmp.Or(c.Problem, "-"),
	}
}

func writeConsumers(w io.Writer, consumers []api.ConsumerStatus) {
	if len(consumers) == 0 {
		return
	}
	fmt.Fprintln(w)
	writeRow(w, consumerHeadings...)
	for _, c := range consumers {
		writeRow(w, consumerCells(c)...)
	}
}

func listRanges(ids idset.Set) string {
	ranges := ids.Ranges()
	if rest := len(ranges) - listedRanges; rest > 0 {
		return fmt.Sprintf("%s and %s", idset.FromRanges(ranges[:listedRanges]...), counted(int64(rest), "more range"))
	}
	return cmp.Or(ids.String(), "none")
}

func counted(n int64, noun string) string {
	return strconv.FormatInt(n, 10) + " " + noun + either(n == 1, "", "s")
}

func age(ms int64) string {
	d := time.Duration(ms) * time.Millisecond
	if d >= time.Second {
		d = d.Truncate(100 * time.Millisecond)
	}
	return d.String()
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// harmless spells out the characters that could drive a terminal, break a line
// or reorder it. It uses JSON's escapes, so compact JSON keeps its meaning.
func harmless(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}
