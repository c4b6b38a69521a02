package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

// field stores an entry in one field of a struct.
type field struct {
	define func(flags *pflag.FlagSet, name, usage string)
	// set returns errors that name the entry.
	set func(entry) error
}

func scalar[T any](target *T, parse func(string) (T, error)) field {
	return field{
		func(flags *pflag.FlagSet, name, usage string) {
			flags.String(name, strings.ToLower(fmt.Sprint(*target)), usage)
		},
		func(e entry) error {
			text, err := e.text()
			if err == nil {
				*target, err = parse(text)
			}
			return e.blame(err)
		},
	}
}

func toggle(target *bool) field {
	define := func(flags *pflag.FlagSet, name, usage string) { flags.Bool(name, *target, usage) }
	return field{define, scalar(target, parseBool).set}
}

// onOff is a toggle whose flag takes a value, as the setting of a connection does.
func onOff(target *bool) field {
	define := func(flags *pflag.FlagSet, name, usage string) { flags.String(name, "off", usage) }
	return field{define, scalar(target, parseBool).set}
}

func list[T any](target *[]T, read func(entry) (T, error)) field {
	define := func(flags *pflag.FlagSet, name, usage string) { flags.StringArray(name, nil, usage) }
	return field{define, func(e entry) error {
		items, err := e.items()
		for _, item := range items {
			value, fault := read(item)
			*target, err = append(*target, value), errors.Join(err, fault)
		}
		return err
	}}
}

// mappings lets a flag or a variable hold, as YAML, one mapping or a list of them. advice is for text that is no YAML.
func mappings[T any](target *[]T, read func(entry) (T, error), advice string) field {
	fromFile := list(target, read)
	define := func(flags *pflag.FlagSet, name, usage string) { flags.StringArray(name, nil, usage) }
	return field{define, func(e entry) error {
		if e.kind == inFile {
			return fromFile.set(e)
		}
		texts := e.node.Content
		if e.kind == inEnvironment {
			texts = []*yaml.Node{e.node}
		}
		all := &yaml.Node{Kind: yaml.SequenceNode}
		for _, text := range texts {
			switch root, err := parseYAML(text.Value); {
			case err != nil || root == nil:
				return e.blame(errors.New(advice))
			case root.Kind == yaml.SequenceNode:
				all.Content = append(all.Content, root.Content...)
			default:
				all.Content = append(all.Content, root)
			}
		}
		return fromFile.set(e.part(all))
	}}
}

// words is a list of single values.
func words[T ~string](target *[]T, parse func(string) (T, error)) field {
	return list(target, func(item entry) (T, error) {
		text := trimmed(item.node)
		if text == "" {
			return "", item.blame(errors.New("an item is empty or is not a single value; remove or correct it"))
		}
		word, err := parse(text)
		return word, item.blame(err)
	})
}

// orList lets the file write the value a,b as the list [a, b].
func orList(single field) field {
	return field{single.define, func(e entry) error {
		if e.node.Kind != yaml.SequenceNode {
			return single.set(e)
		}
		var items []string
		if err := words(&items, asTyped).set(e); err != nil {
			return err
		}
		return single.set(e.part(literal(strings.Join(items, ","), e.node.Line)))
	}}
}

// member is one key of a feed, a token or a sink. The reference of settings is generated from its texts.
type member struct {
	key key
	// fallback says what holds when the key is left out.
	fallback string
	meaning  string
	field
}

// The commonest fallbacks.
const (
	required = "required"
	none     = "none"
)

// setMembers stores each entry of a mapping in the member of its key.
func (e entry) setMembers(members []member) error {
	fields := map[key]field{}
	for _, m := range members {
		fields[m.key] = m.field
	}
	entries, err := e.mapping(slices.Sorted(maps.Keys(fields)))
	for _, one := range entries {
		err = errors.Join(err, fields[one.key].set(one))
	}
	return err
}

// retention is an age, or off.
func retention(target *time.Duration) field {
	define := func(flags *pflag.FlagSet, name, usage string) { flags.String(name, "off", usage) }
	return field{define, scalar(target, parseRetain).set}
}

func asTyped(text string) (string, error) { return text, nil }
