package sdk

import (
	"context"
	"time"
)

// JobRunner is a [Runtime] that runs commands with no caller attached. For any
// other, the SDK does so through Exec, with a POSIX sh and its usual tools.
//
// A job's journal is in [OwnFolder]. It has the command line, the latest
// output and the exit status, and never a variable or a secret. Starting a job
// removes the journals of all but the last 32 that ended. An id that the
// sandbox does not know is [CodeNotFound].
//
// A job that runs is use of its sandbox, at least while it is followed.
type JobRunner interface {
	// StartJob returns once the command runs. It refuses what Exec refuses, and
	// then leaves no job. An id that is taken is [CodeInvalid].
	StartJob(ctx context.Context, req JobRequest) error

	// Jobs lists them, the oldest first.
	Jobs(ctx context.Context) ([]Job, error)

	// ReadJob passes on a job's output, and returns the job as it was before
	// the last of that was read. Cancelling ctx does nothing to the job.
	ReadJob(ctx context.Context, req ReadJobRequest) (Job, error)

	// SignalJob delivers as [ExecRequest.Signals] does, and for SignalKill
	// returns once the job has ended. It does nothing to one that is not running.
	SignalJob(ctx context.Context, req SignalJobRequest) error
}

// JobRequest is a command to run detached.
type JobRequest struct {
	// ID is 1 to 32 lower-case letters and digits.
	ID string

	// Process has no input, terminal, writers or channels. The JobRunner
	// enforces its Timeout.
	Process ExecRequest

	// OutputLimit, if not zero, kills the job at the first byte beyond it, for
	// both streams together.
	OutputLimit int64
}

// Job is a command that was started detached.
type Job struct {
	ID      string
	Command string // for people, and cut short if it is long
	Status  JobStatus

	StartedAt time.Time

	// These count only for [JobEnded].
	EndedAt time.Time
	Result  ExecResult
}

// JobStatus says whether a job runs.
type JobStatus string

// The statuses of a job.
const (
	JobRunning JobStatus = "running"
	JobEnded   JobStatus = "ended"
	JobLost    JobStatus = "lost" // nothing saw it end, as when its sandbox was stopped
)

// ReadJobRequest says which output to read.
type ReadJobRequest struct {
	ID string

	// Offset is how many bytes to skip, of both streams together.
	Offset int64

	// Follow goes on until the job no longer runs.
	Follow bool

	// Output gets the pieces in order, each beginning where the last ended. If
	// it is nil, none is read.
	Output func(JobOutput) error
}

// JobOutput is Data that a job wrote, or else a count of bytes that its journal
// no longer has.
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
