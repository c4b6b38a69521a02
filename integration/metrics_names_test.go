package integration

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

var (
	metricType   = regexp.MustCompile(`(?m)^# TYPE (gapless_\w+) `)
	metricSeries = regexp.MustCompile(`(?m)^(gapless_\w+)(\{.*\})? `)
	metricLabel  = regexp.MustCompile(`(\w+)=~?"([^"]*)"`)
	// metricMention finds a name with any labels after it. Triggers and roles are
	// called gapless_* too, but have none of these words.
	metricMention = regexp.MustCompile(`\b(gapless_\w*(?:total|info|seconds|bucket|ids|ranges|state|connections|subscribers|peers|known))\b(\{[^}]*\})?`)
)

func projectFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", path))
	pgtest.Must(t, err)
	return string(text)
}

func TestMetricNamesAndLabels(t *testing.T) {
	t.Parallel()
	w := newWatched(t, pgtest.Database(t))
	before := metricSeries.FindAllString(w.text("/metrics"), -1)

	w.join("a-subscriber")
	pgtest.Exec(t, w.proxied("an-application"), watchedInsert)
	w.follow(api.CursorOldest).expect("1")
	w.answer(http.StatusNotFound, http.MethodGet, "/v1/feeds/a-feed/events?cursor=now", "")
	w.answer(http.StatusNotFound, http.MethodGet, "/a-path", "")
	w.answer(http.StatusConflict, http.MethodPost, watchedFeed+"/wait", `{"for": ["a-stranger"], "timeout": "50s"}`)
	exposed := w.text("/metrics")

	if after := metricSeries.FindAllString(exposed, -1); !slices.Equal(before, after) {
		t.Errorf("traffic changed the set of series: %s", cmp.Diff(before, after))
	}
	problems, err := promlint.New(strings.NewReader(exposed)).Lint()
	if err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v %v", problems, err)
	}
	exposed += string(serveFollower(t, w.db, w.URL()).get("/metrics").body)
	polled := guardedOn(t, pgtest.Database(t), "plain", eventsTable)
	polled.holdBack()
	exposed += string(polled.get("/metrics").body)
	sinking := newSite(t, eventsTable).setup().serve(fmt.Sprintf("--sinks={name: hook, feed: events, webhook: {url: %q, secret_file: %s}}", w.URL(), saveAs(t, "secret", "c2VjcmV0")))
	rig.Eventually(t, "the sink is held", func() bool { return strings.Contains(string(sinking.get("/metrics").body), "gapless_consumer_holder") })
	exposed += string(sinking.get("/metrics").body)
	expectMetricsDocumented(t, exposed)

	pgtest.Must(t, fs.WalkDir(os.DirFS(".."), "docs", func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".md" {
			expectMentionsExist(t, exposed, path)
		}
		return err
	}))
	expectMentionsExist(t, exposed, "deploy/alerts.yml")
}

// expectMetricsDocumented checks that each metric is in the first cell of a row
// in the manual, and that the row lists its labels' values.
func expectMetricsDocumented(t *testing.T, exposed string) {
	t.Helper()
	const page = "docs/production/monitoring.md"
	manual := projectFile(t, page)
	for _, family := range metricType.FindAllStringSubmatch(exposed, -1) {
		name := family[1]
		row := regexp.MustCompile("(?m)^\\| [^|\n]*`" + name + "`.*").FindString(manual)
		if row == "" {
			t.Errorf("%s has no row for %s", page, name)
			continue
		}
		for _, label := range metricLabel.FindAllStringSubmatch(seriesOf(exposed, name), -1) {
			if !slices.Contains([]string{"feed", "version", "application", "consumer", "sink", "holder"}, label[1]) && !strings.Contains(row, "`"+label[2]+"`") {
				t.Errorf("%s does not list %s for %s", page, label[0], name)
			}
		}
	}
}

func expectMentionsExist(t *testing.T, exposed, path string) {
	t.Helper()
	for _, mention := range metricMention.FindAllStringSubmatch(projectFile(t, path), -1) {
		name := mention[1]
		series := seriesOf(exposed, name) + seriesOf(exposed, name+"_count")
		if series == "" {
			t.Errorf("%s names %s, which is no metric", path, name)
		}
		for _, matcher := range metricLabel.FindAllStringSubmatch(mention[2], -1) {
			for value := range strings.SplitSeq(matcher[2], "|") {
				if label := matcher[1] + `="` + value + `"`; matcher[1] != "feed" && !strings.Contains(series, label) {
					t.Errorf("%s names %s{%s}, which is no series", path, name, label)
				}
			}
		}
	}
}

func seriesOf(exposed, name string) string {
	return strings.Join(regexp.MustCompile(`(?m)^`+name+`[{ ].*`).FindAllString(exposed, -1), "\n")
}
