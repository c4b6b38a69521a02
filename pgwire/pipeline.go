package pgwire

import "math"

// MaxInFlight is how many unanswered requests a Pipeline follows.
const MaxInFlight = 1 << 17

// Statement is the type of a request that stands for one statement of a simple
// query. The statements go in first, then the Query, which is given any results
// beyond theirs and ends with ReadyForQuery.
const Statement = 1

// ignored marks a request that the server read and will not answer.
const ignored = 0

// Request is a client's message, with what the caller wants to remember of it.
type Request[T any] struct {
	Type byte
	Data T
}

// Pipeline pairs a server's replies with a client's requests. When it cannot,
// it is lost: it pairs nothing until it is sure that nothing is in flight. The
// zero value is empty.
type Pipeline[T any] struct {
	queue ring[Request[T]]
	// skipping: after an error the server discards all but Sync, and none is queued.
	skipping bool
	copying  bool
	// spare counts the Syncs sent during a COPY that failed. The server answers
	// those that it had not read by then, and nothing tells which they are.
	spare int
	// answered: there has been a reply since the last ReadyForQuery.
	answered bool
	// synced: the last request sent ends with ReadyForQuery.
	synced bool
	lost   bool
	// owed, while lost, is no less than the number of ReadyForQuery to come.
	owed int
}

// Lost reports whether replies are going unpaired.
func (p *Pipeline[T]) Lost() bool { return p.lost }

// Empty reports whether every request is known to have been answered.
func (p *Pipeline[T]) Empty() bool { return !p.lost && p.head() == nil }

// Skipping reports whether the server will discard the next request, unless that is a Sync.
func (p *Pipeline[T]) Skipping() bool { return p.skipping }

// Next returns the request that the next reply will answer, or nil. It is valid until the next call.
func (p *Pipeline[T]) Next() *Request[T] { return p.head() }

func endsWithReady(request byte) bool {
	return request == Sync || request == Query || request == FunctionCall
}

func endsCopy(request byte) bool { return request == CopyDone || request == CopyFail }

// Send notes a request: Parse, Bind, Describe, Execute, Close, Sync, Statement,
// Query, FunctionCall, CopyDone or CopyFail. It returns the place for the
// caller's data, zeroed, or nil if no reply will be paired with it.
func (p *Pipeline[T]) Send(request byte) *T {
	if endsCopy(request) {
		if p.lost || p.head() == nil {
			return nil
		}
	} else {
		p.synced = endsWithReady(request)
	}
	if p.skipping && request != Sync {
		p.discard(request)
		if !p.lost {
			return nil
		}
	}
	p.skipping = false
	if p.queue.size == MaxInFlight {
		p.lose()
	}
	if p.lost {
		if endsWithReady(request) {
			p.owed++
		}
		return nil
	}
	slot := p.queue.push()
	*slot = Request[T]{Type: request}
	return &slot.Data
}

// discard notes that the server skips a request, unless a spare Sync stopped it.
func (p *Pipeline[T]) discard(request byte) {
	if p.spare > 0 && request != ignored && !endsCopy(request) {
		p.lose()
	}
}

// Reply returns the request that a message from the server answers, or nil if
// it answers none or the pipeline is lost. The request is valid until the next
// call.
func (p *Pipeline[T]) Reply(reply byte) *Request[T] {
	if reply == ReadyForQuery {
		p.ready()
		return nil
	}
	if p.lost {
		return nil
	}
	head := p.head()
	if reply == ErrorResponse {
		return p.fail(head)
	}
	request := byte(ignored)
	if head != nil {
		request = head.Type
	}
	switch answers(reply, request) {
	case unasked:
		return nil
	case mismatched:
		p.giveUp()
		return nil
	case finally:
		p.endCopy(false)
		p.queue.pop()
	case partly:
		p.copying = p.copying || reply == CopyInResponse
		if reply == CommandComplete {
			p.endCopy(false)
		}
	}
	p.spare, p.answered = 0, true
	return head
}

type answer uint8

const (
	mismatched answer = iota
	unasked
	partly
	finally
)

func answers(reply, request byte) answer {
	simple := request == Statement || request == Query
	switch reply {
	case ParseComplete:
		return when(request == Parse, finally)
	case BindComplete:
		return when(request == Bind, finally)
	case CloseComplete:
		return when(request == Close, finally)
	case NoData:
		return when(request == Describe, finally)
	case RowDescription:
		return max(when(request == Describe, finally), when(simple, partly))
	case DataRow, CopyInResponse:
		return when(simple || request == Execute, partly)
	case CommandComplete, EmptyQueryResponse, PortalSuspended:
		return max(when(request == Execute || request == Statement, finally), when(request == Query, partly))
	case FunctionCallResponse:
		return when(request == FunctionCall, partly)
	}
	return unasked
}

func when(matches bool, a answer) answer {
	if matches {
		return a
	}
	return mismatched
}

// head returns the oldest request that awaits a reply. Outside a COPY the server
// ignores CopyDone and CopyFail.
func (p *Pipeline[T]) head() *Request[T] {
	for ; p.queue.size > 0; p.queue.pop() {
		if head := p.queue.at(0); head.Type != ignored && !endsCopy(head.Type) {
			return head
		}
	}
	return nil
}

// fail drops what the server discards after an error: the rest of a simple
// query, or in the extended protocol all up to the next Sync.
func (p *Pipeline[T]) fail(head *Request[T]) *Request[T] {
	if head == nil {
		return nil
	}
	if !p.copying && head.Type != Sync {
		p.spare = 0
	}
	p.answered = true
	p.endCopy(true)
	if head.Type == Statement || endsWithReady(head.Type) {
		p.dropStatements()
		return head
	}
	for p.queue.pop(); p.queue.size > 0 && p.queue.at(0).Type != Sync; p.queue.pop() {
		if p.discard(p.queue.at(0).Type); p.lost {
			return nil
		}
	}
	p.skipping = p.queue.size == 0
	return head
}

func (p *Pipeline[T]) dropStatements() {
	for p.queue.size > 0 && p.queue.at(0).Type == Statement {
		p.queue.pop()
	}
}

// endCopy strikes out what the COPY at the head has swallowed: its CopyDone, and
// the Syncs before that. libpq sends one with every Execute, COPY or not.
func (p *Pipeline[T]) endCopy(failed bool) {
	if !p.copying {
		return
	}
	p.copying = false
	i := 0
	for i < p.queue.size && p.queue.at(i).Type == Statement {
		i++
	}
	for i++; i < p.queue.size; i++ {
		request := p.queue.at(i)
		typ := request.Type
		if typ != Sync && typ != ignored && !endsCopy(typ) {
			return
		}
		request.Type = ignored
		if endsCopy(typ) {
			return
		}
		if typ == Sync && failed {
			p.spare++
		}
	}
}

func (p *Pipeline[T]) ready() {
	if p.lost {
		p.owed--
		p.lost = p.owed > 0 || !p.synced
		return
	}
	if p.answered {
		p.dropStatements()
	}
	switch head := p.head(); {
	case head != nil && (head.Type == Sync || p.answered && endsWithReady(head.Type)):
		p.queue.pop()
	case p.spare > 0:
		p.spare--
		p.skipping = false
	default:
		p.giveUp()
	}
	p.answered = false
	p.queue.shrink()
}

func (p *Pipeline[T]) lose() {
	owed := p.spare
	for i := range p.queue.size {
		if endsWithReady(p.queue.at(i).Type) {
			owed++
		}
	}
	*p = Pipeline[T]{lost: true, owed: owed, synced: p.synced}
}

// giveUp is for a reply that fits no request. Counting is then no guide either.
func (p *Pipeline[T]) giveUp() { *p = Pipeline[T]{lost: true, owed: math.MaxInt / 2} }
