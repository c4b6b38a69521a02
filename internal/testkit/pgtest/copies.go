package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
)

// Backup is a copy of a data directory. It lasts as long as the server it came from.
type Backup struct{ dir string }

// Backup copies the running server's data directory with pg_basebackup. No
// session is disturbed.
func (s *Server) Backup() (Backup, error) {
	backup := Backup{dir: s.dir.Path("backup-" + rand.Text())}
	return backup, s.baseBackup(backup.dir)
}

// Remove deletes the copy early.
func (b Backup) Remove() error { return os.RemoveAll(b.dir) }

// Restore crashes the server if it runs, and starts it on the same port from a
// copy of backup. The timeline stays the backup's.
func (s *Server) Restore(backup Backup) error {
	if err := errors.Join(s.Crash(), os.RemoveAll(s.dataDir())); err != nil {
		return err
	}
	if err := s.run("cp", "-Rp", backup.dir, s.dataDir()); err != nil {
		return err
	}
	if err := s.configure(); err != nil {
		return err
	}
	return s.Start()
}

// Standby starts a streaming, asynchronous hot standby on a port of its own. The
// caller closes it.
func (s *Server) Standby() (*Server, error) {
	return create(s.opts, func(standby *Server) error {
		return s.baseBackup(standby.dataDir(), "--write-recovery-conf")
	})
}

func (s *Server) baseBackup(dir string, more ...string) error {
	args := []string{"--dbname", s.socketDSN(), "--pgdata", dir, "--checkpoint=fast", "--no-sync", "--no-manifest"}
	return s.run(s.Program("pg_basebackup"), append(args, more...)...)
}

// CatchUp waits until this standby has replayed all that primary has flushed.
func (s *Server) CatchUp(primary *Server) error {
	var lsn string
	if err := primary.admin(context.Background(), "SELECT pg_current_wal_flush_lsn()::text", &lsn); err != nil {
		return err
	}
	// A flush can stop inside a record, which cannot be replayed until it is whole.
	if err := primary.admin(context.Background(), "SELECT pg_current_xact_id(), pg_logical_emit_message(true, 'pgtest', '')"); err != nil {
		return err
	}
	return s.awaitTrue("the standby to catch up", fmt.Sprintf("SELECT pg_last_wal_replay_lsn() >= '%s'", lsn))
}

// Promote makes this standby a primary, on a new timeline.
func (s *Server) Promote() error {
	if err := s.admin(context.Background(), "SELECT pg_promote(wait => false)"); err != nil {
		return err
	}
	return s.awaitTrue("the promotion", "SELECT NOT pg_is_in_recovery()")
}

func (s *Server) awaitTrue(what, query string) error {
	return await(what, func() (done bool, err error) {
		err = s.admin(context.Background(), query, &done)
		return done, err
	})
}
