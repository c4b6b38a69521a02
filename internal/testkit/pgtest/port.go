package pgtest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// claims holds a UDP socket for each port that was handed out. It is a lock that
// other processes see, that leaves the TCP port free, and that ends with this one.
var claims struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreePort returns a loopback port that stays free while its server is down: it is
// below the range that the kernel hands out, and no other caller is given it.
// A stranger there would answer the clients that keep retrying.
func FreePort() (int, error) {
	const lowest, count = 10_100, 21_900 // the Fetch standard blocks 10080
	var err error
	for range 100 {
		port := lowest + rand.IntN(count)
		if err = claim(net.JoinHostPort(host, strconv.Itoa(port))); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}

func claim(addr string) error {
	socket, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return errors.Join(err, socket.Close())
	}
	claims.Lock()
	defer claims.Unlock()
	claims.sockets = append(claims.sockets, socket)
	return listener.Close()
}
