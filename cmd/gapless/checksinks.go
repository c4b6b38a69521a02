package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/sink"
)

func checkSinks(ctx context.Context, conn *pgx.Conn, cfg config.Config, out io.Writer) error {
	sinks, err := sink.Prepare(cfg)
	if err != nil {
		return usageError{err}
	}
	// Together, since each may take a timeout to fail.
	tried := make([]error, len(sinks))
	var trying sync.WaitGroup
	for i, one := range sinks {
		trying.Go(func() { tried[i] = one.Try(ctx) })
	}
	trying.Wait()

	var failed []string
	for i, verdict := range sink.Check(ctx, conn, sinks) {
		one, problems := sinks[i], []error{verdict.Unfit, verdict.Unready, tried[i]}
		if cmp.Or(problems...) == nil {
			fmt.Fprintf(out, "sink %s: ok\n", one.Name)
			continue
		}
		failed = append(failed, one.Name)
		for _, problem := range problems {
			if problem != nil {
				fmt.Fprintf(out, "sink %s: refused: %s\n", one.Name, harmless(problem.Error()))
			}
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("cannot run sink %s", abridge(failed))
	}
	return nil
}
