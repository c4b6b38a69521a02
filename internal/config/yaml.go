package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The file is read as a tree of text, not through viper's decoder, which would
// turn the token 0123 into the number 83 and cannot say on which line a fault is.

// parseYAML returns the root of the text's one document, or nil if it is empty.
func parseYAML(source string) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(tidy(source))); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(err)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, faultAt(&document, errors.New("a second document starts here; remove the ---"))
		default:
			root = document.Content[0]
		}
	}
}

var (
	codeFence = regexp.MustCompile("(?m)^```\\w* *$")
	// lineStart is a line's indentation, dash and key, with the space after them.
	lineStart = regexp.MustCompile(`(?m)^[-\t \x{a0}]*([\w-]+:[\t \x{a0}]*)?`)
)

// tidy undoes what editors and web pages do to YAML, and keeps its line numbers.
func tidy(source string) string {
	source = codeFence.ReplaceAllString(source, "")
	return lineStart.ReplaceAllStringFunc(source, strings.NewReplacer("\t", "  ", "\u00a0", " ").Replace)
}

func syntaxError(err error) error {
	reason := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.HasPrefix(reason, "unknown anchor") {
		// The message would repeat the value, which may be a secret.
		reason = "a value starts with * but names no anchor"
	}
	return fmt.Errorf("%s; line up the keys, put a space after each one's colon, and put odd values in single quotes", reason)
}

func faultAt(node *yaml.Node, err error) error { return fmt.Errorf("line %d: %w", node.Line, err) }

func resolve(node *yaml.Node) *yaml.Node { return cmp.Or(node.Alias, node) }

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func text(scalar *yaml.Node) string {
	if isNull(scalar) {
		return ""
	}
	return strings.TrimSpace(scalar.Value)
}

// splitScalar reads "a, b" as the list that was meant.
func splitScalar(scalar *yaml.Node) []*yaml.Node {
	var items []*yaml.Node
	for _, item := range splitList(text(scalar)) {
		items = append(items, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: item, Line: scalar.Line})
	}
	return items
}

// entry is a known key of a mapping, and its value.
type entry struct {
	key   key
	value *yaml.Node
}

// decodeMapping returns the entries that have a value. Keys may be in any case,
// and have hyphens as flags do.
func decodeMapping(node *yaml.Node, known []key) ([]entry, error) {
	if node.Kind != yaml.MappingNode {
		return nil, faultAt(node, errors.New(`expected "key: value" lines, with a space after the colon`))
	}
	var entries []entry
	lines := map[key]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := pair[0], resolve(pair[1])
		k := key(strings.ReplaceAll(strings.ToLower(text(name)), "-", "_"))
		if !slices.Contains(known, k) {
			return nil, faultAt(name, unknownKey(text(name), known))
		}
		if line, repeated := lines[k]; repeated {
			return nil, faultAt(name, fmt.Errorf("%s is already set on line %d; keep one of them", k, line))
		}
		lines[k] = name.Line
		if !isNull(value) {
			entries = append(entries, entry{k, value})
		}
	}
	return entries, nil
}

func (e entry) text() (string, error) {
	if e.value.Kind != yaml.ScalarNode {
		return "", faultAt(e.value, fmt.Errorf("%s takes one value; if it starts with [ or {, put it in single quotes", e.key))
	}
	if e.value.Anchor != "" && e.value.Value == "" || !strings.HasPrefix(e.value.ShortTag(), "!!") {
		return "", faultAt(e.value, fmt.Errorf("%s starts with a character that YAML drops; put it in single quotes", e.key))
	}
	if e.value.Style == 0 && strings.IndexAny(e.value.Value, "“”‘’") == 0 {
		return "", faultAt(e.value, fmt.Errorf("%s is in curly quotes; use straight ones", e.key))
	}
	return text(e.value), nil
}

func (e entry) texts() ([]string, error) {
	items := e.value.Content
	if e.value.Kind == yaml.ScalarNode {
		items = splitScalar(e.value)
	}
	var texts []string
	for _, item := range items {
		if item = resolve(item); e.value.Kind == yaml.MappingNode || item.Kind != yaml.ScalarNode || text(item) == "" {
			return nil, faultAt(item, fmt.Errorf("%s takes a list of names, such as [a, b]", e.key))
		}
		texts = append(texts, text(item))
	}
	return texts, nil
}
