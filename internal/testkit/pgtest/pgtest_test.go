package pgtest_test

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func wantRows(t *testing.T, db *pgtest.DB, want ...int) {
	t.Helper()
	if got := pgtest.Column[int](t, db.Connect(t), "SELECT n FROM t ORDER BY n"); !slices.Equal(got, want) {
		t.Fatalf("rows = %v, want %v", got, want)
	}
}

func TestCrashRestoreAndPromote(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtest.Options{})
	db := server.Database(t)
	db.Exec(t, "CREATE TABLE t (n int); INSERT INTO t VALUES (1)")
	backup, err := server.Backup()
	pgtest.Must(t, err)
	db.Exec(t, "INSERT INTO t VALUES (2)")

	pgtest.Must(t, server.Crash())
	pgtest.Must(t, server.Start())
	wantRows(t, db, 1, 2)

	pgtest.Must(t, server.Restore(backup))
	pgtest.Must(t, server.Restart())
	wantRows(t, db, 1)

	standby := pgtest.NewStandby(t, server)
	db.Exec(t, "INSERT INTO t VALUES (3)")
	pgtest.Must(t, standby.CatchUp(server))
	pgtest.Must(t, server.Crash())
	pgtest.Must(t, standby.Promote())
	db.On(standby).Exec(t, "INSERT INTO t VALUES (4)")
	wantRows(t, db.On(standby), 1, 3, 4)
}

func TestOptions(t *testing.T) {
	t.Parallel()
	cert := pgtest.NewCertificate(t)
	server := pgtest.NewServer(t, pgtest.Options{
		TLS:      cert,
		Password: "secret",
		HBA:      []string{"hostnossl all all 127.0.0.0/8 reject"},
		Settings: map[string]string{"cluster_name": "it's"},
	})
	verified := server.DSNAt(server.Addr(), "postgres")
	verified = verified[:len(verified)-len("disable")] + "verify-full&sslrootcert=" + cert.CAFile
	if got := pgtest.Value[string](t, pgtest.Connect(t, verified), "SHOW cluster_name"); got != "it's" {
		t.Errorf("cluster_name = %q", got)
	}
	for _, dsn := range []string{server.DSN(), "postgres://postgres:wrong@" + server.Addr() + "?sslmode=require"} {
		if _, err := pgx.Connect(t.Context(), dsn); err == nil {
			t.Errorf("%s was let in", dsn)
		}
	}
}

func TestKilledOwnerLeavesNothing(t *testing.T) {
	t.Parallel()
	const ownerEnv = "GAPLESS_TEST_DOOMED"
	if os.Getenv(ownerEnv) != "" {
		server := pgtest.NewServer(t, pgtest.Options{})
		fmt.Println(server.Addr(), server.SocketDir())
		pgtest.Must(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	owner := rig.RunCommand(t, rig.Command{Binary: os.Args[0], Args: []string{"-test.run=" + t.Name()}, Env: []string{ownerEnv + "=1"}})
	addr, dir, found := strings.Cut(strings.TrimSpace(owner.Stdout), " ")
	if !found || owner.Status != -1 {
		t.Fatalf("the owner was not killed: %+v", owner)
	}
	rig.Eventually(t, "the folder to go", func() bool {
		_, err := os.Stat(dir)
		return os.IsNotExist(err)
	})
	if conn, err := net.Dial("tcp", addr); err == nil {
		conn.Close()
		t.Error("the server still listens")
	}
}
