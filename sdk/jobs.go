package sdk

import (
	"context"
	"io"
	"time"
)

// JobRunner is a [Runtime] that runs detached commands, called jobs. For any other
// Runtime, the SDK runs jobs through Exec, with a POSIX sh and its usual tools.
//
// A job's journal is in [OwnFolder]. It has the command line, the latest
// output and the exit status, and never a variable or a secret. Starting a job
// removes the journals of all but the last 32 that ended. An id that the
// sandbox does not know is [CodeNotFound].
//
// A running job pauses keep_alive, at least while a ReadJob follows it.
type JobRunner interface {
	// StartJob returns once the command is running. It rejects the same requests as Exec,
	// and then leaves no job. An id that is in use is [CodeInvalid].
	StartJob(ctx context.Context, req JobRequest) error

	// Jobs lists the sandbox's jobs, oldest first.
	Jobs(ctx context.Context) ([]Job, error)

	// ReadJob streams a job's output. It returns the job's state from just before the
	// final read, so the output of an ended job is complete. Cancelling ctx does not
	// affect the job.
	ReadJob(ctx context.Context, req ReadJobRequest) (Job, error)

	// SignalJob sends a signal as [ExecRequest.Signals] does. For SignalKill it returns
	// once the job has ended. It does nothing to a job that is not running.
	SignalJob(ctx context.Context, req SignalJobRequest) error
}

// JobRequest is a command to run detached.
type JobRequest struct {
	// ID is 1 to 32 lower-case letters and digits.
	ID string

	// Process has no input, writers or channels. The JobRunner enforces its Timeout.
	// A Terminal needs [CapJobTerminal], and takes its input from each [Attachment].
	Process ExecRequest

	// OutputLimit, if not zero, kills the job at the first byte beyond it, for
	// both streams together.
	OutputLimit int64
}

// Job is a command that was started detached.
type Job struct {
	ID      string
	Command string // for display; truncated if it is long
	Status  JobStatus

	// Terminal says that the job has one.
	Terminal bool

	StartedAt time.Time

	// These are set only for [JobEnded].
	EndedAt time.Time
	Result  ExecResult
}

// JobStatus says whether a job runs.
type JobStatus string

// The statuses of a job.
const (
	JobRunning JobStatus = "running"
	JobEnded   JobStatus = "ended"
	JobLost    JobStatus = "lost" // its exit was not recorded, as when its sandbox was stopped
)

// ReadJobRequest says which output to read.
type ReadJobRequest struct {
	ID string

	// Service says that ID is the name of a service, whose latest start is read as a job with one
	// stream. Of the [Job], only ID, Status and Result.ExitCode and Reason are set. It needs
	// [CapServiceControl]. A Runtime that is no [JobRunner] must then be a [ServiceReader].
	Service bool

	// Offset is how many bytes to skip, of both streams together.
	Offset int64

	// Follow keeps reading until the job is no longer running.
	Follow bool

	// Output gets the pieces in order, each beginning where the last ended. If
	// it is nil, none is read.
	Output func(JobOutput) error

	// Attach, if set, joins the job's terminal, and Offset and Follow do not apply. Output then
	// gets the recent screen and all that follows, with no offsets. It needs [CapJobTerminal].
	// A job with no terminal is [CodeInvalid].
	Attach *Attachment
}

// Writer is for a backend that can only read a log from its start. It skips Offset bytes of
// what is written to it, and gives the rest to Output.
func (r ReadJobRequest) Writer() io.Writer {
	var next int64
	return chunkWriter(func(chunk []byte) error {
		skip := min(max(0, r.Offset-next), int64(len(chunk)))
		piece := JobOutput{Offset: next + skip, Data: chunk[skip:]}
		if next = piece.End(); r.Output == nil || len(piece.Data) == 0 {
			return nil
		}
		return r.Output(piece)
	})
}

// Attachment is one of any number of clients of a job's terminal. The job never waits for
// one: a client that is slow skips output.
type Attachment struct {
	// Size is the client's. The terminal has that of the client that joined or sent an event last.
	Size WindowSize

	// Closing Events leaves the job running: ReadJob returns once it has passed them all on.
	Events <-chan TerminalEvent

	// Joined is called before any output, and before Events is read. A JobRunner never gets nil.
	Joined func()
}

// TerminalEvent is what was typed, or a new size, at an [Attachment].
type TerminalEvent struct {
	Input []byte
	Size  WindowSize // zero if it has not changed
}

// JobOutput is a piece of a job's output: either Data, or a count of bytes that were
// dropped from the journal.
type JobOutput struct {
	Offset  int64
	Stderr  bool
	Data    []byte
	Dropped int64
}

// End is the offset that follows the piece.
func (o JobOutput) End() int64 { return o.Offset + int64(len(o.Data)) + o.Dropped }

// SignalJobRequest names a job and one of [Signals].
type SignalJobRequest struct {
	ID     string
	Signal Signal
}
