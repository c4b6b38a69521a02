package integration

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// tailed is a feed for the commands tail and wait to be run against.
type tailed struct {
	*testing.T
	db      *pgtest.DB
	sidecar *rig.Sidecar
	file    string
}

func newTailed(t *testing.T, args ...string) tailed {
	t.Helper()
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, "CREATE TABLE events (id bigserial PRIMARY KEY, note text DEFAULT E'two\\nlines {\"é', big numeric DEFAULT 12345678901234567890.5)")
	return tailed{t, db, rig.Serve(t, append(args, "--upstream", db.DSN(), "--feed", "events")...), filepath.Join(t.TempDir(), "cursor")}
}

func (f tailed) add(rows int) {
	f.db.Exec(f, "INSERT INTO events SELECT FROM generate_series(1, $1)", rows)
}

func (f tailed) command(name string, args ...string) rig.Command {
	return rig.Command{Args: append([]string{name, "events"}, args...), Env: []string{"GAPLESS_URL=" + f.sidecar.URL()}}
}

// ids reads the whole lines of tail's output.
func (f tailed) ids(output string) (ids []int64) {
	for line := range strings.Lines(output[:strings.LastIndex(output, "\n")+1]) {
		var event client.Event
		pgtest.Must(f, json.Unmarshal([]byte(line), &event))
		ids = append(ids, event.ID)
	}
	return ids
}

func (f tailed) awaitID(tail *rig.Process, id int64) []int64 {
	f.Helper()
	rig.Eventually(f, "tail prints the event", func() bool { return slices.Contains(f.ids(tail.Stdout()), id) })
	return f.ids(tail.Stdout())
}

// piped starts tail with its output on a pipe, which holds it up when unread.
func (f tailed) piped(args ...string) (*exec.Cmd, io.ReadCloser) {
	binary, err := rig.Gapless()
	pgtest.Must(f, err)
	cmd := exec.CommandContext(f.Context(), binary, append([]string{"tail", "events", "--url", f.sidecar.URL()}, args...)...)
	output, err := cmd.StdoutPipe()
	pgtest.Must(f, err)
	pgtest.Must(f, cmd.Start())
	return cmd, output
}

func TestTailRidesOutARestartAndResumesFromItsFile(t *testing.T) {
	f := newTailed(t)
	f.add(2)
	command := f.command("tail", "--from", "now", "--cursor-file", f.file)
	tail := rig.Spawn(t, command)
	rig.Eventually(t, "the cursor is saved", func() bool { _, err := os.Stat(f.file); return err == nil })
	f.sidecar.Kill()
	f.add(1)
	pgtest.Must(t, f.sidecar.Restart())
	f.awaitID(tail, 3)
	pgtest.Must(t, tail.Stop())
	if want := `{"id":3,"row":` + pgtest.Value[string](t, f.db.Connect(t), "SELECT to_jsonb(e)::text FROM events e WHERE id = 3") + "}\n"; tail.Stdout() != want {
		t.Errorf("printed %q, want %q", tail.Stdout(), want)
	}

	f.add(2)
	if got := f.awaitID(rig.Spawn(t, command), 5); !slices.Equal(got, []int64{4, 5}) {
		t.Errorf("resumed with %v", got)
	}
}

func TestTailKilledInsideABatchSkipsNothing(t *testing.T) {
	f := newTailed(t)
	f.db.Exec(t, "INSERT INTO events (note) SELECT repeat('x', 500) FROM generate_series(1, 3000)")
	cmd, output := f.piped("--cursor-file", f.file)
	lines := bufio.NewScanner(output)
	const read = 1100 // the rest of the second batch does not fit in the pipe
	for range read {
		lines.Scan()
	}
	pgtest.Must(t, cmd.Process.Kill())
	_ = cmd.Wait()

	got := f.awaitID(rig.Spawn(t, f.command("tail", "--cursor-file", f.file)), 3000)
	if got[0] > read+1 || got[0] <= read-1000 || int64(len(got)) != 3001-got[0] {
		t.Errorf("after %d events, it resumed at %d and printed %d", read, got[0], len(got))
	}
}

func TestTailSaysWhatToDoAfterPruning(t *testing.T) {
	f := newTailed(t)
	f.add(1)
	command := f.command("tail", "--cursor-file", f.file)
	tail := rig.Spawn(t, command)
	f.awaitID(tail, 1)
	pgtest.Must(t, tail.Stop())
	before, _ := os.ReadFile(f.file)
	f.add(3)
	f.db.Exec(t, "DELETE FROM events WHERE id < 4")
	pgtest.Must(t, f.sidecar.Restart())

	got := rig.RunCommand(t, command)
	after, _ := os.ReadFile(f.file)
	if got.Status != 1 || got.Stdout != "" || !strings.Contains(got.Stderr, "delete "+f.file) || !slices.Equal(before, after) {
		t.Errorf("got %+v; the file went from %s to %s", got, before, after)
	}
}

func TestTailConfirmsWaitsAndLeavesWhenItsReaderDoes(t *testing.T) {
	f := newTailed(t, "--lease", "5m")
	wait := func(args ...string) rig.Result { return rig.RunCommand(t, f.command("wait", args...)) }
	tail := rig.Spawn(t, f.command("tail", "--subscriber", "../a b"))
	head, output := f.piped("--subscriber", "head")
	rig.Eventually(t, "both have joined", func() bool { return wait().Stdout == "../a b\nhead\n" })

	pgtest.Must(t, output.Close())
	f.add(1)
	pgtest.Must(t, head.Wait())
	if got := wait("--timeout", "30s"); got.Status != 0 || got.Stdout != "../a b\n" {
		t.Errorf("got %+v", got)
	}
	f.awaitID(tail, 1)

	tail.Signal(syscall.SIGSTOP)
	f.add(1)
	if got := wait("--for", "../a b", "--timeout", "200ms"); got.Status != 1 || !strings.Contains(got.Stderr, "../a b") || !strings.Contains(got.Stderr, "wait_timeout") {
		t.Errorf("got %+v", got)
	}
	tail.Signal(syscall.SIGCONT)
	pgtest.Must(t, tail.Stop())
	if got := wait(); got != (rig.Result{}) {
		t.Errorf("after both left: %+v", got)
	}
}

func TestTailAndWaitRefuseBadInput(t *testing.T) {
	f := newTailed(t, "--token", "sesame")
	f.add(1)
	for _, test := range []struct {
		args   string
		status int
		want   string
	}{
		{"tail events", 1, "unauthorized"},
		{"tail evnets --token sesame", 1, "unknown_feed"},
		{"tail events --from yesterday", 2, "oldest, now"},
		{"tail events --subscriber all", 2, "another name"},
		{"tail events --url localhost:8432", 2, "like http://"},
		{"tail events --token sesame --cursor-file " + f.file + "/no/folder", 1, "folder must exist"},
		{"tail events --token sesame --cursor-file " + t.TempDir(), 1, "some other file"},
		{"wait events --timeout 5", 2, "unit"},
		{"wait events --for off", 2, "nobody"},
		{"wait events --token sesame --for ghost", 1, "ghost"},
	} {
		got := rig.RunCommand(t, rig.Command{Args: strings.Fields(test.args), Env: []string{"GAPLESS_URL=" + f.sidecar.URL()}})
		if got.Status != test.status || got.Stdout != "" || !strings.Contains(got.Stderr, test.want) {
			t.Errorf("%s: got %+v, want %d and %q", test.args, got, test.status, test.want)
		}
	}
}
