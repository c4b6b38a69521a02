package integration

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Imports point one way, counting those of imports too.
func TestImports(t *testing.T) {
	t.Parallel()
	const module = "github.com/gapless-feed/gapless/"
	testOnly := []string{"testing", module + "internal/testkit/pgtest", module + "internal/testkit/rig", "github.com/fergusstrange/"}
	for pkg, banned := range map[string][]string{
		"pgwire":               {module},
		"internal/idset":       {module},
		"internal/filter":      {"net", "github.com/jackc/", module + "internal/feed", module + "internal/cursor"},
		"tracker":              {"net/http", "github.com/jackc/", module + "proxy", module + "internal/store", module + "internal/feed"},
		"internal/feed":        {"github.com/jackc/", "github.com/prometheus/", module + "proxy", module + "internal/store", module + "internal/config"},
		"internal/store":       {module + "internal/config", module + "internal/reader", module + "internal/confirm"},
		"internal/reader":      {module + "internal/subscribe", module + "internal/confirm", module + "internal/httpapi", module + "proxy"},
		"internal/guard":       {"github.com/jackc/", module + "proxy", module + "internal/feed", module + "internal/store"},
		"internal/subscribe":   {module + "internal/httpapi", module + "proxy"},
		"internal/sink/naming": {"net", "github.com/jackc/", module + "internal/config"},
		"internal/sink":        {module + "internal/httpapi", module + "proxy"},
		"redisfill":            {module, "github.com/jackc/"},
		"proxy":                {module + "internal/feed", module + "internal/store"},
		"client/...":           append([]string{"github.com/jackc/", "github.com/spf13/", "github.com/prometheus/", "github.com/redis/", "github.com/nats-io/", "github.com/standard-webhooks/"}, testOnly...),
		"cmd/gapless":          testOnly,
	} {
		out, err := exec.Command("go", "list", "-f", `{{join .Deps "\n"}}`, module+pkg).Output()
		if err != nil || len(out) == 0 {
			t.Fatalf("go list %s: %v", pkg, err)
		}
		for dependency := range strings.FieldsSeq(string(out)) {
			if slices.ContainsFunc(banned, func(prefix string) bool { return strings.HasPrefix(dependency, prefix) }) {
				t.Errorf("%s depends on %s", pkg, dependency)
			}
		}
	}
}
