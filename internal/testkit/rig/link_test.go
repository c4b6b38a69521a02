package rig_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func echoServer(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				io.Copy(conn, conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func TestLink(t *testing.T) {
	t.Parallel()
	link := rig.NewLink(t, echoServer(t))
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", link.Addr())
		pgtest.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	expect := func(conn net.Conn, send string, want error) {
		t.Helper()
		conn.Write([]byte(send))
		wait := rig.Patience
		if errors.Is(want, os.ErrDeadlineExceeded) {
			wait = 50 * time.Millisecond
		}
		conn.SetReadDeadline(time.Now().Add(wait))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Fatalf("read: %v, want %v", err, want)
		}
	}

	first := dial()
	expect(first, "a", nil)
	link.Stall()
	expect(first, "b", os.ErrDeadlineExceeded)
	link.Heal()
	expect(first, "", nil)

	link.Silence()
	link.Heal()
	expect(first, "c", os.ErrDeadlineExceeded)
	second := dial()
	expect(second, "d", nil)
	link.DropSilent()
	expect(first, "", io.EOF)
	expect(second, "e", nil)

	link.Cut()
	expect(second, "", io.EOF)
	expect(dial(), "", io.EOF)
}
