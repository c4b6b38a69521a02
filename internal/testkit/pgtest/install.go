package pgtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
)

// binEnv names the variable that picks an installation: the folder that holds
// initdb and postgres.
const binEnv = "GAPLESS_TEST_PG_BIN"

var packagedBinDirs = []string{
	"/usr/lib/postgresql/*/bin",
	"/usr/pgsql-*/bin",
	"/usr/libexec/postgresql*",
	"/opt/homebrew/opt/postgresql*/bin",
	"/usr/local/opt/postgresql*/bin",
	"/Applications/Postgres.app/Contents/Versions/*/bin",
	"/usr/local/pgsql/bin",
}

var binDir = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv(binEnv); dir != "" {
		if !holdsServer(dir) {
			return "", fmt.Errorf("%s=%s: that folder lacks initdb or postgres", binEnv, dir)
		}
		return filepath.Abs(dir)
	}
	for _, dir := range candidateBinDirs() {
		if holdsServer(dir) {
			return dir, nil
		}
	}
	return download()
})

func candidateBinDirs() []string {
	var dirs []string
	if path, err := exec.LookPath("initdb"); err == nil {
		if path, err = filepath.EvalSymlinks(path); err == nil {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	if out, err := exec.Command("pg_config", "--bindir").Output(); err == nil {
		dirs = append(dirs, strings.TrimSpace(string(out)))
	}
	for _, pattern := range packagedBinDirs {
		found, _ := filepath.Glob(pattern)
		slices.SortFunc(found, func(a, b string) int { return versionIn(b) - versionIn(a) })
		dirs = append(dirs, found...)
	}
	return dirs
}

var digits = regexp.MustCompile(`\d+`)

func versionIn(path string) int {
	major, _ := strconv.Atoi(digits.FindString(path))
	return major
}

func holdsServer(dir string) bool {
	for _, name := range []string{"initdb", "postgres"} {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			return false
		}
	}
	return true
}

// lease keeps the download's cache entry locked for the life of the process.
var lease *embedded.Installation

func download() (string, error) {
	var provider embedded.DownloadProvider
	if os.Geteuid() == 0 {
		// The server's account cannot enter root's own cache.
		provider.CacheDir = "/var/cache/gapless-postgres"
	}
	fmt.Fprintf(os.Stderr, "No PostgreSQL is installed; using a cached download of %s.\n", embedded.V17)
	var err error
	lease, err = provider.Acquire(context.Background(),
		embedded.BinaryRequest{Version: embedded.V17, GOOS: runtime.GOOS, GOARCH: runtime.GOARCH})
	if err != nil {
		return "", fmt.Errorf("PostgreSQL is not installed and the download failed: %w; "+
			"install it, or set %s to the folder that holds initdb", err, binEnv)
	}
	return filepath.Join(lease.Dir, "bin"), nil
}

// account is who runs the server: nil for the caller, unless that is root, which
// PostgreSQL refuses.
var account = sync.OnceValues(func() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	found, err := user.Lookup("postgres")
	if err != nil {
		if found, err = user.Lookup("nobody"); err != nil {
			return nil, fmt.Errorf("PostgreSQL will not run as root, and there is no user postgres or nobody: %w", err)
		}
	}
	uid, _ := strconv.ParseInt(found.Uid, 10, 64)
	gid, _ := strconv.ParseInt(found.Gid, 10, 64)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
})
