package config

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// readFile returns a config file's entries. It checks every key, whatever the
// scope, and no value. Viper's own reader would turn the token 0123 into the
// number 83, and could not say on which line a fault is.
func readFile(path string) ([]entry, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	root, err := parseYAML(undoPasting(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if root == nil {
		return nil, nil
	}
	var known []key
	for _, one := range settings(&Config{}) {
		known = append(known, one.key)
	}
	return entry{node: root, kind: inFile, source: path}.mapping(known)
}

// parseYAML returns the root of the text's one document, or nil if it is empty.
func parseYAML(text string) (root *yaml.Node, _ error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(err)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document starts here; remove the ---", document.Line)
		default:
			root = document.Content[0]
		}
	}
}

func syntaxError(err error) error {
	reason := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.HasPrefix(reason, "unknown anchor") {
		// The message would repeat the value, which may be a secret.
		reason = "a value starts with * but names no anchor"
	}
	reason = strings.Replace(reason, "did not find expected alphabetic or numeric character", "a value such as *.events starts with a character that YAML reserves", 1)
	return fmt.Errorf("%s; line up the keys, put a space after each one's colon, and put odd values in single quotes, such as one that starts with a brace", reason)
}

func keyOf(name *yaml.Node) key {
	return key(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name.Value)), "-", "_"))
}

// mentions reports whether a mapping has a key, with a value or without.
func (e entry) mentions(k key) bool {
	for pair := range slices.Chunk(e.node.Content, 2) {
		if keyOf(pair[0]) == k {
			return true
		}
	}
	return false
}

// mapping returns the entries inside e that have a value. Keys may be in any
// case, and have hyphens as flags do.
func (e entry) mapping(known []key) ([]entry, error) {
	e.key = ""
	if e.node.Kind != yaml.MappingNode {
		return nil, e.blame(errors.New(`expected "key: value" lines, with a space after the colon`))
	}
	var entries []entry
	lines := map[key]int{}
	for pair := range slices.Chunk(e.node.Content, 2) {
		name, value := e.part(pair[0]), e.part(pair[1])
		typed := strings.TrimSpace(pair[0].Value)
		value.key = keyOf(pair[0])
		if !slices.Contains(known, value.key) {
			return nil, name.blame(unknownKey(typed, known))
		}
		if line, repeated := lines[value.key]; repeated {
			return nil, name.blame(fmt.Errorf("%s is already set on line %d; keep one of them", value.key, line))
		}
		lines[value.key] = name.node.Line
		if !isNull(value.node) {
			entries = append(entries, value)
		}
	}
	return entries, nil
}
