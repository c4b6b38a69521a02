// Package statuspage serves the page that shows /v1/status in a browser. It is
// not a supported Go API.
package statuspage

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"io"
	"net/http"
	"regexp"
	"strings"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed *.js
	modules embed.FS
)

// moduleOrder lists each module after those that it imports.
var moduleOrder = []string{"words", "ids", "elements", "view", "rates", "strip", "troubles", "tables", "cards", "overview", "page"}

var importsAndExports = regexp.MustCompile(`(?m)^import .*\n|^export `)

// joinedModules makes one script of the modules, so their top-level names must all differ.
func joinedModules() string {
	var script strings.Builder
	for _, name := range moduleOrder {
		source, err := modules.ReadFile(name + ".js")
		if err != nil {
			panic(err)
		}
		script.Write(importsAndExports.ReplaceAll(source, nil))
	}
	return script.String()
}

// Handler serves the page as one response. Its policy lets the browser run the
// page's own script and style, reach the sidecar, and do nothing else.
func Handler() http.Handler {
	style, script := asParsed(style), asParsed(joinedModules())
	page := strings.NewReplacer(
		"<!-- page.css -->", "<style>"+style+"</style>",
		"<!-- page.js -->", `<script type="module">`+script+"</script>",
	).Replace(markup)
	policy := strings.Join([]string{
		"default-src 'none'",
		"script-src " + hashSource(script),
		"style-src " + hashSource(style),
		"connect-src 'self'",
		"img-src data:",
		"base-uri 'none'",
		"form-action 'none'",
		"frame-ancestors 'none'",
		"require-trusted-types-for 'script'",
	}, "; ")

	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		header := w.Header()
		header.Set("Content-Type", "text/html; charset=utf-8")
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		_, _ = io.WriteString(w, page)
	})
}

// asParsed returns text as a browser hashes it, so that a checkout with CRLF
// line ends builds a page that its own policy accepts.
func asParsed(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
