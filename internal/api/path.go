package api

import (
	"net/url"
	"strings"
)

// PathSegment escapes a name for a path. Dots too, or ".." would climb out of it.
func PathSegment(name string) string {
	if strings.Trim(name, ".") == "" {
		return strings.Repeat("%2E", len(name))
	}
	return url.PathEscape(name)
}
