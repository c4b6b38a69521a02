package config

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"
)

// Load reads the scope's settings from flags, which AddFlags defined, then from
// GAPLESS_* variables, then from the file that either names. Each call reads the
// files afresh.
func (s Scope) Load(flags *pflag.FlagSet) (Config, error) {
	c := Default()
	wanted := s.settings(&c)
	from, err := openSources(flags, wanted)
	if err != nil {
		return Config{}, err
	}
	overruled, err := from.weakerToken()
	for _, one := range wanted {
		if origin := from.origin(one.key); origin.layer != unset && one.key != overruled {
			if fault := from.apply(one, &c); fault != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", origin.name, fault))
			}
		}
	}
	if err == nil {
		err = c.check(s)
	}
	if err == nil && s == Check {
		_, err = c.ReadCertificates()
	}
	if err != nil {
		return Config{}, err
	}
	return c, nil
}

// sources is the three layers, merged by viper.
type sources struct {
	merged *viper.Viper
	flags  *pflag.FlagSet
	file   file
}

func openSources(flags *pflag.FlagSet, wanted []setting) (sources, error) {
	s := sources{merged: viper.New(), flags: flags}
	err := s.bind(keyConfig)
	for _, one := range wanted {
		err = errors.Join(err, s.bind(one.key))
	}
	if err != nil {
		return s, err
	}
	if s.file, err = readFile(s.merged.GetString(string(keyConfig))); err != nil {
		return s, err
	}
	return s, s.merged.MergeConfigMap(s.file.values)
}

func (s sources) bind(k key) error {
	return errors.Join(
		s.merged.BindPFlag(string(k), s.flags.Lookup(k.flag())),
		s.merged.BindEnv(append([]string{string(k)}, k.variables()...)...))
}

func (s sources) apply(one setting, c *Config) error {
	if one.shape != manyValues {
		return one.set(strings.TrimSpace(s.merged.GetString(string(one.key))))
	}
	var items []string
	switch value := s.merged.Get(string(one.key)).(type) {
	case []Feed:
		c.Feeds = value
		return nil
	case []string:
		items = value
	case string:
		items = splitList(value)
	}
	if len(items) == 0 && s.flags.Changed(one.key.flag()) {
		items = []string{""} // viper drops a lone empty argument
	}
	for _, item := range items {
		if err := one.set(strings.TrimSpace(item)); err != nil {
			return err
		}
	}
	return nil
}

// layer ranks the sources, the weakest first.
type layer int

const (
	unset layer = iota
	inFile
	inEnvironment
	inFlags
)

// origin is where a setting's value comes from, named as the user wrote it.
type origin struct {
	layer layer
	name  string
}

func (s sources) origin(k key) origin {
	if s.flags.Changed(k.flag()) {
		return origin{inFlags, "--" + k.flag()}
	}
	if s.flags.Lookup(k.flag()) == nil {
		return origin{}
	}
	for _, variable := range k.variables() {
		if os.Getenv(variable) != "" {
			return origin{inEnvironment, variable}
		}
	}
	if line, ok := s.file.lines[k]; ok {
		return origin{inFile, fmt.Sprintf("%s: line %d: %s", s.file.path, line, k)}
	}
	return origin{}
}

// weakerToken returns which of the two ways to give the token to ignore.
func (s sources) weakerToken() (key, error) {
	token, file := s.origin(keyToken), s.origin(keyTokenFile)
	switch {
	case token.layer > file.layer:
		return keyTokenFile, nil
	case token.layer < file.layer || s.merged.GetString(string(keyToken)) == "":
		return keyToken, nil
	case s.merged.GetString(string(keyTokenFile)) == "":
		return keyTokenFile, nil
	}
	return keyTokenFile, fmt.Errorf("%s and %s are both set; keep one of them", token.name, file.name)
}
