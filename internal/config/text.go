package config

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 4 << 20

// readText returns a file as UTF-8 with \n line ends, however an editor saved it.
func readText(path string) (string, error) {
	path, err := parsePath(path)
	if err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("%w; check the path and its permissions", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxFileBytes {
		return "", fmt.Errorf("%s is larger than %d MiB; check that it is the right file", path, maxFileBytes>>20)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(unmarkedEncoding(data).NewDecoder()), data)
	if err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return "", fmt.Errorf("%s is neither UTF-8 nor UTF-16 text; save it as UTF-8", path)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), nil
}

// unmarkedEncoding tells UTF-16 with no byte order mark by its first character,
// which in any file of ours is ASCII.
func unmarkedEncoding(data []byte) encoding.Encoding {
	switch bytes.IndexByte(data, 0) {
	case 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case 1:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	return encoding.Nop
}

var (
	codeFence = regexp.MustCompile("(?m)^```\\w* *$")
	// lineStart is a line's indentation, dash and key, with the space after them.
	lineStart = regexp.MustCompile(`(?m)^[-\t \x{a0}]*([\w-]+:[\t \x{a0}]*)?`)
)

// undoPasting undoes what editors and web pages do to YAML, and keeps its line
// numbers. It and unmarkedEncoding guess, and stay only because users' files rely
// on them: refuse any other odd form with a clear error.
func undoPasting(text string) string {
	text = codeFence.ReplaceAllString(text, "")
	return lineStart.ReplaceAllStringFunc(text, strings.NewReplacer("\t", "  ", "\u00a0", " ").Replace)
}
