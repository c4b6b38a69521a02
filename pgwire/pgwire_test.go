package pgwire

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
)

func packet(parameters ...string) Startup {
	s := Startup("\x00\x00\x00\x00\x00\x03\x00\x00user\x00app\x00\x00")
	for i := 0; i < len(parameters); i += 2 {
		s = s.With(parameters[i], parameters[i+1])
	}
	return s
}

func TestStartupSetting(t *testing.T) {
	for want, s := range map[string]Startup{
		"a":   packet("options", "-c work_mem=1MB  -c\tgapless.wait=a"),
		"b":   packet("options", "-cgapless.wait=x --Gapless.Wait=b"),
		"c d": packet("options", `-c gapless.wait=c\ d`),
		"e":   packet("gapless.wait", "e", "options", "-c gapless.wait=x"),
		"":    packet("options", `-c application_name=-c\ gapless.wait=x`),
	} {
		if got, found := s.Setting("gapless.wait"); got != want || found != (want != "") {
			t.Errorf("%q: got %q, %v; want %q", s, got, found, want)
		}
	}
}

func TestStartupParameters(t *testing.T) {
	read, err := ReadStartup(bytes.NewReader(packet("replication", "database")))
	if err != nil || read.Database() != "app" || !read.Replication() || packet("replication", "Off").Replication() || packet().Replication() {
		t.Errorf("read %q, %v", read, err)
	}
	full := packet("padding", strings.Repeat("x", maxStartupSize-30))
	if len(full) < maxStartupSize-10 || !bytes.Equal(full.With("gapless.notices", "on"), full) {
		t.Errorf("a packet of %d bytes grew past what the server takes", len(full))
	}
	if _, err := ReadStartup(strings.NewReader("GET / HTTP/1.1")); !errors.Is(err, ErrStartupSize) {
		t.Errorf("HTTP gave %v", err)
	}
}

func TestFramerKeepsOnlyTheStartOfABigMessage(t *testing.T) {
	stream := appendMessage(nil, &pgproto3.CopyData{Data: make([]byte, 3*maxKept)})
	for keep, want := range map[bool]int{true: maxKept, false: HeaderSize} {
		var f Framer
		msg, n, done := f.Next(slices.Concat(stream, stream), keep)
		if len(msg) != want || n != len(stream) || !done || !f.AtBoundary() {
			t.Errorf("keep %v: kept %d of %d bytes; done: %v", keep, len(msg), n, done)
		}
	}
}

// A script is requests (>) and replies (<) by type, with s for Statement. Each
// reply is paired with a request, by its number, or with none (-).
func TestPipeline(t *testing.T) {
	for _, c := range []struct{ name, script, want string }{
		{"extended", ">PBDES <1t2TDCZ", "0-1233-"},
		{"simple", ">ssQ <TDCNCCZ", "000-12-"},
		{"an error skips to Sync", ">PBEsQSPS <1EZ1Z", "01-6-"},
		{"an error before Sync is sent", ">P <E >BESPS <Z1Z", "0-4-"},
		{"an error in a simple query", ">sssQPS <CEZ1Z", "01-4-"},
		{"an error at Sync", ">ESPS <CEZ1Z", "01-2-"},
		{"Sync inside COPY", ">ESScSPS <GCZ1Z", "00-5-"},
		{"two COPYs in a query", ">ssQScScPS <GCGCZ1Z", "0011-7-"},
		{"a failed COPY had read the Sync", ">ES <GE >cSsQ <ZCZ", "00-4-"},
		{"a failed COPY had not", ">ES <GE >cSsQ <ZZCZ", "00--4-"},
		{"a stray CopyDone", ">cPcS <1Z", "1-"},
		{"a function call", ">FP <VZ1", "0-1"},
	} {
		if got, p := runScript(c.script); got != c.want || !p.Empty() {
			t.Errorf("%s: got %s, want %s; empty: %v", c.name, got, c.want, p.Empty())
		}
	}
}

func TestPipelineAdmitsDoubt(t *testing.T) {
	for _, script := range []string{">ES <GE >cPS <Z1", ">ES >cPS <GEZ1", ">PS <2Z >PS <1Z"} {
		if _, p := runScript(script); !p.Lost() {
			t.Errorf("%s: still pairing", script)
		}
	}
}

func runScript(script string) (string, *Pipeline[byte]) {
	var (
		p      Pipeline[byte]
		paired []byte
		number byte = '0'
	)
	for part := range strings.FieldsSeq(script) {
		for _, typ := range []byte(part[1:]) {
			if part[0] == '<' {
				paired = append(paired, '-')
				if r := p.Reply(typ); r != nil {
					paired[len(paired)-1] = r.Data
				}
				continue
			}
			if typ == 's' {
				typ = Statement
			}
			if data := p.Send(typ); data != nil {
				*data = number
			}
			number++
		}
	}
	return string(paired), &p
}
