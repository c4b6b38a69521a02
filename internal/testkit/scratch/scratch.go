// Package scratch gives tests and tools a temporary folder, and child processes,
// that do not outlive them even when they are killed. It is not a supported API.
package scratch

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

// janitorScript waits for the end of its input, which comes however the owner
// ends, and then stops the folder's processes and removes it. SIGQUIT is
// PostgreSQL's immediate shutdown, which also frees its shared memory.
const janitorScript = `
trap '' HUP INT TERM
read -r _
for file in "$1"/.pid-*; do
	[ -e "$file" ] || continue
	pid=${file##*-}
	kill -s QUIT "$pid"
	kill -s CONT "$pid"
	tries=0
	while kill -s 0 "$pid" && [ $((tries += 1)) -le 100 ]; do sleep 0.1; done
	[ "$tries" -le 100 ] || kill -s KILL "$pid"
done
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
`

// Dir is a temporary folder watched by a janitor process.
type Dir struct {
	path   string
	remove func() error
}

// New makes a folder whose name starts with prefix.
func New(prefix string) (*Dir, error) {
	path, err := os.MkdirTemp(root(), prefix)
	if err != nil {
		return nil, err
	}
	janitor := exec.Command("/bin/sh", "-c", janitorScript, "janitor", path)
	janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	var lifeline io.Closer
	if lifeline, err = janitor.StdinPipe(); err == nil {
		err = janitor.Start()
	}
	if err != nil {
		_ = os.Remove(path)
		return nil, fmt.Errorf("start the janitor of %s: %w", path, err)
	}
	return &Dir{path: path, remove: sync.OnceValue(func() error {
		_ = lifeline.Close()
		return janitor.Wait()
	})}, nil
}

// root avoids a temporary folder so deep that the path of a Unix socket in it
// would pass the limit of about 100 bytes.
func root() string {
	const longest = 50
	if dir := os.TempDir(); len(dir) <= longest {
		return dir
	}
	return "/tmp"
}

// Path returns the path of name inside the folder, or with no name the folder's own.
func (d *Dir) Path(name ...string) string {
	return filepath.Join(append([]string{d.path}, name...)...)
}

// Remove stops the processes that still run and deletes the folder.
func (d *Dir) Remove() error { return d.remove() }

// Process is a child that ends no later than its folder.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // set before done is closed
}

// Start runs cmd in a process group of its own, so that Ctrl-C reaches only the
// owner, which can then stop its children in order.
func (d *Dir) Start(cmd *exec.Cmd) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	marker := d.Path(".pid-" + strconv.Itoa(cmd.Process.Pid))
	if err := os.WriteFile(marker, nil, 0o600); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	p := &Process{cmd: cmd, done: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		_ = os.Remove(marker)
		close(p.done)
	}()
	return p, nil
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns, once the process has ended, what exec.Cmd.Wait did.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Ended reports whether the process has ended.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}
