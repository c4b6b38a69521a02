package mirror

import "fmt"

// RowError says that a row does not fit its table's Go types. It shows the row's key, and no other value.
//
// Start returns it. If such a row comes later, reads fail with it, and the mirror
// keeps trying to reload: a copy that lacked the row would be wrong.
type RowError struct {
	Table string
	// Key is the primary key's values as a JSON array, such as [5].
	Key string
	// Field is the Go field; empty if no one field is the cause.
	Field   string
	Problem string
}

func (e *RowError) Error() string {
	if e.Field == "" {
		return fmt.Sprintf("table %s, key %.200s: %s", e.Table, e.Key, e.Problem)
	}
	return fmt.Sprintf("table %s, key %.200s, field %s: %s", e.Table, e.Key, e.Field, e.Problem)
}
