package manual_test

import (
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	codeSpan  = regexp.MustCompile("`[^`\n]*`")
	link      = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// notInAnchors is what GitHub drops from a heading to make its anchor.
	notInAnchors = regexp.MustCompile(`[^\pL\pN_ -]`)
	// pagePath leaves out the paths inside URLs, which are other projects'.
	pagePath = regexp.MustCompile(`(?:^|[^\w/.])(?:\.\./)*(docs/[\w/-]+\.md)`)
)

func prose(t *testing.T, page string) string { return codeBlock.ReplaceAllString(read(t, page), "") }

func anchors(t *testing.T, page string) (all []string) {
	for _, found := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		all = append(all, strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-"))
	}
	return all
}

// linksFrom returns a page's links into the project, with paths from its top.
func linksFrom(t *testing.T, page string) (targets []*url.URL) {
	for _, found := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(t, page), ""), -1) {
		switch target, err := url.Parse(found[1]); {
		case err != nil:
			t.Errorf("%s: %v", page, err)
		case target.Scheme != "":
		case target.Path == "":
			targets = append(targets, &url.URL{Path: page, Fragment: target.Fragment})
		default:
			targets = append(targets, &url.URL{Path: path.Join(path.Dir(page), target.Path), Fragment: target.Fragment})
		}
	}
	return targets
}

func TestLinksLeadSomewhere(t *testing.T) {
	files := projectFiles(t)
	linked := map[string]bool{}
	for _, page := range files {
		if path.Ext(page) != ".md" {
			continue
		}
		for _, target := range linksFrom(t, page) {
			linked[target.Path] = linked[target.Path] || target.Path != page
			if !slices.ContainsFunc(files, func(file string) bool { return strings.HasPrefix(file+"/", target.Path+"/") }) {
				t.Errorf("%s links to %s, which does not exist", page, target.Path)
			} else if target.Fragment != "" && !slices.Contains(anchors(t, target.Path), target.Fragment) {
				t.Errorf("%s links to %s, which is no heading", page, target)
			}
		}
	}
	for _, file := range files {
		if strings.HasPrefix(file, "docs/") && !linked[file] {
			t.Errorf("no page links to %s", file)
		}
	}
}

func TestPagesThatFilesNameExist(t *testing.T) {
	files := projectFiles(t)
	for _, file := range files {
		for _, found := range pagePath.FindAllStringSubmatch(read(t, file), -1) {
			if !slices.Contains(files, found[1]) {
				t.Errorf("%s names %s, which does not exist", file, found[1])
			}
		}
	}
}
