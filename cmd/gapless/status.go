package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/internal/api"
)

const (
	statusTimeout  = 10 * time.Second
	maxStatusBytes = 256 << 20
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each feed, who holds its open ids, and its subscribers",
		Long: `Show what a running sidecar knows of each feed: its state, its open ids and who
holds them, and its subscribers with their lag. Exits 0 whenever the sidecar
answers, whatever state its feeds are in.`,
		Example: `  gapless status
  gapless status --json --url http://127.0.0.1:8433`,
		Args: noArgs,
	}
	sidecar := addRemoteFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print the answer of /v1/status")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := sidecar.connect(cmd); err != nil { // checks the flags
			return err
		}
		if strings.Contains(sidecar.url, ",") {
			return usagef("--url lists several sidecars, and each has its own status; give one")
		}
		status, body, err := fetchStatus(cmd.Context(), strings.TrimRight(strings.TrimSpace(sidecar.url), "/"), sidecar.token)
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

// fetchStatus returns the answer as it came, too, since a later sidecar may have
// more fields.
func fetchStatus(ctx context.Context, base, token string) (status api.Status, body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+"/v1/status", nil)
	if err != nil {
		return status, nil, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Client{Timeout: statusTimeout}).Do(request)
	if err != nil {
		return status, nil, fmt.Errorf("%w; check --url, and that gapless serve is running", err)
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxStatusBytes)); err != nil {
		return status, nil, fmt.Errorf("reading from sidecar %s: %w", base, err)
	}

	var refusal api.ErrorBody
	switch {
	case response.StatusCode == http.StatusOK && json.Unmarshal(body, &status) == nil && status.Feeds != nil:
		return status, body, nil
	case json.Unmarshal(body, &refusal) != nil || refusal.Error == nil:
		return status, nil, fmt.Errorf("the answer from %s (HTTP %d) is not from Gapless; check that --url is a sidecar's HTTP address", base, response.StatusCode)
	case refusal.Error.Code == api.CodeUnauthorized:
		return status, nil, fmt.Errorf("sidecar %s needs its token; give it with --token, --token-file or GAPLESS_TOKEN", base)
	}
	return status, nil, fmt.Errorf("sidecar %s: %s", base, harmless(refusal.Error.Message))
}

func writeStatusJSON(w io.Writer, body []byte) error {
	var line bytes.Buffer
	if err := json.Compact(&line, body); err != nil {
		return err
	}
	_, err := fmt.Fprintln(w, harmless(line.String()))
	return err
}
