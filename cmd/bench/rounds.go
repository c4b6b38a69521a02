package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// trialPatience, beyond the time that a trial is asked to take, ends one that hangs.
const trialPatience = 10 * time.Minute

// metric is a quantity that a trial reports.
type metric struct{ name, unit string }

var (
	transactionRate = metric{"throughput", "tps"}
	byteRate        = metric{"throughput", "MB/s"}
	rowRate         = metric{"throughput", "rows/s"}
	p50             = metric{"p50", "ms"}
	p99             = metric{"p99", "ms"}
	wallTime        = metric{"time", "ms"}
	cpuTime         = metric{"CPU time", "ms"}
	peakMemory      = metric{"peak memory", "MiB"}
	connectionCost  = metric{"memory", "KiB"}
	allocations     = metric{"allocations", "a message"}
	statements      = metric{"reads", "statements"}
	lostEvents      = metric{"lost", "events"}
)

// sample is the outcome of one trial.
type sample map[metric]float64

func (s sample) String() string {
	var parts []string
	for m, value := range s {
		parts = append(parts, fmt.Sprintf("%s %s %s", m.name, number(value), m.unit))
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}

// contender is one way to do a measure's job.
type contender struct {
	name string
	// extra marks one that no target names. It runs in the first half of the
	// rounds, and with -peers=false in none.
	extra bool
	trial func(context.Context) (sample, error)
}

// results holds each contender's samples, by name and then by round.
type results map[string][]sample

// series is one contender's metric in every round. It is empty if that did not run.
type series struct {
	name   string
	metric metric
	values []float64
}

func (r results) of(name string, m metric) series {
	s := series{name: name, metric: m}
	for _, round := range r[name] {
		s.values = append(s.values, round[m])
	}
	return s
}

// compete runs every contender once a round, so that a drift in the machine's
// speed falls on all alike. Each round starts one place further along.
func (l *lab) compete(ctx context.Context, contenders ...contender) (results, error) {
	all := results{}
	for round := range l.rounds {
		if !l.peers || round >= max(1, l.rounds/2) {
			contenders = slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return c.extra })
		}
		if err := l.takeTurns(ctx, round, contenders, all); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// takeTurns is one round.
func (l *lab) takeTurns(ctx context.Context, round int, contenders []contender, into results) error {
	for i := range contenders {
		c := contenders[(round+i)%len(contenders)]
		ctx, cancel := context.WithTimeout(ctx, l.duration()+trialPatience)
		s, err := c.trial(ctx)
		cancel()
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		l.progress("round %d: %s: %s", round+1, c.name, s)
		into[c.name] = append(into[c.name], s)
	}
	return nil
}

// quantile interpolates between the two values nearest to rank q.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	rank := q * float64(len(sorted)-1)
	below := int(rank)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (rank-float64(below))*(sorted[above]-sorted[below])
}

func median(values []float64) float64 { return quantile(values, 0.5) }

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
