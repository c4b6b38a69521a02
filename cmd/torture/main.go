// Command torture runs writers, a pruner, sidecars, followers and many
// subscribers against a real PostgreSQL while it breaks things, and checks each
// subscriber's whole history against the database as it goes. Run it inside a checkout.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gapless-feed/gapless/internal/interrupt"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

var errViolated = errors.New("the promise was broken")

type options struct {
	seed         uint64
	duration     time.Duration
	round        int
	only         []string
	binary       string
	writers      int
	subscribers  int
	timeoutFence bool
	logs         string
}

func main() {
	var opts options
	flags := pflag.NewFlagSet("torture", pflag.ExitOnError)
	flags.Uint64Var(&opts.seed, "seed", 0, "seed of every random choice; 0 picks one")
	flags.DurationVar(&opts.duration, "duration", time.Minute, "how long to run, at least: rounds come in pairs, and each meets every fault")
	flags.IntVar(&opts.round, "round", 0, "run only round `N`; the even ones are with setup")
	flags.StringArrayVar(&opts.only, "only", nil, "deal only the faults whose names contain `TEXT`; can be repeated")
	flags.StringVar(&opts.binary, "gapless", "", "test this gapless binary, a `FILE`, instead of a build of the checkout")
	flags.IntVar(&opts.writers, "writers", 12, "number of writers, at most 100")
	flags.IntVar(&opts.subscribers, "subscribers", 24, "number of subscribers, at most 500")
	flags.BoolVar(&opts.timeoutFence, "timeout-fence", false, "test a build whose fence gives up after 250ms; it should fail")
	flags.StringVar(&opts.logs, "logs", "", "`folder` for the history and logs of a round that fails; by default a new temporary one")
	_ = flags.Parse(os.Args[1:])
	if flags.NArg() > 0 || opts.duration <= 0 || opts.round < 0 || opts.writers < 1 || opts.writers > 100 || opts.subscribers < 1 || opts.subscribers > 500 {
		fmt.Fprintf(os.Stderr, "torture takes only these flags, with values above zero:\n%s", flags.FlagUsages())
		os.Exit(2)
	}
	if opts.seed == 0 {
		opts.seed = 1 + rand.Uint64N(1e9)
	}
	if err := errors.Join(run(interrupt.Context(), opts, os.Stdout), rig.Close()); err != nil {
		fmt.Fprintf(os.Stderr, "torture: seed %d: %v\n", opts.seed, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options, out io.Writer) error {
	if err := opts.checkOnly(); err != nil {
		return err
	}
	binary, err := opts.findBinary()
	if err != nil {
		return err
	}
	fleet, err := runsFleets(binary)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "seed %d: %d writers, %d subscribers\n", opts.seed, opts.writers, opts.subscribers)
	if !fleet {
		fmt.Fprintln(out, "this binary has no --follow, so there are no followers, no feed pattern, no mirrors and no sinks")
	}

	started, counts := time.Now(), &counts{}
	for number := max(opts.round, 1); ; number++ {
		// Rounds come in pairs: without `gapless setup`, then with it.
		r := &round{options: opts, number: number, setup: number%2 == 0, cluster: cluster{binary: binary, fleet: fleet}, counts: counts, out: out}
		if err = r.run(ctx); err != nil || opts.round != 0 || r.setup && time.Since(started) >= opts.duration {
			break
		}
	}
	fmt.Fprintf(out, "\nseed %d, %s\n", opts.seed, time.Since(started).Round(time.Second))
	counts.print(out)
	return err
}

func (o options) findBinary() (string, error) {
	switch {
	case o.binary != "" && o.timeoutFence:
		return "", errors.New("--timeout-fence makes a build of its own; leave out either it or --gapless")
	case o.timeoutFence:
		return buildWithTimeoutFence()
	case o.binary == "":
		return rig.Gapless()
	}
	// The sidecars run in another folder.
	path, err := filepath.Abs(o.binary)
	if err == nil {
		_, err = exec.LookPath(path)
	}
	if err != nil {
		return "", fmt.Errorf("--gapless needs the path of a gapless binary: %w", err)
	}
	return path, nil
}

// deals reports whether --only lets this fault through.
func (o options) deals(name string) bool {
	return len(o.only) == 0 || slices.ContainsFunc(o.only, func(text string) bool { return strings.Contains(name, text) })
}

func (o options) checkOnly() error {
	var names []string
	for _, s := range scenes {
		names = append(names, s.name)
	}
	for _, f := range slices.Concat(faults, followerFaults, sinkFaults) {
		names = append(names, f.name)
	}
	for _, text := range o.only {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, text) }) {
			return fmt.Errorf("--only %q is part of no fault's name; they are:\n  %s", text, strings.Join(names, "\n  "))
		}
	}
	return nil
}
