package naming

import "strings"

// step is one byte of a key, or with a part, any number of the bytes that its values can have.
type step struct {
	literal byte
	part    *part
}

func (s step) takes(b byte) bool {
	switch {
	case s.part == nil:
		return b == s.literal
	case s.part.column.Kind == Integer:
		return strings.IndexByte("-0123456789", b) >= 0
	}
	return b == '%' || !s.part.escaped[b]
}

func stepsOf(parts []part) (steps []step) {
	for i := range parts {
		for _, b := range []byte(parts[i].before) {
			steps = append(steps, step{literal: b})
		}
		if parts[i].source != fromNowhere {
			steps = append(steps, step{part: &parts[i]})
		}
	}
	return steps
}

// Overlap names a table of each whose rows could have the same key, if there are any.
func (n *Names) Overlap(other *Names) (table, otherTable string, found bool) {
	theirs := make([][]step, len(other.schema.Tables))
	for i, t := range other.schema.Tables {
		theirs[i] = stepsOf(other.byTable[t.Name])
	}
	for _, t := range n.schema.Tables {
		ours := stepsOf(n.byTable[t.Name])
		for i := range theirs {
			if meet(ours, theirs[i], map[[2]int]bool{}) {
				return t.Name, other.schema.Tables[i].Name, true
			}
		}
	}
	return "", "", false
}

// meet reports whether some text takes both lists of steps to their ends. tried has the lengths that did not.
func meet(a, b []step, tried map[[2]int]bool) bool {
	for len(a) > 0 && len(b) > 0 && a[0].part == nil && b[0].part == nil {
		if a[0].literal != b[0].literal {
			return false
		}
		a, b = a[1:], b[1:]
	}
	at := [2]int{len(a), len(b)}
	if ended := len(a)+len(b) == 0; ended || tried[at] {
		return ended
	}
	tried[at] = true
	if len(a) > 0 && a[0].part != nil && (meet(a[1:], b, tried) || len(b) > 0 && b[0].part == nil && a[0].takes(b[0].literal) && meet(a, b[1:], tried)) {
		return true
	}
	return len(b) > 0 && b[0].part != nil && (meet(a, b[1:], tried) || len(a) > 0 && a[0].part == nil && b[0].takes(a[0].literal) && meet(a[1:], b, tried))
}
