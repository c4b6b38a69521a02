package sdks

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/internal/testkit/scratch"
	"github.com/gapless-feed/gapless/sdk/conformance"
)

// Client is one implementation of the protocol.
type Client struct {
	Name string
	// Command builds what it needs, and returns the command line of its driver.
	Command func() ([]string, error)
}

// Clients are those of this checkout. The first is Go's.
var Clients = []Client{
	{"go", func() ([]string, error) {
		binary, err := rig.Build("./sdk/conformance/drivers/go")
		return []string{binary}, err
	}},
	{"python", func() ([]string, error) { return pythonDriver() }},
	{"asyncio", func() ([]string, error) { return pythonDriver("--asyncio") }},
	{"typescript", typeScriptDriver},
}

func driverFile(name string) (string, error) {
	root, err := rig.ModuleRoot()
	return filepath.Join(root, "sdk", "conformance", "drivers", name), err
}

func pythonDriver(args ...string) ([]string, error) {
	python, err := Python()
	if err != nil {
		return nil, err
	}
	script, err := driverFile("driver.py")
	return append([]string{python, script}, args...), err
}

// Node finds a package from where the script is, so the driver goes beside the installed one.
var typeScriptDriver = sync.OnceValues(func() ([]string, error) {
	home, err := TypeScript()
	if err != nil {
		return nil, err
	}
	script, err := driverFile("driver.mjs")
	if err == nil {
		_, err = run(home, "cp", script, ".")
	}
	return []string{"node", filepath.Join(home, "driver.mjs")}, err
})

// Driver is a running driver. Use it from one goroutine at a time.
type Driver struct {
	*scratch.Process

	requests io.WriteCloser
	answers  *os.File
	decoder  *json.Decoder
	logFile  string
}

// StartDriver runs a driver's command line.
func StartDriver(command []string) (*Driver, error) {
	dir, err := workspace()
	if err != nil {
		return nil, err
	}
	log, err := os.CreateTemp(dir.Path(), "stderr")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	answers, stdout, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	d := &Driver{answers: answers, decoder: json.NewDecoder(answers), logFile: log.Name()}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = stdout, log
	if d.requests, err = cmd.StdinPipe(); err == nil {
		d.Process, err = dir.Start(cmd)
	}
	if err != nil {
		return nil, errors.Join(err, answers.Close())
	}
	return d, nil
}

// Send writes a request, and does not wait for its answer.
func (d *Driver) Send(request conformance.Request) error {
	return json.NewEncoder(d.requests).Encode(request)
}

// Receive reads the next answer. An answer that reports a failure is no error.
func (d *Driver) Receive() (answer conformance.Answer, err error) {
	if err = d.answers.SetReadDeadline(time.Now().Add(rig.Patience)); err == nil {
		err = d.decoder.Decode(&answer)
	}
	if err != nil {
		return answer, fmt.Errorf("the driver gave no answer: %w", err)
	}
	return answer, nil
}

// Ask sends a request and receives its answer.
func (d *Driver) Ask(request conformance.Request) (conformance.Answer, error) {
	if err := d.Send(request); err != nil {
		return conformance.Answer{}, err
	}
	return d.Receive()
}

// Do is Ask, but an answer that reports a failure is an error too.
func (d *Driver) Do(request conformance.Request) (conformance.Answer, error) {
	answer, err := d.Ask(request)
	if err == nil && answer.Error != "" {
		err = fmt.Errorf("%s failed as %q: %s", request.Do, answer.Error, answer.Message)
	}
	return answer, err
}

// Log returns what the driver has written to its standard error.
func (d *Driver) Log() string {
	text, _ := os.ReadFile(d.logFile)
	return string(text)
}

// Kill is kill -9. It returns once the process has ended.
func (d *Driver) Kill() {
	d.Signal(syscall.SIGKILL)
	<-d.Done()
	_ = d.answers.Close()
}
