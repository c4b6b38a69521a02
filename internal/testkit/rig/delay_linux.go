package rig

import (
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Delay is a TCP relay on loopback that holds every byte back for a fixed time, as distance does.
// It has a thread of its own and waits in the kernel, because Go's timers can be a millisecond late.
type Delay struct {
	listener int
	addr     netip.AddrPort
	target   unix.SockaddrInet4
	oneWay   time.Duration
	done     chan struct{}
	// lanes holds each connection's two directions. Only the relay's thread uses it.
	lanes [][2]*lane
}

// OpenDelay listens on a free port and relays to target, an IPv4 address, half of roundTrip late each way.
func OpenDelay(target string, roundTrip time.Duration) (*Delay, error) {
	to, err := netip.ParseAddrPort(target)
	if err != nil || !to.Addr().Is4() {
		return nil, errors.New("a delay's target must be an IPv4 address and a port, not " + target)
	}
	d := &Delay{target: unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}, oneWay: roundTrip / 2, done: make(chan struct{})}
	if d.listener, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
		return nil, err
	}
	loopback := [4]byte{127, 0, 0, 1}
	err = errors.Join(unix.Bind(d.listener, &unix.SockaddrInet4{Addr: loopback}), unix.Listen(d.listener, unix.SOMAXCONN))
	bound, nameErr := unix.Getsockname(d.listener)
	if err = errors.Join(err, nameErr); err != nil {
		return nil, errors.Join(err, unix.Close(d.listener))
	}
	d.addr = netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(bound.(*unix.SockaddrInet4).Port))
	go d.run()
	return d, nil
}

// Addr returns the host:port to connect to.
func (d *Delay) Addr() string { return d.addr.String() }

// Close ends the relay and its connections.
func (d *Delay) Close() {
	_ = unix.Shutdown(d.listener, unix.SHUT_RDWR) // wakes the thread
	<-d.done
	_ = unix.Close(d.listener)
}

func (d *Delay) run() {
	defer close(d.done)
	claimPunctualThread()
	var polled []unix.PollFd
	scratch := make([]byte, 256<<10)
	for {
		polled = d.wait(polled[:0])
		if polled[0].Revents&unix.POLLHUP != 0 {
			break
		}
		now := time.Now()
		for i, pair := range d.lanes {
			for side, l := range pair {
				if polled[1+2*i+side].Revents&^unix.POLLOUT != 0 {
					l.receive(scratch, now.Add(d.oneWay))
				}
				l.deliver(now)
			}
		}
		d.lanes = slices.DeleteFunc(d.lanes, closeIfEnded)
		if polled[0].Revents != 0 {
			d.accept()
		}
	}
	for _, pair := range d.lanes {
		closeBoth(pair[0].from, pair[1].from)
	}
}

// wait returns once a socket is ready or bytes are due. It lists the listener, and then each lane's source.
func (d *Delay) wait(polled []unix.PollFd) []unix.PollFd {
	polled = append(polled, unix.PollFd{Fd: int32(d.listener), Events: unix.POLLIN})
	soonest := time.Hour
	for _, pair := range d.lanes {
		for side, l := range pair {
			entry := unix.PollFd{Fd: int32(l.from)}
			if l.hasRoom() {
				entry.Events |= unix.POLLIN
			}
			if pair[1-side].blocked {
				entry.Events |= unix.POLLOUT
			}
			if entry.Events == 0 {
				entry.Fd = -1 // a hang-up would be reported over and over
			}
			polled = append(polled, entry)
			if len(l.packets) > 0 && !l.blocked {
				soonest = min(soonest, time.Until(l.packets[0].due))
			}
		}
	}
	timeout := unix.NsecToTimespec(max(0, soonest.Nanoseconds()))
	_, _ = unix.Ppoll(polled, &timeout, nil) // after a signal, nothing is ready
	return polled
}

func (d *Delay) accept() {
	client, _, err := unix.Accept4(d.listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
	if err != nil {
		return
	}
	server, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		_ = unix.Close(client)
		return
	}
	// A refusal shows in the first read.
	_ = unix.Connect(server, &d.target)
	for _, socket := range []int{client, server} {
		_ = unix.SetsockoptInt(socket, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	}
	d.lanes = append(d.lanes, [2]*lane{{from: client, to: server}, {from: server, to: client}})
}

func closeIfEnded(pair [2]*lane) bool {
	ended := pair[0].ended() && pair[1].ended()
	if ended {
		closeBoth(pair[0].from, pair[1].from)
	}
	return ended
}

func closeBoth(a, b int) { _, _ = unix.Close(a), unix.Close(b) }

// claimPunctualThread gives the goroutine, for life, a thread whose timers the kernel does not round up by its usual 50 µs.
func claimPunctualThread() {
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
}
