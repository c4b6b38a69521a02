package config

import (
	"fmt"
	"strings"
)

func unknownKey(name string, known []key) error {
	if before, _, found := strings.Cut(name, ":"); found {
		return fmt.Errorf("put a space after the colon that follows %s", Quote(before))
	}
	names := make([]string, len(known))
	for i, k := range known {
		names[i] = string(k)
	}
	if nearest := Nearest(name, names); nearest != "" {
		return fmt.Errorf("unknown key %s; did you mean %s?", Quote(name), nearest)
	}
	return fmt.Errorf("unknown key %s; check its indentation, or use one of %s", Quote(name), strings.Join(names, ", "))
}

// Nearest returns the name that typed is most likely a slip for, or "".
func Nearest(typed string, names []string) string {
	typed = strings.ToLower(typed)
	best, limit := "", 2+len(typed)/5
	for _, name := range names {
		if distance := editDistance(typed, name); distance < limit {
			best, limit = name, distance
		}
	}
	return best
}

// editDistance counts insertions, deletions, changes and swaps of neighbours.
func editDistance(a, b string) int {
	older, previous, current := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range previous {
		previous[j] = j
	}
	for i := range len(a) {
		current[0] = i + 1
		for j := range len(b) {
			change := previous[j]
			if a[i] != b[j] {
				change++
			}
			current[j+1] = min(change, previous[j+1]+1, current[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				current[j+1] = min(current[j+1], older[j-1]+1)
			}
		}
		older, previous, current = previous, current, older
	}
	return previous[len(b)]
}
