// Bench measures Gapless against its peers on a throwaway PostgreSQL, and prints
// a Markdown table. Each measure's comment gives its method, and docs/performance.md the figures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/interrupt"
)

type options struct {
	rounds  int
	seconds int
	size    float64
	peers   bool
	fsync   bool
	binary  string
	perf    string
	// pgBouncer is a path, or a name to look for.
	pgBouncer string
}

// measure yields some rows of the table.
type measure struct {
	name string
	run  func(context.Context, *lab) ([]row, error)
}

var measures = []measure{
	{"select-1", selectOnly(1, plaintext)},
	{"select-16", selectOnly(16, plaintext)},
	{"select-64", selectOnly(64, plaintext)},
	{"select-tls-server-1", selectOnly(1, tlsToServer)},
	{"select-tls-server-16", selectOnly(16, tlsToServer)},
	{"select-tls-server-64", selectOnly(64, tlsToServer)},
	{"select-tls-both-1", selectOnly(1, tlsOnBoth)},
	{"select-tls-both-16", selectOnly(16, tlsOnBoth)},
	{"select-tls-both-64", selectOnly(64, tlsOnBoth)},
	{"insert", insertThroughput},
	{"copy-in", copyThroughput("in", copyIn)},
	{"copy-out", copyThroughput("out", copyOut)},
	{"latency", deliveryLatency},
	{"far-latency", atDistance(farLatency)},
	{"far-wait", atDistance(farWait)},
	{"load-latency", loadLatency},
	{"held", heldLatency},
	{"catchup", catchUp},
	{"far-catchup", atDistance(farCatchUp)},
	{"snapshot", snapshotMemory},
	{"fanout", fanOut},
	{"wait", waitLatency},
	{"idle", idleMemory},
	{"allocs", relayAllocations},
	{"flat", flatMemory},
	{"startup", startUp},
	{"scale-connections", tenfold("connections", manyConnections, cpuTime, connectionsJob)},
	{"scale-rows", tenfold("table rows", catchUpRows, wallTime, rowsJob)},
	{"scale-subscribers", tenfold("subscribers", manySubscribers, cpuTime, subscribersJob)},
	{"scale-ranges", tenfold("open ranges", 10_000, wallTime, rangesJob)},
	{"track-update", trackedUpdates},
	{"track-bulk", trackedBulkUpdate},
	{"track-mirror", mirrorLoad},
	{"track-scopes", scopedDelivery},
	{"track-scale-rows", tenfold("mirrored rows", mirroredRows, wallTime, mirrorJob)},
	{"track-scale-tables", tenfold("tracked tables", manyTables, wallTime, tablesJob)},
	{"track-scale-scopes", tenfold("scopes", manyScopes, wallTime, scopesJob)},
	{"mirrors-load", languageLoads},
	{"mirrors-wait", languageWaits},
	{"guard-poll", guardedPolls},
	{"guard-reply", guardedReply},
	{"sink-redis", intoRedis.drain},
	{"sink-jetstream", intoJetStream("one JetStream server", 1).drain},
	{"sink-cluster", intoJetStream("a JetStream cluster of three", 3).drain},
	{"sink-wait", redisWaitLatency},
	{"sink-down-redis", intoRedis.outageMemory},
	{"sink-down-jetstream", intoJetStream("JetStream", 1).outageMemory},
	{"guest-connections", asGuest(connectionBudget)},
	{"guest-idle", asGuest(idleLoad)},
	{"guest-other", asGuest(otherCommits)},
	{"guest-delivery", asGuest(deliveryAmongMany)},
	{"guest-followers", asGuest(followerLoad)},
	{"guest-burn", asGuest(burnedIDs)},
	{"guest-stalled", asGuest(stalledReaders)},
	{"guest-restart", asGuest(restartUnderFleet)},
}

func main() {
	opts, chosen, err := parseFlags()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if err := run(interrupt.Context(), opts, chosen, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() (opts options, chosen []measure, err error) {
	var names []string
	for _, m := range measures {
		names = append(names, m.name)
	}
	pattern := flag.String("run", "", fmt.Sprintf("take only the measures that match this `regexp`, of %v", names))
	flag.IntVar(&opts.rounds, "rounds", 5, "rounds of each measure")
	flag.IntVar(&opts.seconds, "seconds", 2, "length of each timed trial")
	flag.Float64Var(&opts.size, "size", 1, "multiply rows, bytes, connections, subscribers, feeds, followers and the held id's minute by this")
	flag.BoolVar(&opts.peers, "peers", true, "also run the peers that no target names")
	flag.BoolVar(&opts.fsync, "fsync", true, "make commits wait for the disk")
	flag.StringVar(&opts.binary, "gapless", "", "measure this `binary` instead of building the checkout")
	flag.StringVar(&opts.pgBouncer, "pgbouncer", "pgbouncer", "compare with this `program`; .ci/pgbouncer fetches Debian's newest")
	flag.StringVar(&opts.perf, "perf", "", "attach perf record to each sidecar, and keep the profiles in this `folder`")
	flag.Parse()

	wanted, err := regexp.Compile(*pattern)
	if err != nil {
		return opts, nil, fmt.Errorf("-run: %w", err)
	}
	chosen = slices.DeleteFunc(slices.Clone(measures), func(m measure) bool { return !wanted.MatchString(m.name) })
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q; choose measures with -run", flag.Arg(0))
	case len(chosen) == 0:
		err = fmt.Errorf("-run %q matches none of %v", *pattern, names)
	case opts.rounds < 1 || opts.seconds < 1:
		err = errors.New("-rounds and -seconds must be at least 1")
	case !(opts.size > 0 && opts.size <= 1):
		err = errors.New("-size must be above 0 and at most 1")
	}
	return opts, chosen, err
}

// run prints the table once all measures have run, so that progress lines do not
// break it up. A missed target is a result; a lost event is an error.
func run(ctx context.Context, opts options, chosen []measure, out io.Writer) error {
	l, err := openLab(ctx, opts)
	if err != nil {
		return err
	}
	defer l.close()

	var rows []row
	var failures error
	for _, m := range chosen {
		l.measure = m.name
		started := time.Now()
		more, err := m.run(ctx, l)
		l.progress("took %s", time.Since(started).Round(time.Second))
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", m.name, err))
		} else {
			rows = append(rows, more...)
		}
		if ctx.Err() != nil {
			break
		}
	}
	_, err = fmt.Fprintf(out, "%s\n%s\n", markdown(rows), l.conditions())
	return errors.Join(failures, err)
}
