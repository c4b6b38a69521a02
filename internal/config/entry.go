package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// sourceKind ranks the sources, the weakest first.
type sourceKind int

const (
	unset sourceKind = iota
	inFile
	inEnvironment
	inFlags
)

// entry is what the user gave for one key. The zero value is unset.
type entry struct {
	key key
	// node is the value, as YAML whatever its source. It is never an alias.
	node *yaml.Node
	kind sourceKind
	// source is the flag, the variable or the file's path.
	source string
}

// literal is a value that YAML does not interpret.
func literal(text string, line int) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.SingleQuotedStyle, Value: text, Line: line}
}

// part returns an entry for a node inside e's.
func (e entry) part(node *yaml.Node) entry {
	e.node = cmp.Or(node.Alias, node)
	return e
}

// String says where the user wrote the entry.
func (e entry) String() string {
	switch {
	case e.kind != inFile:
		return e.source
	case e.key == "":
		return fmt.Sprintf("%s: line %d", e.source, e.node.Line)
	}
	return fmt.Sprintf("%s: line %d: %s", e.source, e.node.Line, e.key)
}

// blame names the entry in err, unless that is nil.
func (e entry) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", e, err)
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// trimmed returns a scalar as typed, or "" for any other node.
func trimmed(node *yaml.Node) string {
	if node.Kind != yaml.ScalarNode || isNull(node) {
		return ""
	}
	return strings.TrimSpace(node.Value)
}

// text returns a single value.
func (e entry) text() (string, error) {
	switch n := e.node; {
	case n.Kind != yaml.ScalarNode:
		return "", errors.New("give one value; if it starts with [ or {, put it in single quotes")
	case n.Anchor != "" && n.Value == "", !strings.HasPrefix(n.ShortTag(), "!!"):
		return "", errors.New("the value starts with a character that YAML drops; put it in single quotes")
	case n.Style == 0 && strings.IndexAny(n.Value, "“”‘’") == 0:
		return "", errors.New("the value is in curly quotes; use straight ones")
	}
	return trimmed(e.node), nil
}

// items returns the items of a list, or of a single value such as "a, b".
func (e entry) items() ([]entry, error) {
	if e.node.Kind == yaml.MappingNode && len(e.node.Content) > 0 {
		return nil, e.blame(errors.New("give a list; start each item with a dash and a space"))
	}
	var items []entry
	for _, node := range e.node.Content {
		items = append(items, e.part(node))
	}
	for _, text := range splitList(trimmed(e.node)) {
		items = append(items, e.part(literal(text, e.node.Line)))
	}
	return items, nil
}

// splitList splits text at the commas that are outside SQL's double quotes.
func splitList(text string) []string {
	var items []string
	quoted, start := false, 0
	for i, r := range text + "," {
		if r == '"' {
			quoted = !quoted
		}
		if r == ',' && (!quoted || i == len(text)) {
			if item := strings.TrimSpace(text[start:i]); item != "" {
				items = append(items, item)
			}
			start = i + 1
		}
	}
	return items
}
