package mirror

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/gapless-feed/gapless/client/internal/rawjson"
)

// field is where a column goes.
type field struct {
	// column is as in a tag, or else as fold gives the field's name.
	name, column string
	tagged       bool
	index        []int
	decode       decoder
}

// fold makes TenantID and tenant_id the same.
func fold(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// fieldsOf lists a struct's exported fields, with those of the structs that it embeds.
func fieldsOf(t reflect.Type, within []int) (fields []field) {
	for f := range t.Fields() {
		tag, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch index := slices.Concat(within, f.Index); {
		case f.Tag.Get("json") == "-":
		case f.Anonymous && tag == "" && isPlainStruct(f.Type):
			fields = append(fields, fieldsOf(f.Type, index)...)
		case f.IsExported():
			fields = append(fields, field{f.Name, cmp.Or(tag, fold(f.Name)), tag != "", index, valueDecoder(f.Type)})
		}
	}
	return fields
}

func isPlainStruct(t reflect.Type) bool { return t.Kind() == reflect.Struct && !decodesItself(t) }

// rowDecoder reads an object of columns. The decoder is not safe for concurrent use.
func rowDecoder(t reflect.Type) decoder {
	if t.Kind() == reflect.Pointer && isPlainStruct(t.Elem()) {
		return pointerDecoder(t, rowDecoder(t.Elem()))
	}
	if !isPlainStruct(t) {
		return valueDecoder(t)
	}
	fields := fieldsOf(t, nil)
	takers, filled := map[string][]int{}, make([]bool, len(fields))
	return func(row []byte, into reflect.Value) *misfit {
		clear(filled)
		for column, value := range rawjson.Members(row) {
			places, known := takers[string(column)]
			if !known {
				places = takersOf(fields, string(column))
				takers[string(column)] = places
			}
			for _, place := range places {
				f := &fields[place]
				if filled[place] {
					return &misfit{f.name, fmt.Sprintf("column %s and another both have its name; choose one with a json tag", column)}
				}
				if unfit := f.decode(value, into.FieldByIndex(f.index)); unfit != nil {
					return &misfit{f.name, fmt.Sprintf("in column %s, %s", column, unfit.problem)}
				}
				filled[place] = true
			}
		}
		for place, ok := range filled {
			if f := &fields[place]; !ok && f.decode([]byte(null), into.FieldByIndex(f.index)) != nil {
				return &misfit{f.name, `the row has no such column; name it in a json tag, make the field a pointer, or tag it json:"-"`}
			}
		}
		return nil
	}
}

func takersOf(fields []field, column string) (places []int) {
	for place, f := range fields {
		if f.tagged && f.column == column || !f.tagged && f.column == fold(column) {
			places = append(places, place)
		}
	}
	return places
}

// keyDecoder reads the array of a key's values.
func keyDecoder(t reflect.Type) decoder {
	whole, parts := valueDecoder(t), []field(nil)
	if isPlainStruct(t) {
		parts = fieldsOf(t, nil)
	}
	return func(key []byte, into reflect.Value) *misfit {
		var room [4][]byte
		values := slices.AppendSeq(room[:0], rawjson.Elements(key))
		switch {
		case parts == nil && len(values) == 1:
			return whole(values[0], into)
		case t.Kind() == reflect.Array && t.Len() == len(values):
			return whole(key, into)
		case len(parts) != len(values):
			return &misfit{problem: fmt.Sprintf("%d columns do not fit a %v; use a struct with one exported field for each", len(values), t)}
		}
		for i, part := range parts {
			if unfit := part.decode(values[i], into.FieldByIndex(part.index)); unfit != nil {
				return &misfit{part.name, unfit.problem}
			}
		}
		return nil
	}
}
