package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gapless-feed/gapless/internal/config"
)

// usageError is a fault in the command line or the settings: exit status 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// loadConfig reads the settings of a command whose flags scope.AddFlags defined.
func loadConfig(cmd *cobra.Command, scope config.Scope) (config.Config, error) {
	cfg, err := scope.Load(cmd.Flags())
	if err != nil {
		return cfg, usageError{err}
	}
	return cfg, nil
}

// withholdSecrets takes stray connection strings out of one of cobra's messages.
func withholdSecrets(message string, args []string) string {
	for _, arg := range args {
		message = strings.ReplaceAll(message, strconv.Quote(arg), config.Quote(arg))
	}
	return message
}

func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes only flags, and %s is not one", cmd.Name(), config.Quote(args[0]))
	}
	return nil
}

// oneFeed accepts the single argument FEED.
func oneFeed(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return fmt.Errorf("name one feed, as in: %s events", cmd.CommandPath())
	}
	return nil
}

func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	if letters := unknown.GetSpecifiedShortnames(); letters != "" {
		return fmt.Errorf("unknown flag -%s; flags start with two dashes", unknown.GetSpecifiedName())
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	if nearest := config.Nearest(unknown.GetSpecifiedName(), names); nearest != "" {
		return fmt.Errorf("%w; did you mean --%s?", err, nearest)
	}
	return err
}
