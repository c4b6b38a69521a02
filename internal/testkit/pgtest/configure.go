package pgtest

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

func (s *Server) initdb() error {
	args := []string{"--pgdata", s.dataDir(), "--username", Superuser, "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"}
	if s.opts.Password != "" {
		if err := s.writeFile(s.dir.Path("password"), s.opts.Password); err != nil {
			return err
		}
		args = append(args, "--pwfile", s.dir.Path("password"))
	}
	return s.run(s.Program("initdb"), args...)
}

func (s *Server) configure() error {
	settings := map[string]string{
		"listen_addresses":          host,
		"unix_socket_directories":   s.SocketDir(),
		"max_connections":           "300",
		"max_prepared_transactions": "100",
		"shared_buffers":            "64MB",
		"wal_level":                 "logical",
		"wal_keep_size":             "256MB",
		"timezone":                  "UTC",
	}
	if !s.opts.Fsync {
		settings["fsync"], settings["full_page_writes"], settings["wal_init_zero"] = "off", "off", "off"
	}
	files := map[string]string{"pg_hba.conf": s.hba()}
	if cert := s.opts.TLS; cert != nil {
		settings["ssl"], settings["ssl_ca_file"] = "on", "root.crt"
		files["server.crt"], files["server.key"], files["root.crt"] = string(cert.CertPEM), string(cert.KeyPEM), string(cert.CAPEM)
	}
	maps.Copy(settings, s.opts.Settings)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		files["postgresql.conf"] += fmt.Sprintf("%s = '%s'\n", name, strings.ReplaceAll(settings[name], "'", "''"))
	}
	var err error
	for name, text := range files {
		err = errors.Join(err, s.writeFile(filepath.Join(s.dataDir(), name), text))
	}
	return err
}

func (s *Server) hba() string {
	method := "trust"
	if s.opts.Password != "" {
		method = "scram-sha-256"
	}
	return strings.Join(slices.Concat(
		[]string{"local all " + Superuser + " trust"},
		s.opts.HBA,
		[]string{"local all,replication all trust", "host all,replication all 127.0.0.0/8 " + method, ""},
	), "\n")
}

func (s *Server) writeFile(path, text string) error {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	return s.own(path)
}

func (s *Server) ownDir() error { return s.own(s.dir.Path()) }

func (s *Server) own(path string) error {
	if s.account == nil {
		return nil
	}
	return os.Chown(path, int(s.account.Uid), int(s.account.Gid))
}

// command prepares a program to run under the server's account, deaf to the
// caller's PG* variables.
func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = s.dir.Path()
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.Env = append(cmd.Env, "LC_ALL=C", "HOME="+s.dir.Path())
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.account}
	return cmd
}

func (s *Server) run(program string, args ...string) error {
	var output bytes.Buffer
	cmd := s.command(program, args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	process, err := s.dir.Start(cmd)
	if err == nil {
		err = process.Wait()
	}
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, &output)
	}
	return nil
}
