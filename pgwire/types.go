package pgwire

// The types of the messages that a client sends.
const (
	Bind         = 'B'
	Close        = 'C'
	CopyDone     = 'c'
	CopyFail     = 'f'
	Describe     = 'D'
	Execute      = 'E'
	Flush        = 'H'
	FunctionCall = 'F'
	Parse        = 'P'
	Password     = 'p'
	Query        = 'Q'
	Sync         = 'S'
)

// The types of the messages that a server sends.
const (
	Authentication       = 'R'
	BackendKeyData       = 'K'
	BindComplete         = '2'
	CloseComplete        = '3'
	CommandComplete      = 'C'
	CopyInResponse       = 'G'
	DataRow              = 'D'
	EmptyQueryResponse   = 'I'
	ErrorResponse        = 'E'
	FunctionCallResponse = 'V'
	NoData               = 'n'
	NoticeResponse       = 'N'
	Notification         = 'A'
	ParameterStatus      = 'S'
	ParseComplete        = '1'
	PortalSuspended      = 's'
	ReadyForQuery        = 'Z'
	RowDescription       = 'T'
)

// CopyData goes both ways.
const CopyData = 'd'

// The transaction states that ReadyForQuery reports.
const (
	StatusIdle   = 'I'
	StatusOpen   = 'T'
	StatusFailed = 'E'
)

// SQLState is the code of an error or a notice.
type SQLState string

// The codes that the proxy sends or looks for.
const (
	Warning              SQLState = "01000"
	ConnectionFailure    SQLState = "08006"
	ProtocolViolation    SQLState = "08P01"
	InvalidAuthorization SQLState = "28000"
	SerializationFailure SQLState = "40001"
	ProgramLimitExceeded SQLState = "54000"
	QueryCanceled        SQLState = "57014"
	TooManyConnections   SQLState = "53300"
	AdminShutdown        SQLState = "57P01"
	CannotConnectNow     SQLState = "57P03"
)
