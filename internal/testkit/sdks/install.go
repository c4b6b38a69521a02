// Package sdks builds the Python and TypeScript packages with no network, installs them
// outside the checkout, and runs the drivers of the conformance suite. It is not a supported API.
package sdks

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/internal/testkit/scratch"
)

// ErrMissing says that this machine lacks something that a build needs.
var ErrMissing = errors.New("a build tool")

// workspace is removed by its janitor when this process ends.
var workspace = sync.OnceValues(func() (*scratch.Dir, error) { return scratch.New("gapless-sdks-") })

// Python returns the interpreter of a virtual environment that has the package's wheel installed.
var Python = sync.OnceValues(func() (string, error) {
	if _, err := run("", rig.SystemPython, "-c", "import build, httpx, setuptools, venv, wheel, pip"); err != nil {
		return "", fmt.Errorf("%w (python3-build, python3-httpx, python3-pip, python3-setuptools or python3-wheel)", ErrMissing)
	}
	source, home, err := copyOut("python")
	if err != nil {
		return "", err
	}
	wheel, err := pack(source, "dist/*.whl", rig.SystemPython, "-m", "build", "--no-isolation")
	if err != nil {
		return "", err
	}
	python := filepath.Join(home, "bin", "python")
	if _, err = run(home, rig.SystemPython, "-m", "venv", "--system-site-packages", "--without-pip", "."); err == nil {
		_, err = run(home, python, "-m", "pip", "install", "--no-index", "--disable-pip-version-check", wheel)
	}
	return python, errors.Join(err, os.RemoveAll(source))
})

// TypeScript returns a folder whose node_modules has the package's tarball installed.
var TypeScript = sync.OnceValues(func() (string, error) {
	for _, program := range []string{"node", "npm", "tsc"} {
		if _, err := rig.Find(program); err != nil {
			return "", fmt.Errorf("%w (%s)", ErrMissing, program)
		}
	}
	source, home, err := copyOut("typescript")
	if err != nil {
		return "", err
	}
	tarball, err := pack(source, "*.tgz", "npm", "pack", "--offline")
	if err != nil {
		return "", err
	}
	if err = os.WriteFile(filepath.Join(home, "package.json"), []byte(`{"private": true, "type": "module"}`), 0o644); err == nil {
		_, err = run(home, "npm", "install", "--offline", "--no-audit", "--no-fund", tarball)
	}
	return home, errors.Join(err, os.RemoveAll(source))
})

// Require returns what get returns. For lack of a tool it calls [rig.Missing].
func Require[T any](tb testing.TB, get func() (T, error)) T {
	tb.Helper()
	value, err := get()
	if errors.Is(err, ErrMissing) {
		rig.Missing(tb, err.Error())
	} else if err != nil {
		tb.Fatal(err)
	}
	return value
}

// copyOut copies a package's source out of the checkout, and makes an empty folder to install it in.
func copyOut(language string) (source, home string, err error) {
	root, err := rig.ModuleRoot()
	if err != nil {
		return "", "", err
	}
	dir, err := workspace()
	if err != nil {
		return "", "", err
	}
	source, home = dir.Path(language+"-source"), dir.Path(language)
	return source, home, errors.Join(os.CopyFS(source, os.DirFS(filepath.Join(root, "sdk", language))), os.Mkdir(home, 0o755))
}

// pack runs a build, and returns the one file that matches pattern after it.
func pack(source, pattern string, command ...string) (string, error) {
	pattern = filepath.Join(source, pattern)
	earlier, _ := filepath.Glob(pattern)
	for _, file := range earlier {
		_ = os.Remove(file) // if it stays, the count below is wrong
	}
	out, err := run(source, command...)
	if err != nil {
		return "", err
	}
	made, _ := filepath.Glob(pattern)
	if len(made) != 1 {
		return "", fmt.Errorf("%q made %q, not one package:\n%s", command, made, out)
	}
	return made[0], nil
}

func run(dir string, command ...string) ([]byte, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "npm_config_update_notifier=false")
	out, err := cmd.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%q: %w\n%s", command, err, out)
	}
	return out, nil
}
