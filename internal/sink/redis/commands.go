package redis

import (
	"github.com/gapless-feed/gapless/internal/sink/naming"
)

// command is one that write.lua runs.
type command string

const (
	set    command = "MSET"
	remove command = "DEL"
	unlink command = "UNLINK"
	place  command = "PLACE"
)

const (
	// fixedArguments come before the commands.
	fixedArguments = 5
	// maxArguments is well within what Lua can unpack.
	maxArguments = 2_000
)

// commands are the arguments of write.lua. Commands of one kind in a row become one.
type commands struct {
	// arguments is of the library's type.
	arguments []any
	// last is the latest command, whose count is at countAt.
	last    command
	countAt int
	// keys is the memory of the keys among the arguments.
	keys []byte
}

func newCommands(events int) *commands {
	return &commands{arguments: make([]any, fixedArguments, fixedArguments+2*events+2)}
}

func (c *commands) name(names *naming.Names, change *naming.Change) (key []byte, err error) {
	start := len(c.keys)
	c.keys, err = names.Append(c.keys, change)
	return c.keys[start:], err
}

func (c *commands) add(kind command, arguments ...any) {
	if kind != c.last || len(c.arguments)-c.countAt > maxArguments {
		c.endCommand()
		c.arguments = append(c.arguments, string(kind), nil)
		c.last, c.countAt = kind, len(c.arguments)-1
	}
	c.arguments = append(c.arguments, arguments...)
}

func (c *commands) endCommand() {
	if c.last != "" {
		c.arguments[c.countAt] = len(c.arguments) - c.countAt - 1
	}
}

// take returns all the arguments, and leaves no commands.
func (c *commands) take(stamp, nextStamp string, state []byte, freshUntil int64) []any {
	c.endCommand()
	all := c.arguments
	copy(all, []any{stamp, nextStamp, state, freshUntil, fillPrefix})
	*c = *newCommands(0)
	return all
}
