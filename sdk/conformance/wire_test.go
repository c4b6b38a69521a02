package conformance_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	suite "github.com/gapless-feed/gapless/sdk/conformance"
)

func TestStreamCutInMidLine(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		relay := newRelay(t, s.serve())
		ways := func(text string) []meddler { return []meddler{cutAfter(text, breaks), cutAfter(text, endsCleanly)} }

		// The third snapshot has only whole lines, and lacks the last. The fourth lacks one row.
		dropLine := func([]byte) ([]byte, ending) { return nil, goesOn }
		left := relay.cut(`"ann"`, append(ways(`"ann"`), cutAfter("\n", endsCleanly), dropLine)...)
		mirror := s.open(mirrorOf(relay.URL, ""))
		expect(t, "the snapshots still to cut", 0, left())
		expect(t, "the first view", s.tables(), mirror.do(suite.Read).Tables)
		expect(t, "the number of callbacks", 3, len(mirror.do(suite.Changes).Changes))
		mirror.do(suite.Close)

		// Each cut batch has a whole event before the cut.
		subscription := s.open(suite.Request{Do: suite.Subscribe, URL: relay.URL, Feed: changes})
		left = relay.cut(`"dog"`, ways(`"dog"`)...)
		s.exec(`INSERT INTO users VALUES (3, 1, 'cat', 0), (4, 1, 'dog', 0)`)
		subscription.expectEvents("1", "2")
		expect(t, "the batches still to cut", 0, left())
		s.exec(`DELETE FROM teams`)
		subscription.expectEvents("1", "2", "3")
	})
}

// addFields puts a field that no release has first in every object, rows included.
func addFields(line []byte) ([]byte, ending) {
	const unknown = `{"from_a_later_release":{"cursor":"x","table":"users","error":[1.10,"}"],"more":true},"`
	return bytes.ReplaceAll(line, []byte(`{"`), []byte(unknown)), goesOn
}

func TestUnknownField(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		relay := newRelay(t, s.serve())
		relay.set(addFields)
		mirror := s.open(mirrorOf(relay.URL, "web"))
		consumer := s.open(suite.Request{Do: suite.Subscribe, URL: relay.URL, Feed: changes, Consumer: "mailer"})
		s.exec(`UPDATE users SET name = 'cat' WHERE id = 1; DELETE FROM teams`)
		mirror.expectSynced()
		consumer.expectEvents("1", "2")
		s.start().expectFailure(suite.Request{Do: suite.Mirror, URL: relay.URL, Feed: "other", Tables: bothTables}, suite.Failure(api.CodeUnknownFeed))
	})
}

func TestRefusedToken(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		const secret, wrong = "the-tenants-token", "nobodys-token"
		file := filepath.Join(t.TempDir(), "token")
		pgtest.Must(t, os.WriteFile(file, []byte(secret), 0o600))
		request := mirrorOf(s.serve("--tokens", "{name: tenant, file: '"+file+"', can: [read, wait], scopes: ['1']}").URL(), "web")

		for _, c := range []struct {
			token, scope string
			want         api.Code
		}{{"", "1", api.CodeUnauthorized}, {wrong, "1", api.CodeUnauthorized}, {secret, "2", api.CodeForbidden}} {
			request.Token, request.Scopes = c.token, []string{c.scope}
			refused := s.start()
			answer := refused.try(request)
			expect(t, "the failure: "+answer.Message, suite.Failure(c.want), answer.Error)
			if said := []byte(answer.Message + refused.Log()); bytes.Contains(said, []byte(secret)) || bytes.Contains(said, []byte(wrong)) {
				t.Errorf("the client shows its token: %s", said)
			}
		}
		request.Token, request.Scopes = secret, nil
		expect(t, "the token's rows", s.rows("users", "tenant_id = 1"), s.open(request).fresh(read).Tables["users"])
	})
}
