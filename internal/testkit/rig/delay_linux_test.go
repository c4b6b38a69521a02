package rig_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func dialDelayed(t *testing.T, target string, roundTrip time.Duration) *net.TCPConn {
	t.Helper()
	delay, err := rig.OpenDelay(target, roundTrip)
	pgtest.Must(t, err)
	t.Cleanup(delay.Close)
	conn, err := net.Dial("tcp", delay.Addr())
	pgtest.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(rig.Patience))
	return conn.(*net.TCPConn)
}

func TestDelayHoldsBytesForTheRoundTrip(t *testing.T) {
	const roundTrip = 20 * time.Millisecond
	conn := dialDelayed(t, echoServer(t), roundTrip)
	sent := time.Now()
	conn.Write([]byte{1})
	_, err := conn.Read(make([]byte, 1))
	pgtest.Must(t, err)
	if took := time.Since(sent); took < roundTrip {
		t.Errorf("the echo came after %s", took)
	}
}

func TestDelayCarriesMoreThanItsWindowAndThenTheClose(t *testing.T) {
	conn := dialDelayed(t, echoServer(t), 2*time.Millisecond)
	sent := make([]byte, 32<<20)
	rand.Read(sent)
	go func() {
		conn.Write(sent)
		conn.CloseWrite()
	}()
	echoed, err := io.ReadAll(conn)
	pgtest.Must(t, err)
	if !bytes.Equal(echoed, sent) {
		t.Errorf("%d bytes came back for %d, or other ones", len(echoed), len(sent))
	}
}

func TestPaceKeepsItsTimesForALateReceiver(t *testing.T) {
	const interval, count = 500 * time.Microsecond, 20
	times, err := rig.Pace(interval, count)
	pgtest.Must(t, err)
	rig.Eventually(t, "all the times", func() bool { return len(times) == count })
	last := <-times
	for at := range times {
		if at.Sub(last) != interval {
			t.Errorf("a step of %s", at.Sub(last))
		}
		last = at
	}
}
