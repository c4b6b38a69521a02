package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const feedPath = "/v1/feeds/" + feedName

// startSidecar returns once the sidecar's feed is live, so the proxy is observing.
func startSidecar(ctx context.Context, db *database, args ...string) (*relay, error) {
	if db.tls.client {
		args = append(args, "--tls-cert", db.lab.certificate.CertFile, "--tls-key", db.lab.certificate.KeyFile)
	}
	return serve(ctx, db, append([]string{"--upstream", db.dsn(), "--feed", feedName}, args...)...)
}

// serve runs `gapless serve`, and returns once it is ready.
func serve(ctx context.Context, db *database, args ...string) (*relay, error) {
	sidecar, err := rig.Command{Binary: db.lab.binary, Args: args}.Serve()
	if err != nil {
		return nil, err
	}
	via := &relay{pid: pid(sidecar.Process().PID()), dsn: db.dsnAt(sidecar.ProxyAddr), url: sidecar.URL(), stop: sidecar.Kill, shutDown: sidecar.Stop}
	err = until(ctx, func() error {
		_, err := via.get(ctx, "/readyz")
		return err
	})
	if err == nil && db.lab.perf != "" {
		err = db.lab.attachPerf(ctx, via)
	}
	if err != nil {
		via.stop()
		return nil, fmt.Errorf("%w\n%s", err, sidecar.Log())
	}
	return via, nil
}

// attachPerf records the sidecar until it is stopped.
func (l *lab) attachPerf(ctx context.Context, via *relay) error {
	file := filepath.Join(l.perf, l.unique(l.measure+"-")+".data")
	_ = os.Remove(file)
	args := []string{"record", "-g", "--pid", strconv.Itoa(int(via.pid)), "--output", file}
	perf, err := rig.Command{Binary: "perf", Args: args}.Start()
	if err != nil {
		return err
	}
	stopSidecar := via.stop
	via.stop = func() {
		perf.Signal(syscall.SIGINT) // so that it finishes its file
		perf.Status()
		stopSidecar()
		l.progress("perf report -i %s", file)
	}
	err = until(ctx, func() error {
		if info, err := os.Stat(file); perf.Ended() || err == nil && info.Size() > 0 {
			return nil
		}
		return fmt.Errorf("perf has not written %s", file)
	})
	if perf.Ended() {
		return fmt.Errorf("perf record: %s", perf.Stderr())
	}
	return err
}

// open returns the body of a 200 answer from the sidecar.
func (via *relay) open(ctx context.Context, path string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, via.url+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("GET %s: %s: %s", path, response.Status, bytes.TrimSpace(text))
	}
	return response.Body, nil
}

func (via *relay) get(ctx context.Context, path string) ([]byte, error) {
	body, err := via.open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

// awaitStatus returns once a feed's status is as wanted.
func (via *relay) awaitStatus(ctx context.Context, what string, wanted func(api.FeedStatus) bool) error {
	return via.awaitFeeds(ctx, what, func(feeds []api.FeedStatus) bool { return slices.ContainsFunc(feeds, wanted) })
}

func (via *relay) awaitFeeds(ctx context.Context, what string, wanted func([]api.FeedStatus) bool) error {
	return until(ctx, func() error {
		var status api.Status
		text, err := via.get(ctx, "/v1/status")
		if err == nil {
			err = json.Unmarshal(text, &status)
		}
		if err == nil && !wanted(status.Feeds) {
			err = fmt.Errorf("the status does not show %s: %.500s", what, text)
		}
		return err
	})
}
