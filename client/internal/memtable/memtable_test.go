package memtable

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// Versions are made from any earlier one, and all of them are read after each commit.
func TestEveryVersionAgreesWithItsMap(t *testing.T) {
	const keys = 40
	rapid.Check(t, func(t *rapid.T) {
		tables, models := []*Table[int]{Empty[int](nil)}, []map[int]int{{}}
		for value := range 15 {
			base := len(tables) - 1
			if rapid.IntRange(0, 3).Draw(t, "branches") == 0 {
				base = rapid.IntRange(0, base).Draw(t, "base")
			}
			tx, model := tables[base].Begin(), maps.Clone(models[base])
			for _, key := range rapid.SliceOfN(rapid.IntRange(-keys, keys), 0, 12).Draw(t, "writes") {
				if key < 0 {
					tx.Delete(Encode(-key))
					delete(model, -key)
				} else {
					tx.Put(Encode(key), value)
					model[key] = value
				}
			}
			tables, models = append(tables, tx.Commit()), append(models, model)
			for i, table := range tables {
				if table.Len() != len(models[i]) || len(slices.Collect(table.All())) != len(models[i]) {
					t.Fatalf("version %d has %d rows, want %d", i, table.Len(), len(models[i]))
				}
				for key := range keys + 1 {
					want, there := models[i][key]
					if got, ok := table.Get(Encode(key)); got != want || ok != there {
						t.Fatalf("version %d has %d, %t at %d; want %d, %t", i, got, ok, key, want, there)
					}
				}
			}
		}
	})
}
