package memtable

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"time"
)

const signBit = 1 << 63

var timeType = reflect.TypeFor[time.Time]()

// Times says whether a key may hold a time.Time, which == does not compare as Encode does.
type Times bool

// CheckKey reports whether Encode can take values of the type.
func CheckKey(t reflect.Type, times Times) error {
	switch zero := reflect.Zero(t); {
	case zero.CanInt(), zero.CanUint(), zero.CanFloat(), t.Kind() == reflect.String, t.Kind() == reflect.Bool, t == timeType && bool(times):
		return nil
	case t.Kind() == reflect.Array:
		return CheckKey(t.Elem(), times)
	case t.Kind() == reflect.Struct:
		for field := range t.Fields() {
			if err := CheckKey(field.Type, times && Times(field.IsExported())); err != nil {
				return err
			}
		}
		return nil
	}
	return fmt.Errorf("a key cannot hold a %v; use strings, numbers, booleans, or arrays and structs of them (for a time, its UnixMicro)", t)
}

// Encode returns bytes that sort as the keys do. None is a prefix of another,
// since go-memdb looks up by prefix.
func Encode[K comparable](key K) []byte { return AppendKey(nil, key) }

// AppendKey is Encode, into memory that the caller has.
func AppendKey[K comparable](out []byte, key K) []byte { return appendKey(out, reflect.ValueOf(key)) }

// EncodeAll encodes each of the values.
func EncodeAll[K comparable](values []K) [][]byte {
	encoded := make([][]byte, len(values))
	for i, value := range values {
		encoded[i] = Encode(value)
	}
	return encoded
}

func appendKey(out []byte, v reflect.Value) []byte {
	switch {
	case v.Kind() == reflect.Uint8:
		return append(out, byte(v.Uint())) //nolint:gosec // it is a byte
	case v.CanUint():
		return binary.BigEndian.AppendUint64(out, v.Uint())
	case v.CanInt():
		return binary.BigEndian.AppendUint64(out, uint64(v.Int())^signBit) //nolint:gosec // wraps on purpose
	case v.CanFloat():
		if v.Float() < 0 {
			return binary.BigEndian.AppendUint64(out, ^math.Float64bits(v.Float()))
		}
		return binary.BigEndian.AppendUint64(out, math.Float64bits(v.Float())|signBit)
	case v.Kind() == reflect.String:
		return appendString(out, v.String())
	case v.Kind() == reflect.Bool:
		if v.Bool() {
			return append(out, 1)
		}
		return append(out, 0)
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			out = appendKey(out, v.Index(i))
		}
	case v.Type() == timeType:
		at, _ := reflect.TypeAssert[time.Time](v)
		return appendKey(appendKey(out, reflect.ValueOf(at.Unix())), reflect.ValueOf(at.Nanosecond()))
	default:
		for _, field := range v.Fields() {
			out = appendKey(out, field)
		}
	}
	return out
}

// appendString writes a zero byte as 0 1, and the end as 0 0.
func appendString(out []byte, s string) []byte {
	for i := range len(s) {
		if out = append(out, s[i]); s[i] == 0 {
			out = append(out, 1)
		}
	}
	return append(out, 0, 0)
}
