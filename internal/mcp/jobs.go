package mcp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const maxSummary = 200 // bytes of a job's command

// job is a command that outlives a call.
type job interface {
	// read returns the output from an offset on. It may stop after enough bytes, unless that is zero.
	read(ctx context.Context, offset int64, enough int) (jobState, []sdk.JobOutput, error)
	wait(ctx context.Context) error
	signal(ctx context.Context, signal sdk.Signal) error
}

type jobState struct {
	ID       string         `json:"id"`
	Command  string         `json:"command"`
	Status   sdk.JobStatus  `json:"status"`
	ExitCode *int           `json:"exit_code"`
	Reason   sdk.ExitReason `json:"reason,omitempty"`

	exit    sandbox.Exit
	failure error // why it was lost
}

func (j *jobState) end(exit sandbox.Exit) {
	j.Status, j.ExitCode, j.Reason, j.exit = sdk.JobEnded, &exit.Code, exit.Reason, exit
}

func summary(command sandbox.Command) string {
	shown := command.ForRules()
	return beginning(cmp.Or(shown.Line, strings.Join(shown.Argv, " ")), maxSummary)
}

// detached is one of the sandbox's own jobs, which need no server.
type detached struct {
	box *sandbox.Sandbox
	id  string
}

func stateOf(job sandbox.Job) jobState {
	state := jobState{ID: job.ID, Command: beginning(job.Command, maxSummary), Status: job.Status}
	if job.Status == sdk.JobEnded {
		state.end(sandbox.Exit{
			Code: job.Result.ExitCode, Reason: job.Result.Reason, Limit: job.Result.Limit, Duration: job.EndedAt.Sub(job.StartedAt), Notice: job.Notice,
		})
	}
	if job.Status == sdk.JobLost {
		state.failure = errors.New(job.Notice)
	}
	return state
}

func (d detached) read(ctx context.Context, offset int64, enough int) (jobState, []sdk.JobOutput, error) {
	read, stopped := output{end: offset}, false
	job, err := d.box.ReadJob(ctx, sdk.ReadJobRequest{ID: d.id, Offset: offset, Output: func(piece sdk.JobOutput) error {
		if stopped = enough > 0 && read.headSize+read.tailSize-pieceCost*(len(read.head)+len(read.tail)) > enough; stopped {
			return errors.New("that is enough")
		}
		read.add(piece)
		return nil
	}})
	if stopped {
		job, err = d.box.ReadJob(ctx, sdk.ReadJobRequest{ID: d.id})
	}
	return stateOf(job), read.from(offset), err
}

func (d detached) wait(ctx context.Context) error {
	_, err := d.box.ReadJob(ctx, sdk.ReadJobRequest{ID: d.id, Follow: true})
	return err
}

func (d detached) signal(ctx context.Context, signal sdk.Signal) error {
	_, err := d.box.SignalJob(ctx, d.id, signal)
	return err
}

type startArguments struct {
	target
	commandLine
	timeLimit
}

type jobArguments struct {
	target
	ID string `json:"id" jsonschema:"The job's id."`
}

func (j jobArguments) jobID() string { return j.ID }

type waitArguments struct {
	jobArguments
	patience
}

type pageArguments struct {
	jobArguments
	Offset int64 `json:"offset,omitempty" jsonschema:"Where to begin, in bytes of both streams together. Default: 0."`
}

type killArguments struct {
	jobArguments
	Signal sdk.Signal `json:"signal,omitempty" jsonschema:"Default: TERM. KILL ends all that the job started."`
}

func (s *server) addJobTools() error {
	offers := s.session.Offers
	var signals []string
	for _, signal := range sdk.Signals() {
		signals = append(signals, string(signal))
	}
	return errors.Join(
		tool[startArguments]{
			name: "start_job", call: s.startJob,
			offers: slices.DeleteFunc(slices.Clone(offers), func(o run.Offer) bool { return o.Spec.Policy.Exec.Serialize }),
			description: "Start a command in the background, such as a server or a long build, under the same rules as run_command, and get its id at once. " +
				"It runs for as long as the sandbox does, even if you disconnect.",
		}.addTo(s),
		tool[waitArguments]{
			name: "wait_job", offers: offers, readOnly: true, call: onJob(s, waitJob),
			description: "Wait for a job to end, and get its result as from run_command. If its status is still running, call this again.",
		}.addTo(s),
		tool[pageArguments]{
			name: "read_job", offers: offers, readOnly: true, call: onJob(s, readJob),
			description: "Read a page of a job's output, while it runs or afterwards. While more is true, go on with next_offset.",
		}.addTo(s),
		tool[killArguments]{
			name: "kill_job", offers: offers, call: onJob(s, killJob), choices: map[string][]string{"signal": signals},
			description: "Send a job a signal, and get its status a moment later.",
		}.addTo(s),
		tool[target]{
			name: "list_jobs", offers: offers, readOnly: true, call: s.listJobs,
			description: "List a sandbox's jobs, with their ids, commands and statuses.",
		}.addTo(s),
	)
}

// onJob makes a tool's call from one that needs a job of either kind.
func onJob[In interface{ jobID() string }](s *server, call func(context.Context, job, In) (*mcp.CallToolResult, error)) handler[In] {
	return func(ctx context.Context, address model.Address, in In) (*mcp.CallToolResult, error) {
		for _, a := range s.jobs.in(address) {
			if a.id == in.jobID() {
				return call(ctx, a, in)
			}
		}
		box, err := s.session.Open(ctx, address)
		if err != nil {
			return nil, err
		}
		result, err := call(ctx, detached{box, in.jobID()}, in)
		if sdk.CodeOf(err) == sdk.CodeNotFound {
			err = sdk.Errorf(sdk.CodeNotFound, "%s has no job %q; use list_jobs", address, in.jobID())
		}
		return result, err
	}
}

func (s *server) startJob(ctx context.Context, address model.Address, in startArguments) (*mcp.CallToolResult, error) {
	command, err := in.command()
	if err != nil {
		return nil, err
	}
	if command.Timeout, err = seconds("timeout", in.Timeout); err != nil {
		return nil, err
	}
	box, err := s.session.Open(ctx, address)
	if err != nil {
		return nil, err
	}
	started, err := box.StartJob(ctx, command)
	return structured(jsonout.Object(jsonout.Field("id", started.ID))), err
}

// await waits until a job ends or the time is up.
func await(ctx context.Context, j job, limit time.Duration) error {
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	// A deadline would reach the plugin too, and look like an outage.
	defer time.AfterFunc(limit, giveUp).Stop()
	if err := j.wait(waiting); waiting.Err() == nil {
		return err
	}
	return ctx.Err()
}

func waitJob(ctx context.Context, j job, in waitArguments) (*mcp.CallToolResult, error) {
	limit, err := in.limit()
	if err == nil {
		err = await(ctx, j, limit)
	}
	if err != nil {
		return nil, err
	}
	state, pieces, err := j.read(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	result, _ := outcome(state, pieces)
	return result, nil
}

func readJob(ctx context.Context, j job, in pageArguments) (*mcp.CallToolResult, error) {
	if in.Offset < 0 {
		return nil, sdk.Errorf(sdk.CodeInvalid, "the offset cannot be negative")
	}
	state, pieces, err := j.read(ctx, in.Offset, maxText)
	if err != nil {
		return nil, err
	}
	return structured(page(state, pieces, in.Offset)), nil
}

func killJob(ctx context.Context, j job, in killArguments) (*mcp.CallToolResult, error) {
	const moment = 2 * time.Second
	err := j.signal(ctx, cmp.Or(in.Signal, sdk.SignalTerminate))
	if err == nil {
		err = await(ctx, j, moment)
	}
	if err != nil {
		return nil, err
	}
	state, _, err := j.read(ctx, 0, 1)
	return structured(jsonout.Object(state)), err
}

func (s *server) listJobs(ctx context.Context, address model.Address, _ target) (*mcp.CallToolResult, error) {
	box, err := s.session.Open(ctx, address)
	if err != nil {
		return nil, err
	}
	processes, err := box.Processes(ctx)
	states := []jobState{}
	for _, job := range processes.Jobs {
		states = append(states, stateOf(job))
	}
	for _, a := range s.jobs.in(address) {
		states = append(states, a.state())
	}
	latest := func(n int) string {
		older := max(0, len(states)-n)
		return jsonout.Object(struct {
			Jobs    []jobState `json:"jobs"`
			LeftOut int        `json:"left_out,omitempty"`
		}{states[older:], older})
	}
	return structured(fitting(latest)), err
}
