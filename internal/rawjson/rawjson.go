// Package rawjson cuts JSON that a sidecar wrote into its parts, in one pass and without
// copying, which encoding/json cannot. It does not validate: on other text it only stays in bounds.
package rawjson

import (
	"bytes"
	"encoding/json"
	"iter"
)

// ValueEnd returns the length of the value that data starts with, or 0 if it is cut short.
func ValueEnd(data []byte) int {
	for i, depth := 0, 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
			if i < len(data) && depth == 0 {
				return i + 1
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth <= 0 {
				return i + 1 + depth
			}
		case ',', ' ', '\t':
			if depth == 0 {
				return i
			}
		}
	}
	return 0
}

// next returns the value at the start of data, past any separators, and what follows it. It is empty at the end.
func next(data []byte) (value, rest []byte) {
	for len(data) > 0 && (data[0] <= ' ' || data[0] == ',' || data[0] == ':') {
		data = data[1:]
	}
	end := ValueEnd(data)
	return data[:end:end], data[end:]
}

// Elements yields the values of an array.
func Elements(array []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for value, rest := next(array[min(1, len(array)):]); len(value) > 0 && yield(value); {
			value, rest = next(rest)
		}
	}
}

// Members yields the names and values of an object. A name has no quotes and no escapes.
func Members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest := object[min(1, len(object)):]; ; {
			var name, value []byte
			name, rest = next(rest)
			if value, rest = next(rest); len(value) == 0 {
				return
			}
			if name, _ = Text(name); !yield(name, value) {
				return
			}
		}
	}
}

// Text returns what a string stands for, which shares its memory if it has no escapes.
func Text(value []byte) (text []byte, isString bool) {
	if len(value) < 2 || value[0] != '"' {
		return nil, false
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1], true
	}
	var unescaped string
	err := json.Unmarshal(value, &unescaped)
	return []byte(unescaped), err == nil
}
