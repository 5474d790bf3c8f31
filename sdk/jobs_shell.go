package sdk

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed" // for the script
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/bounded"
	"github.com/sbx-provisioner/sbx/sdk/internal/journal"
	"github.com/sbx-provisioner/sbx/sdk/loginshell"
)

//go:embed jobs.sh
var jobsScript string

// Following a job polls it, less often the longer it is quiet.
const (
	shortestJobPoll = 50 * time.Millisecond
	longestJobPoll  = time.Second
)

// shellJobs implements JobRunner for any Runtime, by running jobs.sh through Exec.
type shellJobs struct{ runtime Runtime }

var errShellJobTerminal = Errorf(CodeUnsupported, "the plugin declares %s but is no JobRunner; tell its author", CapJobTerminal)

// call runs a function of the script. req supplies the environment, folder and user.
func (s shellJobs) call(ctx context.Context, req ExecRequest, args ...string) ([]byte, error) {
	var output bytes.Buffer
	stdout, stderr := &bounded.Writer{To: &output, Left: journal.LargestSegment}, &Excerpt{Limit: journal.LargestNote}
	req.Argv, req.Line, req.Timeout = append([]string{"/bin/sh", "-c", jobsScript, "sbx"}, args...), "", 0
	req.Stdout, req.Stderr, req.Started = stdout, stderr, func() {}
	result, err := s.runtime.Exec(ctx, req)
	switch {
	case stdout.Left < 0:
		return nil, Errorf(CodeInvalid, "the sandbox's report on its jobs is too long; remove %s/%s from its temporary folder", OwnFolder, journal.Folder)
	case err != nil:
		return nil, err
	case result.ExitCode == 126 || result.ExitCode == 127:
		return nil, Errorf(CodeUnsupported, "on this backend jobs need /bin/sh and the POSIX tools in the sandbox: %s", stderr)
	case result.ExitCode != 0:
		return nil, Errorf(CodeInternal, "the script that keeps jobs exited with %d: %s", result.ExitCode, stderr)
	}
	return output.Bytes(), nil
}

// jobListing is the result of one scan of the journals.
type jobListing struct {
	root     string
	entries  []journal.Entry
	segments []string // if one job was asked for
}

// list returns every job, or with an id just that one, which must exist.
func (s shellJobs) list(ctx context.Context, id string) (jobListing, error) {
	report, err := s.call(ctx, ExecRequest{}, "list", path.Join(OwnFolder, journal.Folder), id)
	if err != nil {
		return jobListing{}, err
	}
	fields := strings.Split(string(report), "\x00")
	listing := jobListing{root: fields[0]}
	for job := range slices.Chunk(fields[1:], 5) {
		if len(job) == 5 && journal.ValidID(job[0]) {
			listing.entries = append(listing.entries, journal.Parse(job[0], job[2], job[3], job[1] != ""))
			listing.segments = strings.Split(job[4], "/")
		}
	}
	if id != "" && len(listing.entries) == 0 {
		return listing, Errorf(CodeNotFound, "the sandbox has no job %s", id)
	}
	journal.Sort(listing.entries)
	return listing, nil
}

func (s shellJobs) StartJob(ctx context.Context, req JobRequest) error {
	if req.Process.Terminal != nil {
		return errShellJobTerminal
	}
	listing, err := s.list(ctx, "")
	if err != nil {
		return err
	}
	if slices.ContainsFunc(listing.entries, func(e journal.Entry) bool { return e.ID == req.ID }) {
		return Errorf(CodeInvalid, "the sandbox already has a job %s", req.ID)
	}
	argv := req.Process.Argv
	if req.Process.Line != "" {
		argv = []string{"/bin/sh", "-c", req.Process.Line}
	}
	if loginshell.RunsLine(argv) { // which the Runtime cannot see behind the script
		workspace, err := s.call(ctx, ExecRequest{}, "pwd")
		if err != nil {
			return err
		}
		argv = loginshell.KeepPath(argv, loginshell.Folders(strings.TrimSuffix(string(workspace), "\n"), req.Process.Path))
	}
	_, err = s.call(ctx, req.Process, append([]string{
		"start", jobsScript, listing.root, strings.Join(journal.Surplus(listing.entries), " "),
		req.ID, journal.NewHead(req.Process.Argv, req.Process.Line).Encode(),
		strconv.Itoa(int(math.Ceil(req.Process.Timeout.Seconds()))), strconv.FormatInt(req.OutputLimit, 10),
		strconv.Itoa(journal.SegmentSize), strconv.Itoa(journal.KeptSegments), rand.Text(),
	}, argv...)...)
	return err
}

func (s shellJobs) Jobs(ctx context.Context) ([]Job, error) {
	listing, err := s.list(ctx, "")
	return mapSlice(listing.entries, jobOf), err
}

func (s shellJobs) ReadJob(ctx context.Context, req ReadJobRequest) (Job, error) {
	if req.Attach != nil {
		return Job{}, errShellJobTerminal
	}
	if reader, ok := s.runtime.(ServiceReader); ok && req.Service {
		return reader.ReadService(ctx, req)
	} else if req.Service {
		return Job{}, Errorf(CodeUnsupported, "the plugin declares %s but is no ServiceReader; tell its author", CapServiceControl)
	}
	var listing jobListing
	pause := shortestJobPoll
	reader := journal.Reader{
		Offset: req.Offset,
		Read: func(name string, from int64) ([]byte, error) {
			return s.call(ctx, ExecRequest{}, "part", path.Join(listing.root, req.ID, name), strconv.FormatInt(from, 10), strconv.Itoa(journal.LargestSegment))
		},
		Emit: func(piece journal.Piece) error {
			pause = shortestJobPoll
			return req.Output(JobOutput(piece))
		},
	}
	for ; ; pause = min(pause*3/2, longestJobPoll) {
		var err error
		if listing, err = s.list(ctx, req.ID); err != nil {
			return Job{}, err
		}
		entry := listing.entries[0]
		if req.Output != nil {
			err = reader.Advance(entry, listing.segments)
		}
		if err != nil || !req.Follow || !entry.Running {
			return jobOf(entry), err
		}
		if err := Sleep(ctx, pause); err != nil {
			return Job{}, err
		}
	}
}

func (s shellJobs) SignalJob(ctx context.Context, req SignalJobRequest) error {
	listing, err := s.list(ctx, req.ID)
	if err != nil || !listing.entries[0].Running {
		return err
	}
	if _, err = s.call(ctx, ExecRequest{}, "send_signal", path.Join(listing.root, req.ID), string(req.Signal)); err == nil && req.Signal == SignalKill {
		_, err = s.ReadJob(ctx, ReadJobRequest{ID: req.ID, Follow: true})
	}
	return err
}

func jobOf(e journal.Entry) Job {
	job := Job{ID: e.ID, Command: e.Command, Status: JobStatus(e.Status()), StartedAt: e.StartedAt}
	if exit := e.Exit; exit != nil {
		job.EndedAt, job.Result = exit.EndedAt, ExecResult{ExitCode: exit.Code, Reason: ExitReason(exit.Reason)}
		// The end is by the sandbox's clock, and in whole seconds.
		if job.EndedAt.Before(job.StartedAt) {
			job.EndedAt = job.StartedAt
		}
	}
	return job
}
