// Command torture runs writers, a pruner, two sidecars and many subscribers
// against a real PostgreSQL while it breaks things, and then checks each
// subscriber's whole history against the database. Run it inside a checkout.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/gapless-feed/gapless/internal/interrupt"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// longestRound bounds how much history is held for checking.
const longestRound = 90 * time.Second

var errViolated = errors.New("the promise was broken")

type options struct {
	seed         uint64
	duration     time.Duration
	only         int
	writers      int
	subscribers  int
	timeoutFence bool
	logs         string
}

func main() {
	var opts options
	flags := pflag.NewFlagSet("torture", pflag.ExitOnError)
	flags.Uint64Var(&opts.seed, "seed", 0, "seed of every random choice; 0 picks one")
	flags.DurationVar(&opts.duration, "duration", time.Minute, "how long to run, at least: each round meets every fault")
	flags.IntVar(&opts.only, "round", 0, "run only round `N`; the even ones are with setup")
	flags.IntVar(&opts.writers, "writers", 12, "number of writers, at most 100")
	flags.IntVar(&opts.subscribers, "subscribers", 24, "number of subscribers, at most 500")
	flags.BoolVar(&opts.timeoutFence, "timeout-fence", false, "test a build whose fence gives up after 250ms; it should fail")
	flags.StringVar(&opts.logs, "logs", "", "`folder` for the logs of a round that fails")
	_ = flags.Parse(os.Args[1:])
	if flags.NArg() > 0 || opts.duration <= 0 || opts.only < 0 || opts.writers < 1 || opts.writers > 100 || opts.subscribers < 1 || opts.subscribers > 500 {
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
	build := rig.Gapless
	if opts.timeoutFence {
		build = buildWithTimeoutFence
	}
	binary, err := build()
	if err != nil {
		return err
	}
	// Rounds come in pairs: without `gapless setup`, then with it.
	first, last := 1, 2*int((opts.duration+2*longestRound-1)/(2*longestRound))
	if opts.only != 0 {
		first, last = opts.only, opts.only
	}
	fmt.Fprintf(out, "seed %d: rounds %d to %d, %d writers, %d subscribers\n", opts.seed, first, last, opts.writers, opts.subscribers)

	started, counts := time.Now(), &counts{}
	for number := first; number <= last && err == nil; number++ {
		r := &round{options: opts, number: number, setup: number%2 == 0, binary: binary, counts: counts, out: out}
		if err = r.run(ctx, (opts.duration-time.Since(started))/time.Duration(last-number+1)); ctx.Err() != nil {
			err = errors.New("interrupted")
		}
	}
	fmt.Fprintf(out, "\nseed %d, %s\n", opts.seed, time.Since(started).Round(time.Second))
	counts.print(out)
	return err
}
