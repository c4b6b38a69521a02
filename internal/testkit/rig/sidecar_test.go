package rig_test

import (
	"net"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestAStoppedSidecarKeepsItsPorts(t *testing.T) {
	t.Parallel()
	s := rig.Serve(t, "--upstream", "postgres:///nothing?host="+t.TempDir())
	s.Kill()
	for _, addr := range []string{s.ProxyAddr, s.HTTPAddr} {
		if socket, err := net.ListenPacket("udp", addr); err == nil {
			_ = socket.Close()
			t.Errorf("%s is not claimed through pgtest.FreePort, so another test could be given it", addr)
		}
	}
}
