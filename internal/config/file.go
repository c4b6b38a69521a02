package config

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// file is what a config file sets.
type file struct {
	path string
	// values holds a string, a []string or a []Feed for each key, as viper wants it.
	values map[string]any
	lines  map[key]int
}

// readFile checks every key, whatever the scope, and leaves the values as text.
func readFile(path string) (file, error) {
	f := file{path: path, values: map[string]any{}, lines: map[key]int{}}
	if path == "" {
		return f, nil
	}
	source, err := readText(path)
	if err != nil {
		return f, fmt.Errorf("config: %w", err)
	}
	root, err := parseYAML(source)
	if root != nil {
		err = f.decode(root)
	}
	if err != nil {
		return f, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

func (f file) decode(root *yaml.Node) error {
	var known []key
	shapes := map[key]shape{}
	for _, one := range settings(&Config{}) {
		known, shapes[one.key] = append(known, one.key), one.shape
	}
	entries, err := decodeMapping(root, known)
	if err != nil {
		return err
	}
	for _, e := range entries {
		name := string(e.key)
		switch {
		case e.key == keyFeeds:
			f.values[name], err = decodeFeeds(e.value)
		case shapes[e.key] == manyValues:
			f.values[name], err = e.texts()
		case e.key == "wait" && e.value.Kind == yaml.SequenceNode:
			var names []string
			names, err = e.texts()
			f.values[name] = strings.Join(names, ",")
		default:
			f.values[name], err = e.text()
		}
		if err != nil {
			return err
		}
		f.lines[e.key] = e.value.Line
	}
	return nil
}
