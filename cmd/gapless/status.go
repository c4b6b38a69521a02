package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/internal/api"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each feed, who holds its open ids, and its subscribers",
		Long: `Show what a running sidecar knows of each feed: its state, its open ids and who
holds them, and its subscribers, consumers and sinks with their lag. Exits 0
whenever the sidecar answers, whatever state its feeds are in.`,
		Example: `  gapless status
  gapless status --json --url http://127.0.0.1:8433`,
		Args: noArgs,
	}
	sidecar := addRemoteFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print the answer of /v1/status")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := sidecar.resolveOne(cmd); err != nil {
			return err
		}
		status, body, err := sidecar.status(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return writeStatusJSON(cmd.OutOrStdout(), body)
		}
		return writeStatus(cmd.OutOrStdout(), status)
	}
	return cmd
}

// status returns the answer as it came, too, since a later sidecar may have more fields.
func (r *remote) status(ctx context.Context) (status api.Status, body []byte, err error) {
	body, err = r.call(ctx, http.MethodGet, "/v1/status", nil)
	if err == nil && (json.Unmarshal(body, &status) != nil || status.Feeds == nil) {
		err = r.notGapless(http.StatusOK)
	}
	return status, body, err
}

func writeStatusJSON(w io.Writer, body []byte) error {
	var line bytes.Buffer
	if err := json.Compact(&line, body); err != nil {
		return err
	}
	_, err := fmt.Fprintln(w, harmless(line.String()))
	return err
}
