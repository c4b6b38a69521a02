package observe

import (
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

// Login is how a login went.
type Login struct {
	// Refusal is the code of the server's error; empty if the client is in.
	Refusal pgwire.SQLState
	// Challenged says that the server asked for a password or another proof.
	Challenged bool
	// BoundChannel says that the client tied its proof to the TLS certificate.
	BoundChannel bool
	// PID is the backend's process id, which a pooler makes up.
	PID uint32
	// CancelKey is what a cancel request for this connection quotes.
	CancelKey string
	// Standby says that the client was given Config.OnStandby, and is not in.
	Standby bool
}

type login struct {
	Login
	plaintext bool
	answered  bool
	onStandby []byte
	report    func(Login)
}

func (l *login) fromClient(body []byte) {
	if !l.answered {
		fields := pgwire.Read(body)
		l.answered, l.BoundChannel = true, pgwire.BindsChannel(string(fields.Text()))
	}
}

func (l *login) finish() {
	if report := l.report; report != nil {
		l.report = nil
		report(l.Login)
	}
}

func (o *Observer) loginReply(typ byte, msg pgwire.Message) verdict {
	l, fields := o.login, pgwire.Read(msg.Body())
	switch typ {
	case pgwire.Authentication:
		l.Challenged = l.Challenged || fields.Uint32() != 0
		// libpq refuses an offer of channel binding on a connection without TLS.
		if offer := pgwire.WithoutChannelBinding(msg); l.plaintext && offer != nil {
			return verdict{before: offer, drop: true}
		}
	case pgwire.BackendKeyData:
		l.CancelKey, o.session.PID = string(msg.Body()), fields.Uint32()
		l.PID = o.session.PID
	case pgwire.ErrorResponse:
		code, _ := pgwire.Report(msg.Body())
		l.Refusal = pgwire.SQLState(code)
		l.finish()
	case pgwire.ReadyForQuery:
		o.login, o.settled = nil, true
		l.finish()
		if l.Standby {
			return verdict{before: l.onStandby, drop: true}
		}
		if !o.passive {
			return verdict{before: append(warn(o.settings.wait.current.problem).before, warn(o.settings.guard.current.problem).before...)}
		}
	}
	return verdict{}
}

func (o *Observer) parameterChanged(body []byte) {
	fields := pgwire.Read(body)
	switch name, value := fields.Text(), fields.Text(); string(name) {
	case "application_name":
		if string(value) != o.session.Application {
			renamed := *o.session
			renamed.Application = string(value)
			o.session = &renamed
		}
	case "in_hot_standby":
		if l := o.login; l != nil {
			l.Standby = l.onStandby != nil && string(value) == "on"
		}
	case "standard_conforming_strings":
		o.dialect.Backslashes = string(value) == "off"
	case "client_encoding":
		o.dialect.Encoding = sqlscan.EncodingOf(string(value))
	case "search_path", "session_authorization":
		o.prepared.era++
	}
}
