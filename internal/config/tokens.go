package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/rights"
	"github.com/gapless-feed/gapless/internal/sqlname"
)

// Token is a bearer token that may do only some things.
type Token struct {
	Name string
	File string
	// Secret is what File held when the settings were loaded.
	Secret string
	Can    []rights.Right
	// Feeds lists the names and patterns of the feeds that it may use; empty for all.
	Feeds []string
	// Scopes lists the scopes whose rows it may read; empty for all.
	Scopes []string
}

// HasToken reports whether HTTP requests must carry a token.
func (c Config) HasToken() bool { return c.Token != "" || len(c.Tokens) > 0 }

const tokenExample = "{name: cache, file: /etc/gapless/cache.token, can: [read, wait]}"

var tokenName = regexp.MustCompile(`^[\pL\pM\pN_.-]{1,64}$`)

func (t *Token) members() []member {
	return []member{
		{"name", required, "Up to 64 letters, digits, dots, dashes or underscores.", scalar(&t.Name, asTyped)},
		{"file", required, "The file of its secret, which no other token may share.", scalar(&t.File, asTyped)},
		{"can", required, "Some of `read`, `wait`, `monitor` and `admin`.", words(&t.Can, parseRight)},
		{keyFeeds, "all", "Names or patterns. `log_*` matches in every schema.", words(&t.Feeds, parseFeedChoice)},
		{"scopes", "all", "The scopes that it may read.", words(&t.Scopes, asTyped)},
	}
}

func readNamedToken(item entry) (Token, error) {
	var t Token
	if item.node.Kind != yaml.MappingNode {
		return t, item.blame(errors.New("write each token as " + tokenExample))
	}
	err := item.setMembers(t.members())
	_, scopesErr := filter.New(nil, t.Scopes)
	switch {
	case err != nil:
		return t, err
	case !tokenName.MatchString(t.Name):
		err = errors.New("give the token a name of 1 to 64 letters, digits, dots, dashes or underscores")
	case t.File == "":
		err = fmt.Errorf("token %s has no file; name the file that holds it", t.Name)
	case len(t.Can) == 0:
		err = fmt.Errorf("token %s can do nothing; under can, list some of read, wait, monitor and admin", t.Name)
	case len(t.Feeds) == 0 && item.mentions(keyFeeds):
		err = fmt.Errorf("token %s has an empty list of feeds; list some, or remove feeds to allow them all", t.Name)
	case len(t.Scopes) == 0 && item.mentions("scopes"):
		err = fmt.Errorf("token %s has an empty list of scopes; list some, or remove scopes to allow them all", t.Name)
	case scopesErr != nil:
		err = fmt.Errorf("the scopes of token %s: %w", t.Name, scopesErr)
	case len(t.Feeds) > rights.MaxFeeds:
		err = fmt.Errorf("token %s lists %d feeds, over the limit of %d; use a pattern, such as tenant_*.events", t.Name, len(t.Feeds), rights.MaxFeeds)
	default:
		t.Secret, err = ReadToken(t.File)
	}
	return t, item.blame(err)
}

func parseRight(text string) (rights.Right, error) {
	right := rights.Right(strings.ToLower(text))
	if !slices.Contains(rights.Known(), right) {
		return "", fmt.Errorf("%s is not a right; write read, wait, monitor or admin", Quote(text))
	}
	return right, nil
}

// parseFeedChoice reads a feed's name, or a pattern of names.
func parseFeedChoice(text string) (string, error) {
	if !sqlname.IsPattern(text) {
		return text, nil
	}
	return text, checkPattern(text)
}

func (c Config) checkTokens() error {
	names, owners := map[string]bool{}, map[string]string{c.Token: "token"}
	for _, t := range c.Tokens {
		if names[t.Name] {
			return fmt.Errorf("tokens: two are named %s; remove or rename one", t.Name)
		}
		if other, taken := owners[t.Secret]; taken {
			return fmt.Errorf("tokens: %s has the same secret as %s, so their rights cannot be told apart; write another into %s", t.Name, other, t.File)
		}
		names[t.Name], owners[t.Secret] = true, t.Name
	}
	return nil
}
