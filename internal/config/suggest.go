package config

import (
	"fmt"
	"strings"

	"github.com/hbollon/go-edlib"
)

func unknownKey(name string, known []key) error {
	if before, _, found := strings.Cut(name, ":"); found {
		return fmt.Errorf("put a space after the colon that follows %s", Quote(before))
	}
	names := make([]string, len(known))
	for i, k := range known {
		names[i] = string(k)
	}
	shown := Quote(name)
	if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz_-") == "" { // such as password, which Quote would withhold
		shown = fmt.Sprintf("%.80q", name)
	}
	if nearest := Nearest(name, names); nearest != "" {
		return fmt.Errorf("unknown key %s; did you mean %s?", shown, nearest)
	}
	return fmt.Errorf("unknown key %s; check its indentation, or use one of %s", shown, strings.Join(names, ", "))
}

// Nearest returns the name that typed is most likely a slip for, or "".
func Nearest(typed string, names []string) string {
	typed = strings.ToLower(typed)
	best, limit := "", 2+len(typed)/5
	for _, name := range names {
		if distance := edlib.OSADamerauLevenshteinDistance(typed, name); distance < limit {
			best, limit = name, distance
		}
	}
	return best
}
