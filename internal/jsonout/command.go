package jsonout

import (
	"cmp"
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Command is the result of a command, or the id of a detached one.
type Command struct {
	*resultJSON
	Job         string    `json:"id,omitempty"`
	Instance    string    `json:"instance,omitempty"` // of the job
	Sandbox     *Member   `json:"sandbox,omitempty"`
	Diagnostics diag.List `json:"diagnostics,omitempty"`
}

type resultJSON struct {
	ExitCode      int            `json:"exit_code"`
	Reason        sdk.ExitReason `json:"reason"`
	Stdout        string         `json:"stdout"`
	Stderr        string         `json:"stderr"`
	DurationMS    int64          `json:"duration_ms"`
	Limit         sdk.Capability `json:"limit,omitempty"`
	PartialStdout *string        `json:"partial_stdout,omitempty"`
	PartialStderr *string        `json:"partial_stderr,omitempty"`
	*snippetJSON

	StdoutBase64        []byte `json:"stdout_base64,omitempty"`
	StderrBase64        []byte `json:"stderr_base64,omitempty"`
	PartialStdoutBase64 []byte `json:"partial_stdout_base64,omitempty"`
	PartialStderrBase64 []byte `json:"partial_stderr_base64,omitempty"`
}

// Member says which sandbox a command ran in, and what was done to get it.
type Member struct {
	ID      string        `json:"id"`
	Action  plan.Action   `json:"action"`
	Address model.Address `json:"address"`
}

// NewCommand describes how a captured command ended.
func NewCommand(r sandbox.Output) Command {
	object := &resultJSON{ExitCode: r.Code, Reason: r.Reason, Stdout: r.Stdout, Stderr: r.Stderr, DurationMS: r.Duration.Milliseconds(), Limit: r.Limit}
	object.snippetJSON = newSnippetJSON(r.Exit)
	if r.Truncated() {
		object.PartialStdout, object.PartialStderr = &r.PartialStdout, &r.PartialStderr
	}
	return Command{resultJSON: object}
}

// NewExactCommand is [NewCommand] with the bytes of any output that is not UTF-8. MCP
// leaves those out.
func NewExactCommand(r sandbox.Output) Command {
	c := NewCommand(r)
	c.StdoutBase64, c.StderrBase64 = Exact(r.Stdout), Exact(r.Stderr)
	c.PartialStdoutBase64, c.PartialStderrBase64 = Exact(r.PartialStdout), Exact(r.PartialStderr)
	return c
}

// NewJob describes a command that was detached.
func NewJob(job sandbox.StartedJob) Command {
	return Command{Job: job.ID, Instance: job.Instance}
}

type snippetJSON struct {
	sdk.Evaluation
	Files []string `json:"files,omitempty"`
}

func newSnippetJSON(r sandbox.Exit) *snippetJSON {
	if r.Snippet == nil {
		return nil
	}
	object := &snippetJSON{r.Snippet.Evaluation, r.Snippet.Files}
	object.Results = OrEmpty(object.Results)
	// A caller that checks only "error" must not mistake partial output for a success.
	if name, cut := map[sdk.ExitReason]string{sdk.ExitTimeout: "Timeout", sdk.ExitSignal: "Signal", sdk.ExitOutputLimit: "OutputLimit"}[r.Reason]; cut {
		object.Error = &sdk.Exception{Name: name, Value: cmp.Or(r.Notice, fmt.Sprintf("the snippet was ended by signal %d", r.Code-128))}
	}
	return object
}

// Service says how to connect to a service.
type Service struct {
	Name string `json:"name"`
	model.Access
}

// NewService describes a service that was started.
func NewService(s sandbox.StartedService) Service {
	return Service{s.Name, s.Access}
}
