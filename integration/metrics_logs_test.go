package integration

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// TestLogsAreJSONAndKeepSecrets makes what can go wrong go wrong, with the word
// "confidential" in every password, token, parameter and row.
func TestLogsAreJSONAndKeepSecrets(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtest.Options{Password: "confidential-password"})
	w := newWatched(t, server.Database(t), "--log-format", "json", "--log-level", "debug", "--wait-timeout", "50ms")
	w.settleFirstEvent()
	subscriber := w.join(`a "name" \ {`)

	writer := w.proxied("line%0Abreak")
	pgtest.Exec(t, writer, "SET gapless.wait = 'all'")
	for range 2 {
		pgtest.Exec(t, writer, "INSERT INTO events (item) VALUES ($1) RETURNING id", "confidential-parameter")
	}
	if _, err := writer.Exec(t.Context(), "SELECT 'confidential-literal'::int"); err == nil {
		t.Error("a word was taken for a number")
	}
	if _, err := pgx.Connect(t.Context(), w.db.DSNAt(w.ProxyAddr)+"&password=confidential-mistake"); err == nil {
		t.Error("a wrong password was accepted")
	}
	w.exec("DELETE FROM events WHERE id <= 2")
	subscriber.expectReload(api.ReasonPruned)

	shown := w.text("/v1/status") + w.text("/metrics")
	pgtest.Must(t, server.Crash())
	w.expectMetric(`gapless_feed_state{feed="events",state="unavailable"}`, 1)
	w.awaitState(api.StateUnavailable)
	if _, err := pgx.Connect(t.Context(), w.db.DSNAt(w.ProxyAddr)); err == nil {
		t.Error("connected to a database that is down")
	}
	w.expectMetric(`gapless_proxy_refused_total{reason="upstream_unavailable"}`, 1)
	shown += w.text("/v1/status")

	pgtest.Must(t, w.Restart("--token", "confidential-token"))
	w.answer(http.StatusUnauthorized, http.MethodGet, "/v1/status", "", "Authorization", "Bearer confidential-guess")
	shown += w.answer(http.StatusOK, http.MethodGet, "/v1/status", "", "Authorization", "Bearer confidential-token")
	pgtest.Must(t, w.Stop())

	for line := range strings.Lines(shown + w.Log()) {
		if strings.Contains(line, "confidential") {
			t.Errorf("a secret shows in %s", line)
		}
	}
	messages := loggedMessages(t, w.Log())
	for _, want := range []string{"listening", "feed is live", "cursor refused", "feed is not served"} {
		if !slices.Contains(messages, want) {
			t.Errorf("%q is not among the messages %q", want, messages)
		}
	}
}

func loggedMessages(t *testing.T, log string) (messages []string) {
	t.Helper()
	for line := range strings.Lines(log) {
		var record struct{ Time, Level, Msg string }
		if err := json.Unmarshal([]byte(line), &record); err != nil || record.Time == "" || record.Level == "" {
			t.Errorf("not a JSON record (%v): %s", err, line)
		}
		messages = append(messages, record.Msg)
	}
	return messages
}
