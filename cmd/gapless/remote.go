package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/api"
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

// resolveOne is resolve for a command that calls a single sidecar.
func (r *remote) resolveOne(cmd *cobra.Command) error {
	if _, err := r.connect(cmd); err != nil { // checks the flags
		return err
	}
	if strings.Contains(r.url, ",") {
		return usagef("--url lists several sidecars, and each has its own status; give one")
	}
	r.url = strings.TrimRight(strings.TrimSpace(r.url), "/")
	return nil
}

const (
	callTimeout    = 10 * time.Second
	maxAnswerBytes = 256 << 20
)

// call returns the body of a successful answer.
func (r *remote) call(ctx context.Context, method, path string, payload []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, r.url+path, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	if r.token != "" {
		request.Header.Set("Authorization", "Bearer "+r.token)
	}
	response, err := (&http.Client{Timeout: callTimeout}).Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w; check --url, and that gapless serve is running", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	var refusal api.ErrorBody
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading from sidecar %s: %w", r.url, err)
	case response.StatusCode < http.StatusMultipleChoices:
		return body, nil
	case json.Unmarshal(body, &refusal) != nil || refusal.Error == nil:
		return nil, r.notGapless(response.StatusCode)
	case refusal.Error.Code == api.CodeUnauthorized:
		return nil, fmt.Errorf("sidecar %s needs its token; give it with --token, --token-file or GAPLESS_TOKEN", r.url)
	}
	return nil, fmt.Errorf("sidecar %s: %s", r.url, harmless(refusal.Error.Message))
}

func (r *remote) notGapless(status int) error {
	return fmt.Errorf("the answer from %s (HTTP %d) is not from Gapless; check that --url is a sidecar's HTTP address", r.url, status)
}
