package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/internal/password"
)

const (
	exitSuccess = 0
	exitFailure = 1
	exitUsage   = 2
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "gapless",
		Short: "A gap-free feed of the events committed to PostgreSQL",
		Long: `Gapless sits between an application and PostgreSQL, and serves caches a feed of
an event table, or of the changes to any tables: every committed event exactly
once, or a plain order to reload.

Flags beat GAPLESS_* variables, which beat the config file.
Exit status: 0 success, 1 failure, 2 wrong usage.`,
		Example: `  gapless track tenants users --upstream postgres://app@localhost/shop
  gapless serve --upstream postgres://app@localhost/shop --feed gapless.changes
  gapless tail gapless.changes`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	addVersionFlag(root)
	root.SetFlagErrorFunc(suggestFlag)
	root.AddCommand(
		newServeCommand(),
		newCheckCommand(),
		newTrackCommand(),
		newSetupCommand(),
		newPruneCommand(),
		newTailCommand(),
		newConsumersCommand(),
		newStatusCommand(),
		newWaitCommand(),
		newVersionCommand(),
	)
	return root
}

// run runs one command line and returns its exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	defer password.Stop()
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	addCompletion(root)
	// Whatever cobra refuses before a command starts is wrong usage.
	started := false
	for _, cmd := range root.Commands() {
		if body := cmd.RunE; body != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				return body(cmd, args)
			}
		}
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitSuccess
	}
	message := err.Error()
	if !started {
		message = withholdSecrets(message, args)
	}
	fmt.Fprintf(stderr, "gapless: %s\n", message)
	if failure, ok := errors.AsType[*password.Error](err); ok && failure.Said != "" {
		fmt.Fprintf(stderr, "  it said: %s\n", harmless(failure.Said))
	}
	if _, usage := errors.AsType[usageError](err); started && !usage {
		return exitFailure
	}
	fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	return exitUsage
}

// addCompletion adds cobra's completion command, made to refuse an unknown shell
// instead of printing help where a script was expected.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Example = "  source <(gapless completion bash)"
		completion.Args = cobra.ArbitraryArgs
		completion.RunE = func(*cobra.Command, []string) error {
			return usagef("name a shell: bash, zsh, fish or powershell")
		}
	}
}
