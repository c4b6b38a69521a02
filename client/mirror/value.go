package mirror

import (
	"bytes"
	"encoding"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/gapless-feed/gapless/internal/rawjson"
)

// Values are decoded here because encoding/json is several times slower, quotes them in its
// errors, takes NULL for zero, and does not know how PostgreSQL writes times and bytes.

const null = "null"

// decoder stores a JSON value in a zero Go value.
type decoder func(value []byte, into reflect.Value) *misfit

// misfit says why a value does not fit, without showing it.
type misfit struct{ field, problem string }

func decodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func valueDecoder(t reflect.Type) decoder {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		return scalarDecoder(t, setTime)
	case decodesItself(t):
		return jsonDecoder(t)
	case kind == reflect.Pointer:
		return pointerDecoder(t, valueDecoder(t.Elem()))
	case kind == reflect.Struct && t.NumField() == 2 && t.Field(0).IsExported() && t.Field(1).Name == "Valid" && t.Field(1).Type.Kind() == reflect.Bool:
		return nullableDecoder(valueDecoder(t.Field(0).Type))
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return unlessNull(scalarDecoder(t, setBytes))
	case kind == reflect.Slice && t.Name() == "", kind == reflect.Array: // a named slice may be its own element
		return listDecoder(t)
	}
	switch zero := reflect.Zero(t); {
	case zero.CanInt():
		return scalarDecoder(t, setInt)
	case zero.CanUint():
		return scalarDecoder(t, setUint)
	case zero.CanFloat():
		return scalarDecoder(t, setFloat)
	case t.Kind() == reflect.String:
		return scalarDecoder(t, setString)
	case t.Kind() == reflect.Bool:
		return scalarDecoder(t, setBool)
	}
	return jsonDecoder(t)
}

func doesNotFit(value []byte, t reflect.Type) *misfit {
	kind, fits := "a number", "a string"
	switch value[0] {
	case 'n':
		return &misfit{problem: fmt.Sprintf("NULL does not fit the type %v; use a pointer", t)}
	case '"':
		kind = "a text"
	case '{':
		kind, fits = "an object", "a json.RawMessage"
	case '[':
		kind, fits = "an array", "a slice"
	case 't', 'f':
		kind, fits = "a boolean", "a bool"
	}
	return &misfit{problem: fmt.Sprintf("%s does not fit the type %v; use one that holds every value of the column, such as %s", kind, t, fits)}
}

func scalarDecoder(t reflect.Type, set func(value []byte, into reflect.Value) bool) decoder {
	return func(value []byte, into reflect.Value) *misfit {
		if string(value) == null || !set(value, into) {
			return doesNotFit(value, t)
		}
		return nil
	}
}

func jsonDecoder(t reflect.Type) decoder {
	takesNull := t.Kind() == reflect.Map || t.Kind() == reflect.Slice || t.Kind() == reflect.Interface ||
		reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
	return func(value []byte, into reflect.Value) *misfit {
		reader := json.NewDecoder(bytes.NewReader(value))
		reader.UseNumber() // a bigint does not fit a float64
		if string(value) == null && !takesNull || reader.Decode(into.Addr().Interface()) != nil {
			return doesNotFit(value, t)
		}
		return nil
	}
}

func unlessNull(decode decoder) decoder {
	return func(value []byte, into reflect.Value) *misfit {
		if string(value) == null {
			return nil
		}
		return decode(value, into)
	}
}

func pointerDecoder(t reflect.Type, decode decoder) decoder {
	return unlessNull(func(value []byte, into reflect.Value) *misfit {
		into.Set(reflect.New(t.Elem()))
		return decode(value, into.Elem())
	})
}

// nullableDecoder is for sql.NullString and its kin.
func nullableDecoder(decode decoder) decoder {
	return unlessNull(func(value []byte, into reflect.Value) *misfit {
		into.Field(1).SetBool(true)
		return decode(value, into.Field(0))
	})
}

func listDecoder(t reflect.Type) decoder {
	decode := valueDecoder(t.Elem())
	return func(value []byte, into reflect.Value) *misfit {
		count := 0
		for range rawjson.Elements(value) {
			count++
		}
		switch growing := t.Kind() == reflect.Slice; {
		case growing && string(value) == null:
			return nil
		case value[0] != '[' || !growing && count != t.Len():
			return doesNotFit(value, t)
		case growing:
			into.Set(reflect.MakeSlice(t, count, count))
		}
		place := 0
		for element := range rawjson.Elements(value) {
			if unfit := decode(element, into.Index(place)); unfit != nil {
				return unfit
			}
			place++
		}
		return nil
	}
}

func setInt(value []byte, into reflect.Value) bool {
	number, err := strconv.ParseInt(string(value), 10, into.Type().Bits())
	into.SetInt(number)
	return err == nil
}

func setUint(value []byte, into reflect.Value) bool {
	number, err := strconv.ParseUint(string(value), 10, into.Type().Bits())
	into.SetUint(number)
	return err == nil
}

func setFloat(value []byte, into reflect.Value) bool {
	switch string(value) {
	case `"NaN"`, `"Infinity"`, `"-Infinity"`:
		value = value[1 : len(value)-1]
	}
	number, err := strconv.ParseFloat(string(value), into.Type().Bits())
	into.SetFloat(number)
	return err == nil
}

func setBool(value []byte, into reflect.Value) bool {
	into.SetBool(string(value) == "true")
	return into.Bool() || string(value) == "false"
}

func setString(value []byte, into reflect.Value) bool {
	text, ok := rawjson.Text(value)
	if value[0] == '-' || '0' <= value[0] && value[0] <= '9' {
		text, ok = value, true
	}
	into.SetString(string(text))
	return ok
}

// setBytes takes a bytea, and keeps any other value as its JSON.
func setBytes(value []byte, into reflect.Value) bool {
	digits, isBytea := bytes.CutPrefix(value, []byte(`"\\x`))
	if !isBytea {
		into.SetBytes(bytes.Clone(value))
		return true
	}
	decoded, err := hex.AppendDecode([]byte{}, digits[:len(digits)-1])
	into.SetBytes(decoded)
	return err == nil
}

func setTime(value []byte, into reflect.Value) bool {
	text, _ := rawjson.Text(value)
	layout := time.DateOnly
	if len(text) > len(time.DateOnly) {
		if layout = "2006-01-02T15:04:05"; bytes.ContainsAny(text[len(time.DateOnly):], "+-Z") {
			layout = time.RFC3339
		}
	}
	at, err := time.Parse(layout, string(text))
	pointer, _ := reflect.TypeAssert[*time.Time](into.Addr())
	*pointer = at.UTC()
	return err == nil
}
