package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
)

// section is a heading of the final report.
type section string

const (
	totals       section = "Totals"
	inserts      section = "Transactions, by how they inserted"
	endings      section = "Transactions, by how they ended"
	faultsMet    section = "Faults"
	reloadsGiven section = "Reloads, by what explains them"
	violations   section = "Violations"
)

// counts is the final report. It is safe for concurrent use.
type counts struct {
	mu       sync.Mutex
	sections map[section]map[string]int
}

func (c *counts) add(s section, name string, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sections == nil {
		c.sections = map[section]map[string]int{}
	}
	if c.sections[s] == nil {
		c.sections[s] = map[string]int{}
	}
	c.sections[s][name] += n
}

func (c *counts) print(out io.Writer) {
	for _, kind := range violationKinds {
		c.add(violations, string(kind), 0)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range []section{inserts, endings, faultsMet, totals, reloadsGiven, violations} {
		fmt.Fprintf(out, "\n%s\n", s)
		for _, name := range slices.Sorted(maps.Keys(c.sections[s])) {
			fmt.Fprintf(out, "  %-44s %10d\n", name, c.sections[s][name])
		}
	}
}
