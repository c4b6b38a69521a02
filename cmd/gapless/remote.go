package main

import (
	"cmp"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/config"
)

// remote is how a command reaches a running sidecar.
type remote struct{ url, token, tokenFile string }

func addRemoteFlags(cmd *cobra.Command) *remote {
	var r remote
	cmd.Flags().StringVar(&r.url, "url", "http://"+config.Default().HTTP, "the sidecar's HTTP `address` ($GAPLESS_URL)")
	cmd.Flags().StringVar(&r.token, "token", "", "the sidecar's token ($GAPLESS_TOKEN)")
	cmd.Flags().StringVar(&r.tokenFile, "token-file", "", "read the token from this `file` ($GAPLESS_TOKEN_FILE)")
	cmd.MarkFlagsMutuallyExclusive("token", "token-file")
	return &r
}

// resolve fills in url and token from the environment and the token's file.
func (r *remote) resolve(cmd *cobra.Command) (err error) {
	flags := cmd.Flags()
	if !flags.Changed("url") {
		r.url = cmp.Or(os.Getenv("GAPLESS_URL"), r.url)
	}
	if !flags.Changed("token") && !flags.Changed("token-file") {
		r.token, r.tokenFile = os.Getenv("GAPLESS_TOKEN"), os.Getenv("GAPLESS_TOKEN_FILE")
	}
	if strings.Contains(r.url, "=") { // a connection string, which an error must not repeat
		return usagef("--url is the sidecar's HTTP address; write it like http://%s", config.Default().HTTP)
	}
	if r.token = strings.TrimSpace(r.token); r.token == "" && r.tokenFile != "" {
		if r.token, err = config.ReadToken(r.tokenFile); err != nil {
			return usagef("--token-file: %w", err)
		}
	}
	return nil
}

// connect returns a client that reports its retries on standard error.
func (r *remote) connect(cmd *cobra.Command) (*client.Client, error) {
	if err := r.resolve(cmd); err != nil {
		return nil, err
	}
	logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	sidecars, err := client.New(r.url, client.WithToken(r.token), client.WithLogger(logger))
	if err != nil {
		return nil, usageError{err}
	}
	return sidecars, nil
}
