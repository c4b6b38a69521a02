package naming

import (
	"bytes"
	"encoding/json"
	"math/big"
	"regexp"
	"strconv"

	"github.com/gapless-feed/gapless/internal/rawjson"
)

// floatSpelling is how to_json can write a float where to_jsonb does not.
var floatSpelling = regexp.MustCompile(`^(-0|-?[0-9.]+e[-+][0-9]{1,3})$`)

// canonical spells a value alike whether it came from a snapshot or from an event. Those differ
// in spaces, in the order of fields and in the form of floats.
func canonical(value []byte) []byte {
	if value[0] == '"' || value[0] != '[' && value[0] != '{' && bytes.IndexByte(value, 'e') < 0 && string(value) != "-0" {
		return value
	}
	decoder, out := json.NewDecoder(bytes.NewReader(value)), new(bytes.Buffer)
	decoder.UseNumber()
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	var decoded any
	if decoder.Decode(&decoded) != nil || encoder.Encode(withoutExponents(decoded)) != nil {
		return value // it is nested too deeply
	}
	return bytes.TrimSpace(out.Bytes())
}

// withoutExponents takes what encoding/json has decoded.
func withoutExponents(value any) any {
	switch v := value.(type) {
	case []any:
		for i := range v {
			v[i] = withoutExponents(v[i])
		}
	case map[string]any:
		for name := range v {
			v[name] = withoutExponents(v[name])
		}
	case json.Number:
		if floatSpelling.MatchString(v.String()) {
			exact, _ := new(big.Rat).SetString(v.String())
			decimals, _ := exact.FloatPrec()
			return json.Number(exact.FloatString(decimals))
		}
	}
	return value
}

// RowName is the same for all changes to one row of a tracked table, and for no other's.
func (c *Change) RowName() []byte {
	name := strconv.AppendQuote(nil, string(c.Table))
	for value := range rawjson.Elements(c.Key) {
		name = append(append(name, ','), canonical(value)...)
	}
	return name
}
