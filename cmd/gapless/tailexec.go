package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/gapless-feed/gapless/client"
)

// A shell exits with these when it cannot start a program.
const statusCannotRun, statusNotFound = 126, 127

// execGrace is how long a command has between SIGTERM and SIGKILL.
const execGrace = time.Second

// errCannotExec is a failure that no retry mends.
var errCannotExec = errors.New("--exec names a program that cannot be run; install it, or make it executable")

// execute runs the command with a batch's events on its standard input, and ends it if ctx does.
func execute(ctx context.Context, command string, batch client.Batch, stdout, stderr io.Writer) error {
	var lines bytes.Buffer
	_ = printEvents(&lines, batch.Events)                     // a buffer takes everything
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command) //nolint:gosec // to run it is what the user asked for
	cmd.Stdin, cmd.Stdout, cmd.Stderr = &lines, stdout, stderr
	cmd.Env = append(os.Environ(), "GAPLESS_EPOCH="+strconv.FormatInt(batch.Epoch, 10))
	// In a group of its own, all that it starts can be ended with it.
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, execGrace
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	err := cmd.Run()
	switch {
	case cmd.ProcessState == nil && ctx.Err() == nil:
		return fmt.Errorf("%w: %w", errCannotExec, err)
	case cmd.ProcessState == nil:
		return err
	case ctx.Err() != nil:
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		return context.Cause(ctx)
	}
	switch cmd.ProcessState.ExitCode() {
	case 0:
		return nil
	case statusCannotRun, statusNotFound:
		return errCannotExec
	}
	return fmt.Errorf("the command failed (%s), and gets the same events again", cmd.ProcessState)
}
