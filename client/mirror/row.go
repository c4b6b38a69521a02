package mirror

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/gapless-feed/gapless/internal/rawjson"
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

// checkRow refuses an embedded pointer, which no column would fill.
func checkRow(t reflect.Type) error {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if !isPlainStruct(t) {
		return nil
	}
	for _, f := range reflect.VisibleFields(t) {
		if f.Anonymous && f.Tag.Get("json") == "" && f.Type.Kind() == reflect.Pointer && isPlainStruct(f.Type.Elem()) {
			return fmt.Errorf("its row embeds the pointer %v, which would stay nil; embed the struct itself", f.Type)
		}
	}
	return nil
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
	return (&structDecoder{fields: fields, takers: map[string][]int{}, filled: make([]bool, len(fields))}).decode
}

type structDecoder struct {
	fields []field
	// takers has, for each column met so far, the places of the fields that take it.
	takers map[string][]int
	// filled says which fields the row at hand has had a column for.
	filled []bool
}

func (d *structDecoder) decode(row []byte, into reflect.Value) *misfit {
	clear(d.filled)
	for column, value := range rawjson.Members(row) {
		for _, place := range d.takersOf(column) {
			f := &d.fields[place]
			if d.filled[place] {
				return &misfit{f.name, fmt.Sprintf("column %s and another both have its name; choose one with a json tag", column)}
			}
			if unfit := f.decode(value, into.FieldByIndex(f.index)); unfit != nil {
				return &misfit{f.name, fmt.Sprintf("in column %s, %s", column, unfit.problem)}
			}
			d.filled[place] = true
		}
	}
	for place, filled := range d.filled {
		if f := &d.fields[place]; !filled && f.decode([]byte(null), into.FieldByIndex(f.index)) != nil {
			return &misfit{f.name, `the row has no such column; name it in a json tag, make the field a pointer, or tag it json:"-"`}
		}
	}
	return nil
}

func (d *structDecoder) takersOf(column []byte) []int {
	places, known := d.takers[string(column)]
	if known {
		return places
	}
	name := string(column)
	for place, f := range d.fields {
		if f.tagged && f.column == name || !f.tagged && f.column == fold(name) {
			places = append(places, place)
		}
	}
	d.takers[name] = places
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
