package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

func TestDemo(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(run(ctx, options{duration: 2 * time.Second, stay: true}, writer)) }()
	var output string
	for lines := bufio.NewReader(reader); !strings.Contains(output, "psql "); {
		line, err := lines.ReadString('\n')
		pgtest.Must(t, err)
		output += line
	}
	find := func(pattern string) []string {
		t.Helper()
		match := regexp.MustCompile(`(?m)` + pattern).FindStringSubmatch(output)
		if match == nil {
			t.Fatalf("no %s in:\n%s", pattern, output)
		}
		return match[1:]
	}

	conn := pgtest.Connect(t, find(`Connection string +(\S+)`)[0])
	rows := pgtest.Value[string](t, conn, "SELECT count(*)::text FROM events")
	find(`^in the table +` + rows + ` +` + rows + ` +` + rows + `$`)
	find(`^delivered +\d+ +` + rows + ` +` + rows + `$`)
	find(`^lost +[1-9]\d* +0 +0$`)
	find(`^delivered twice +0 +0 +0$`)

	feed, err := url.Parse(find(`Feed URL +(\S+)`)[0])
	pgtest.Must(t, err)
	response, err := http.Get(feed.String())
	pgtest.Must(t, err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); !strings.Contains(string(body), `"item"`) {
		t.Errorf("the feed answered %s: %.200s", response.Status, body)
	}

	dataDir := pgtest.Value[string](t, conn, "SHOW data_directory")
	stop()
	_, err = io.ReadAll(reader)
	pgtest.Must(t, err)
	if _, err := os.Stat(dataDir); err == nil {
		t.Errorf("%s was left behind", dataDir)
	}
}

func TestCount(t *testing.T) {
	got := count([]int64{1, 3, 3, 9}, []int64{1, 2, 3})
	if got.delivered != 2 || !slices.Equal(got.lost, []int64{2}) || got.extra != 2 {
		t.Errorf("count = %+v", got)
	}
}
