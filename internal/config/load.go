package config

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
)

// Load reads the scope's settings from flags, which AddFlags defined, then from
// GAPLESS_* variables, then from the file that either names. Each call reads the
// files afresh.
func (s Scope) Load(flags *pflag.FlagSet) (Config, error) {
	c := Default()
	wanted := s.settings(&c)
	given, err := gather(flags, wanted)
	if err != nil {
		return Config{}, err
	}
	err = errors.Join(keepOneToken(given, keyToken, keyTokenFile), keepOneToken(given, keyFollowToken, keyFollowTokenFile))
	for _, one := range wanted {
		if e, ok := given[one.key]; ok {
			err = errors.Join(err, one.set(e))
		}
	}
	if err == nil {
		err = c.check(s)
	}
	if err != nil {
		return Config{}, err
	}
	return c, nil
}

// gather has viper choose each setting's strongest source.
func gather(flags *pflag.FlagSet, wanted []setting) (map[key]entry, error) {
	merged := viper.New()
	bind := func(k key) error {
		err := merged.BindEnv(append([]string{string(k)}, k.variables()...)...)
		if flag := flags.Lookup(k.flag()); flag != nil {
			err = errors.Join(err, merged.BindPFlag(string(k), flag))
		}
		return err
	}
	if err := bind(keyConfig); err != nil {
		return nil, err
	}
	file, err := readFile(merged.GetString(string(keyConfig)))
	for _, e := range file {
		merged.SetDefault(string(e.key), e)
	}
	given := map[key]entry{}
	for _, one := range wanted {
		if err = errors.Join(err, bind(one.key)); merged.IsSet(string(one.key)) {
			given[one.key] = chosen(merged, flags, one.key)
		}
	}
	return given, err
}

// chosen labels viper's choice with its source, which viper does not tell.
func chosen(merged *viper.Viper, flags *pflag.FlagSet, k key) entry {
	if e, fromFile := merged.Get(string(k)).(entry); fromFile {
		return e
	}
	flag, node := flags.Lookup(k.flag()), literal(merged.GetString(string(k)), 0)
	if !flags.Changed(k.flag()) {
		set := slices.IndexFunc(k.variables(), func(name string) bool { return os.Getenv(name) != "" })
		return entry{key: k, node: node, kind: inEnvironment, source: k.variables()[set]}
	}
	if repeated, ok := flag.Value.(pflag.SliceValue); ok {
		node = &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range repeated.GetSlice() {
			node.Content = append(node.Content, literal(item, 0))
		}
	}
	return entry{key: k, node: node, kind: inFlags, source: "--" + flag.Name}
}

// keepOneToken drops the weaker of the two ways to give a token.
func keepOneToken(given map[key]entry, tokenKey, fileKey key) error {
	token, file := given[tokenKey], given[fileKey]
	empty := func(e entry) bool { text, err := e.text(); return text == "" && err == nil }
	switch {
	case token.kind == unset || file.kind == unset:
	case token.kind > file.kind, token.kind == file.kind && empty(file):
		delete(given, fileKey)
	case token.kind < file.kind, empty(token):
		delete(given, tokenKey)
	default:
		return fmt.Errorf("%s and %s are both set; keep one of them", token, file)
	}
	return nil
}
