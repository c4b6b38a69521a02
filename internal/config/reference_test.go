package config

//go:generate go test -run TestReferenceIsUpToDate -update

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
)

const referencePath = "../../docs/reference/settings.md"

var update = flag.Bool("update", false, "rewrite the tables of "+referencePath)

// The page's prose is written in place. Each table stands between two comments, and comes from this package.
func TestReferenceIsUpToDate(t *testing.T) {
	saved, err := os.ReadFile(referencePath)
	if err != nil {
		t.Fatal(err)
	}
	page := string(saved)
	for name, rows := range referenceTables() {
		opening, closing := "<!-- generated:"+name+" -->\n", "<!-- end -->\n"
		before, rest, _ := strings.Cut(page, opening)
		_, after, found := strings.Cut(rest, closing)
		if !found {
			t.Fatalf("the page has no place for a table; add %q and %q", opening, closing)
		}
		page = before + opening + "| Name | Default | Meaning |\n|---|---|---|\n" + strings.Join(rows, "") + closing + after
	}
	if *update {
		if err := os.WriteFile(referencePath, []byte(page), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := gocmp.Diff(string(saved), page); diff != "" {
		t.Errorf("docs/reference/settings.md is out of date; run go generate ./internal/config\n%s", diff)
	}
}

func referenceTables() map[string][]string {
	destinations := map[key][]member{"redis": new(Redis).members(), "nats": new(NATS).members(), "webhook": new(Webhook).members(nil)}
	var sink []string
	for _, m := range new(Sink).members(nil, nil) {
		if inner, isDestination := destinations[m.key]; isDestination {
			sink = append(sink, memberRows(m.key+".", inner)...)
		} else {
			sink = append(sink, memberRows("", []member{m})...)
		}
	}
	return map[string][]string{
		"settings": settingRows(),
		"feed":     memberRows("", new(Feed).members()),
		"token":    memberRows("", new(Token).members()),
		"sink":     slices.Concat(sink, memberRows("*.", new(ClientTLS).members())),
	}
}

func settingRows() (rows []string) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	Serve.AddFlags(flags)
	for _, one := range settings(&Config{}) {
		defined := flags.Lookup(one.key.flag())
		names := fmt.Sprintf("`%s`<br>`--%s`<br>`%s`", one.key, defined.Name, one.key.variables()[0])
		rows = append(rows, row(names, cmp.Or(strings.Trim(defined.DefValue, "[]"), none), sentence(one.usage)))
	}
	return rows
}

func memberRows(prefix key, members []member) (rows []string) {
	for _, m := range members {
		rows = append(rows, row(fmt.Sprintf("`%s%s`", prefix, m.key), m.fallback, m.meaning))
	}
	return rows
}

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

var (
	// flagAdvice tells how to type a flag. The page says that once, and has tables for the mappings.
	flagAdvice = regexp.MustCompile(`(, as \{.*)?; repeat for more$`)
	literals   = regexp.MustCompile(`'(\S*\*\S*)'|(PG\*|--[a-z-]+)`)
)

// sentence turns a line of --help into Markdown.
func sentence(usage string) string {
	text := literals.ReplaceAllString(flagAdvice.ReplaceAllString(usage, ""), "`$1$2`")
	return strings.ToUpper(text[:1]) + text[1:] + "."
}
