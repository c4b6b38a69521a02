package store

// WithKey makes the table stream as a tracked one does.
func (s StateTable) WithKey(quoted ...string) StateTable {
	s.key = quoted
	return s
}
