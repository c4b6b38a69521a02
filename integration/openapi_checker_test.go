package integration

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// specChecker holds a sidecar's answers to its OpenAPI document, and remembers
// which of the documented answers it has seen.
type specChecker struct {
	t        *testing.T
	doc      *openapi3.T
	router   routers.Router
	statuses map[string]bool // by answerKey
	codes    map[api.Code]bool
}

func answerKey(operation *openapi3.Operation, status string) string {
	return operation.OperationID + " " + status
}

func newSpecChecker(t *testing.T, document []byte) *specChecker {
	t.Helper()
	doc, err := openapi3.NewLoader().LoadFromData(document)
	pgtest.Must(t, err)
	// The document leaves objects open, so that generated clients survive a new
	// field. Here a field that it does not list is a failure.
	for _, schema := range doc.Components.Schemas {
		if len(schema.Value.Properties) > 0 {
			schema.Value.AdditionalProperties.Has = new(false)
		}
	}
	doc.Servers = nil
	router, err := legacy.NewRouter(doc)
	pgtest.Must(t, err)
	return &specChecker{t, doc, router, map[string]bool{}, map[api.Code]bool{}}
}

// expect sends a request whose answer must be documented and have this error
// code, or be a success if code is empty. It returns the body.
func (c *specChecker) expect(code api.Code, request *http.Request) []byte {
	c.t.Helper()
	what := request.Method + " " + request.URL.RequestURI()
	route, params, unlisted := c.router.FindRoute(request)
	if unlisted == nil && code == "" {
		options := &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, SkipSettingDefaults: true}
		input := &openapi3filter.RequestValidationInput{Request: request, PathParams: params, Route: route, Options: options}
		c.report(what, openapi3filter.ValidateRequest(c.t.Context(), input))
	}
	response, err := http.DefaultClient.Do(request)
	pgtest.Must(c.t, err)
	defer response.Body.Close()
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	body := readAnswer(c.t, response.Body, mediaType)

	var refusal struct{ Error api.Error }
	if response.StatusCode >= http.StatusMultipleChoices {
		c.report(what, json.Unmarshal(body, &refusal))
	}
	if refusal.Error.Code != code || code != "" && response.StatusCode != code.Status() {
		c.t.Errorf("%s: got %d %s, want the code %q", what, response.StatusCode, body, code)
		return body
	}
	c.codes[code] = true
	if unlisted != nil {
		c.report(what, c.matches("ErrorBody", body))
	} else {
		c.report(what, c.documented(route.Operation, response.StatusCode, mediaType, body))
	}
	return body
}

func (c *specChecker) report(what string, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Errorf("%s: %v", what, err)
	}
}

// readAnswer reads a whole body, or an event stream through its first event.
func readAnswer(t *testing.T, body io.Reader, mediaType string) []byte {
	t.Helper()
	if mediaType != "text/event-stream" {
		all, err := io.ReadAll(body)
		pgtest.Must(t, err)
		return all
	}
	var event []byte
	for lines := bufio.NewScanner(body); lines.Scan(); {
		if event = fmt.Appendln(event, lines.Text()); strings.HasPrefix(lines.Text(), "data:") {
			return event
		}
	}
	t.Fatal("the stream ended with no event")
	return nil
}

func (c *specChecker) documented(operation *openapi3.Operation, status int, mediaType string, body []byte) error {
	c.statuses[answerKey(operation, fmt.Sprint(status))] = true
	response := operation.Responses.Status(status)
	if response == nil {
		return fmt.Errorf("the status %d is not documented", status)
	}
	content := response.Value.Content[mediaType]
	switch {
	case len(response.Value.Content) == 0 && len(body) == 0:
		return nil
	case content == nil:
		return fmt.Errorf("the content type %q is not documented", mediaType)
	case mediaType == "application/json":
		return matchesSchema(content.Schema, body)
	case mediaType == "text/event-stream":
		fields, data, _ := bytes.Cut(body, []byte("data:"))
		if bytes.Contains(fields, []byte("event: error\n")) {
			return c.matches("ErrorBody", data)
		}
		return c.matches("Batch", data)
	case mediaType == "application/x-ndjson":
		return c.matchesSnapshot(body)
	}
	return nil
}

func (c *specChecker) matchesSnapshot(body []byte) error {
	lines := bytes.Split(bytes.TrimSuffix(body, []byte("\n")), []byte("\n"))
	for _, line := range lines[:len(lines)-1] {
		if err := c.matches("SnapshotRow", line); err != nil {
			return err
		}
	}
	return c.matches("SnapshotEnd", lines[len(lines)-1])
}

func (c *specChecker) matches(schema string, body []byte) error {
	return matchesSchema(c.doc.Components.Schemas[schema], body)
}

func matchesSchema(schema *openapi3.SchemaRef, body []byte) error {
	var value any
	if err := json.Unmarshal(body, &value); err != nil {
		return err
	}
	return schema.Value.VisitJSON(value)
}

// expectAllSeen fails for each documented answer that the sidecar never gave.
func (c *specChecker) expectAllSeen() {
	c.t.Helper()
	var unseen []string
	for _, path := range c.doc.Paths.Map() {
		for _, operation := range path.Operations() {
			for status := range operation.Responses.Map() {
				if key := answerKey(operation, status); !c.statuses[key] {
					unseen = append(unseen, key)
				}
			}
		}
	}
	for _, code := range c.doc.Components.Schemas["Error"].Value.Properties["code"].Value.Enum {
		if name := fmt.Sprint(code); !c.codes[api.Code(name)] {
			unseen = append(unseen, name)
		}
	}
	if len(unseen) > 0 {
		c.t.Errorf("documented but never seen: %s", strings.Join(unseen, ", "))
	}
}
