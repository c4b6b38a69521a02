package naming

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

var shop = Schema{Tracked: true, Tables: []Table{
	{Name: "a", Key: []string{"x", "y"}, Scope: "x", Columns: []Column{{"x", Text}, {"y", Text}, {"z", Text}}},
	{Name: "a_", Key: []string{"x"}, Columns: []Column{{"x", Text}, {"z", Text}}},
	{Name: "gapless", Key: []string{"x"}, Columns: []Column{{"x", JSON}, {"z", Text}}},
	{Name: "a:b", Key: []string{"x"}, Columns: []Column{{"x", Integer}, {"z", Text}}},
}}

func bind(t *testing.T, text string, schema Schema, style Style) *Names {
	t.Helper()
	template, err := map[Style]func(string) (Template, error){RedisKey: ParseKey, NATSSubject: ParseSubject}[style](text)
	if err != nil {
		t.Fatal(err)
	}
	names, err := template.Bind(schema, style)
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func nameOf(t *testing.T, names *Names, row string) string {
	t.Helper()
	change := names.Read([]byte(row))
	name, err := names.Append(nil, &change)
	if err != nil {
		t.Fatal(row, err)
	}
	return string(name)
}

// randomChange is made of the few pieces that could be taken for one another.
func randomChange(random *rand.Rand) (row string) {
	pieces := []string{"", ":", "_", "-", "%", "3A", "%3A", "null", "%null", "a", "b", "1", ".", "*", ">", " ", "\n", "é", `"`, "gapless", "67apless"}
	text := func() string { return pieces[random.IntN(len(pieces))] + pieces[random.IntN(len(pieces))] }
	table := shop.Tables[random.IntN(len(shop.Tables))]
	var key []any
	for _, column := range table.Columns[:len(table.Key)] {
		if column.Kind == Integer || column.Kind == JSON && random.IntN(2) == 0 {
			key = append(key, random.IntN(5)-2)
		} else {
			key = append(key, text())
		}
	}
	data, _ := json.Marshal(map[string]any{"table": table.Name, "op": "insert", "key": key, "data": map[string]any{"z": []any{text(), nil}[random.IntN(2)]}})
	return string(data)
}

func TestDifferentRowsNeverShareAKey(t *testing.T) {
	for _, text := range []string{"{table}:{key}:{z}", "{table}_{key}-{z}", "{z}:{key}:{table}", "{key}-{z} {table}.json"} {
		names, random, seen := bind(t, text, shop, RedisKey), rand.New(rand.NewPCG(1, 2)), map[string]string{}
		matches, err := Matcher(names.Pattern())
		if err != nil {
			t.Fatal(err)
		}
		for range 30_000 {
			row := randomChange(random)
			key := nameOf(t, names, row)
			if other, taken := seen[key]; taken && other != row {
				t.Fatalf("under %s, %s and %s are both %q", text, row, other, key)
			} else if strings.HasPrefix(key, "gapless:") || !matches(key) {
				t.Fatalf("under %s, %s is %q, which is reserved or would not be swept", text, row, key)
			}
			seen[key] = row
		}
		if matches("gapless:fresh:x") {
			t.Errorf("a sweep under %s takes the sinks' own keys", text)
		}
	}
}

func TestNoValueAddsATokenOrAWildcard(t *testing.T) {
	names, random := bind(t, "e.{table}.{key}.{z}", shop, NATSSubject), rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		subject := nameOf(t, names, randomChange(random))
		if tokens := strings.FieldsFunc(subject, func(r rune) bool { return r == '.' }); len(tokens) != 4 || strings.Count(subject, ".") != 3 || strings.ContainsAny(subject, "*> \n") {
			t.Fatalf("the subject is %q", subject)
		}
	}
}

func TestOverlap(t *testing.T) {
	schema := Schema{Tracked: true, Tables: []Table{{Name: "acct", Key: []string{"id"}, Columns: []Column{{"id", Integer}, {"email", Text}}}}}
	for other, want := range map[string]bool{
		"acct:{key}": true, "acct:{email}": true, "{email}:{id}": true, "acct:7": true, "acct:1{id}": true,
		"acct:email:{email}": false, "acct:{id}:cart": false, "acct:x{email}": false, "{email}": false, "acc:{id}": false,
	} {
		ours, theirs := bind(t, "{table}:{key}", schema, RedisKey), bind(t, other, schema, RedisKey)
		_, _, found := ours.Overlap(theirs)
		if _, _, reversed := theirs.Overlap(ours); found != want || reversed != want {
			t.Errorf("%s: got %t and %t, want %t", other, found, reversed, want)
		}
	}
}

func TestPlaceholders(t *testing.T) {
	tracked := Schema{Tracked: true, Tables: []Table{{Name: "users", Key: []string{"id"}, Scope: "Tenant", Columns: []Column{{"id", Integer}, {"Tenant", Integer}, {"key", Text}}}}}
	plain := Schema{Tables: []Table{{Name: "events", Key: []string{"id"}, Columns: []Column{{"id", Integer}, {"op", Text}}}}}
	const deleted = `{"op": "delete", "key": [9007199254740993], "data": null, "scope": "42", "table": "users"}`
	for _, c := range []struct {
		schema              Schema
		template, row, want string
	}{
		{tracked, `e.{ID}.{Tenant}.{scope}.{"key"}.{op}`, deleted, "e.9007199254740993.42.42.%null.delete"},
		{tracked, `e.{table}.{key}.{op}`, `{"op": "truncate", "key": null, "data": null, "scope": null, "table": "users"}`, "e.users.%null.truncate"},
		{tracked, `e.{table}.{op}`, "null", "e.%null.%null"},
		{plain, `e.{table}.{key}.{op}`, `{"id": 7, "op": "sold"}`, "e.events.7.sold"},
		{plain, `e.{table}.{key}`, "null", "e.events.%null"},
	} {
		if got := nameOf(t, bind(t, c.template, c.schema, NATSSubject), c.row); got != c.want {
			t.Errorf("%s of %s is %s, want %s", c.template, c.row, got, c.want)
		}
	}
	if got := fmt.Sprint(bind(t, "{scope}:{id}", tracked, RedisKey).Moves(), bind(t, `{"key"}`, tracked, RedisKey).Moves()); got != "false true" {
		t.Errorf("whether a key by the scope and one by another column move: %s", got)
	}
}
