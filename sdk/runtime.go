package sdk

import (
	"context"
	"io"
	"io/fs"
	"time"
)

// Runtime runs commands and moves files in one sandbox.
//
// A relative path starts at the workspace and must stay in it: leaving by ".." or
// through a link is [CodeDenied]. An absolute path means what it does to the sandbox's
// commands, with their permissions. A missing file is [CodeNotFound], the wrong kind of
// file is [CodeInvalid], and a sandbox that ends is [CodeDied].
type Runtime interface {
	Files

	// Exec returns when the command's own process has exited and its output is delivered,
	// with what its children add within [OutputGrace]. Background children keep running.
	// Cancelling ctx kills the command and all its descendants. A program that is missing
	// or cannot be run is not an error: the result is exit code 127 or 126 and a line on
	// Stderr.
	Exec(ctx context.Context, req ExecRequest) (ExecResult, error)

	// SetSecrets replaces the secrets that commands can ask for. They are never
	// written to a disk, so a sandbox that restarts has none.
	SetSecrets(ctx context.Context, req SetSecretsRequest) error

	// KillAll returns once every process that commands started is dead.
	KillAll(ctx context.Context) error

	// Listen opens a TCP port on the sandbox's loopback, taking it over from an earlier
	// Listen. The port and its connections last until the listener or the Runtime is
	// closed, or ctx ends. A Runtime other than the guest may return [CodeUnsupported].
	// Port zero opens nothing, and its listener only reports the sandbox's end.
	Listen(ctx context.Context, req ListenRequest) (Listener, error)

	// Dial connects to a port of the sandbox's loopback, for as long as ctx lasts. It
	// does not reset keep_alive. If nothing is listening it returns [CodeUnavailable]. It
	// needs [CapDial].
	Dial(ctx context.Context, req DialRequest) (Conn, error)

	// StartService returns once a service has started, which may be before it is ready. A
	// running service of the same name is stopped first, and its data is kept. A service
	// ends with its sandbox's processes, and is never restarted automatically. It needs
	// [CapServices].
	StartService(ctx context.Context, req ServiceRequest) error

	// StopService sends a service TERM, and then kills it and its descendants. It
	// succeeds if there is no such service.
	StopService(ctx context.Context, req StopServiceRequest) error

	// Services lists the sandbox's services, sorted by name. It does not reset keep_alive.
	Services(ctx context.Context) ([]ServiceStatus, error)

	// Close releases the connection. The sandbox keeps running.
	Close() error
}

// A child can outlive a command with output still to pass on, as a script's tee does. So
// unless the command has a terminal, its streams are read until they close, within these
// bounds, which keep a daemon from holding up the result.
const (
	// OutputGrace is how long to wait for that output in all. Time spent on a slow caller does not count.
	OutputGrace = 500 * time.Millisecond

	// MaxLateOutput is how many bytes of it to wait for.
	MaxLateOutput = 16 << 20
)

// ExecRequest is one command. Exactly one of Argv and Line is set.
type ExecRequest struct {
	Argv []string // a program, looked up in the command's PATH, and its arguments
	Line string   // for the sandbox's shell

	Dir  string // default: the workspace; checked like the path of a file call
	User string // a name or uid, optionally ":group"; needs [CapUser]

	// Service, if set, runs the command as that service runs: in its container if it has one,
	// and with its folder, user, variables and secrets, to which only Env adds. One that has not
	// been started, or whose container has ended, is [CodeInvalid]. It needs [CapServiceControl].
	Service string

	// The environment is the sandbox's own, then the Secrets named here, then
	// Env; later wins. Path, relative to the workspace, then goes before PATH.
	// A secret that the sandbox does not hold is [CodeNoSecret], and then
	// nothing has run and nothing has been read from Stdin.
	Secrets []string
	Env     map[string]string
	Path    []string

	// Timeout, if not zero, ends the command as SignalKill does. The SDK
	// enforces it, so a Runtime never sees one.
	Timeout time.Duration

	// Terminal, if set, gives the command a terminal of that size, with all
	// output on Stdout. It needs [CapTerminal].
	Terminal *WindowSize

	// A nil Stdin is empty and a nil writer discards; a Runtime gets writers
	// that are never nil. Exec does not wait for a blocked read of Stdin.
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	// MergeOutput makes the command's stderr its stdout, as 2>&1 does, which keeps their
	// order. An older Runtime ignores it, and writes to Stderr all the same.
	MergeOutput bool

	// Signals go to the command's process group. SignalKill goes to all its descendants,
	// and Exec then returns only once they are dead.
	Signals <-chan Signal
	Resizes <-chan WindowSize

	// Pauses stops the command's process group on true, as SIGSTOP does, and continues it on
	// false. A Runtime may leave it unread. A client has passed one value on before it takes the next.
	Pauses <-chan bool

	// Started is called once the command is running, before Stdin is read. A Runtime never gets nil.
	Started func()
}

// ExecResult is how a command ended.
type ExecResult struct {
	ExitCode int // 128+n for signal n, and [TimeoutExitCode] for a timeout
	Reason   ExitReason

	// Limit is set if the command failed and the sandbox hit a limit while it ran:
	// [CapLimitMemory] or [CapLimitPIDs].
	Limit Capability
}

// ExitReason is what ended a command.
type ExitReason string

// The ways that a command ends.
const (
	ExitNormal  ExitReason = "exited"
	ExitSignal  ExitReason = "signal"
	ExitTimeout ExitReason = "timeout"

	// ExitOutputLimit comes with exit code 1. Exec never returns it, since there the
	// caller counts the output.
	ExitOutputLimit ExitReason = "output_limit"
)

// Signal is a signal's name without "SIG", since numbers differ by system.
type Signal string

// The signals that every Runtime delivers.
const (
	SignalHangup    Signal = "HUP"
	SignalInterrupt Signal = "INT"
	SignalQuit      Signal = "QUIT"
	SignalKill      Signal = "KILL"
	SignalTerminate Signal = "TERM"
	SignalUser1     Signal = "USR1"
	SignalUser2     Signal = "USR2"
)

// Signals lists the signals that every Runtime delivers.
func Signals() []Signal {
	return []Signal{SignalHangup, SignalInterrupt, SignalQuit, SignalKill, SignalTerminate, SignalUser1, SignalUser2}
}

// WindowSize is a terminal's size in characters.
type WindowSize struct {
	Columns, Rows uint16
}

// SetSecretsRequest holds all of a sandbox's secrets, by variable name.
type SetSecretsRequest struct {
	Secrets map[string]string
}

// FileInfo describes a file.
type FileInfo struct {
	Name       string
	Mode       fs.FileMode // permissions, plus ModeDir, ModeSymlink or ModeIrregular
	Size       int64
	ModTime    time.Time
	LinkTarget string

	// Stamp changes whenever a regular file's content may have changed. It is zero if the
	// backend cannot guarantee that. See [FileStatus.Stamp].
	Stamp uint64
}

// PathRequest names a folder.
type PathRequest struct {
	Path string
}

// StatRequest names a file.
type StatRequest struct {
	Path       string
	FollowLink bool
}

// MoveRequest names a file's old and new paths.
type MoveRequest struct {
	From, To string
}

// RemoveRequest names what to delete.
type RemoveRequest struct {
	Paths []string
	Mode  RemoveMode
}

// RemoveMode is what Remove does with folders that have contents.
type RemoveMode int

// The modes of Remove.
const (
	RemoveSingle RemoveMode = iota // such a folder is [CodeInvalid]
	RemoveTree                     // the contents go too
	RemovePrune                    // it is skipped, as is a path that is missing or has a link among its parents
)

// ReadRequest names what to read, and where its bytes go.
type ReadRequest struct {
	Path string
	To   io.Writer
}

// WriteRequest is a file's new content.
type WriteRequest struct {
	Path    string
	Mode    fs.FileMode // zero keeps an existing file's, or else is 0644
	Content io.Reader
}

// UploadRequest is a tar archive and the folder that it goes into.
type UploadRequest struct {
	Dir     string
	Archive io.Reader
}

// ListenRequest names a port of 127.0.0.1 in the sandbox.
type ListenRequest struct {
	Port uint16
}

// Listener yields the connections that a sandbox's processes make to a port.
// They wait in the sandbox until they are accepted.
type Listener interface {
	Accept() (Conn, error)
	Close() error

	// Done is closed once the listener has ended, for a caller that is not
	// waiting in Accept.
	Done() <-chan struct{}
}

// Conn is one TCP connection in a sandbox. A write waits while the peer is not
// reading.
type Conn interface {
	io.ReadWriter

	// CloseWrite sends the peer EOF, and leaves reading open.
	CloseWrite() error

	// Close delivers what was written if CloseWrite came first, and otherwise
	// resets the connection.
	Close() error
}
