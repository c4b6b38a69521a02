package main

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// pgbenchRun is a load that has ended.
type pgbenchRun struct {
	// transactions and seconds include the warm-up.
	transactions, seconds float64
	// tps leaves it out.
	tps float64
}

// pgbench runs prepared statements for a second of warm-up and then the length
// of a trial. It reads the progress reports, because pgbench's own total would
// count a pooler's late connecting and every session's cold caches, and its own
// time limit would count connecting.
func (l *lab) pgbench(ctx context.Context, dsn string, clients int, workload string) (pgbenchRun, error) {
	process, err := rig.Command{Binary: l.server.Program("pgbench"), Env: l.clientEnv, Args: []string{
		"--no-vacuum", "--protocol=prepared", "--progress=1", "--time=86400", workload,
		fmt.Sprint("--client=", clients), fmt.Sprint("--jobs=", min(clients, runtime.NumCPU())), dsn,
	}}.Start()
	if err != nil {
		return pgbenchRun{}, err
	}
	defer process.Kill()
	for tick := time.Tick(50 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return pgbenchRun{}, ctx.Err()
		case <-process.Done():
			return pgbenchRun{}, fmt.Errorf("pgbench stopped:\n%s", process.Stderr())
		case <-tick:
		}
		log := process.Stderr()
		if pgbenchError.MatchString(log) {
			return pgbenchRun{}, fmt.Errorf("a client of pgbench failed:\n%s", log)
		}
		if run, done := readProgress(log, l.seconds); done {
			return run, nil
		}
	}
}

var (
	pgbenchError    = regexp.MustCompile(`(?m)^pgbench: error:`)
	pgbenchProgress = regexp.MustCompile(`progress: ([\d.]+) s, ([\d.]+) tps`)
)

// readProgress is done once so many reports have followed the first.
func readProgress(log string, wanted int) (run pgbenchRun, done bool) {
	reports := pgbenchProgress.FindAllStringSubmatch(log, wanted+1)
	if len(reports) <= wanted {
		return run, false
	}
	var warmUp pgbenchRun
	for i, report := range reports {
		at, _ := strconv.ParseFloat(report[1], 64)
		tps, _ := strconv.ParseFloat(report[2], 64)
		run.transactions += tps * (at - run.seconds)
		run.seconds = at
		if i == 0 {
			warmUp = run
		}
	}
	run.tps = (run.transactions - warmUp.transactions) / (run.seconds - warmUp.seconds)
	return run, true
}
