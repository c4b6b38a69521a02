package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
)

func newWaitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait FEED",
		Short: "Wait until subscribers have applied what has committed",
		Long: `Wait until named subscribers, on any sidecar, have applied every event that
committed before this command began. Prints the names of those that confirmed,
one a line. Exits 1, naming who is missing, if some did not.`,
		Example: `  gapless wait events
  gapless wait events --for web-1,web-2 --timeout 30s`,
		Args: oneFeed,
	}
	sidecar := addRemoteFlags(cmd)
	audience := cmd.Flags().String("for", "all", "all that hold a lease, or `names` separated by commas")
	timeout := cmd.Flags().String("timeout", "5s", "give up after this `duration`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options, err := parseWaitOptions(*audience, *timeout)
		if err != nil {
			return err
		}
		sidecars, err := sidecar.connect(cmd)
		if err != nil {
			return err
		}
		confirmed, err := sidecars.Wait(cmd.Context(), args[0], options)
		if _, answered := errors.AsType[*client.Error](err); err != nil && !answered && cmd.Context().Err() == nil {
			return fmt.Errorf("%w; check --url, and that gapless serve is running", err)
		}
		for _, name := range confirmed {
			fmt.Fprintln(cmd.OutOrStdout(), name)
		}
		return err
	}
	return cmd
}

func parseWaitOptions(audienceText, timeoutText string) (options client.WaitOptions, err error) {
	audience, err := api.ParseAudience(audienceText)
	if err != nil {
		return options, usagef("--for: %w", err)
	}
	if audience.Off() {
		return options, usagef("--for names nobody; give all, or names such as web-1,web-2")
	}
	options.For = audience.Names
	if options.Timeout, err = config.ParseDuration(timeoutText); err != nil {
		return options, usagef("--timeout: %w", err)
	}
	return options, nil
}
