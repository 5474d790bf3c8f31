package mcp

import (
	"cmp"
	"context"
	"errors"
	"math"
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

// defaultWait is less than the 60 s after which many clients give up on a call, whatever
// progress it reports.
const defaultWait = 45 * time.Second

// maxDescription is where clients cut a tool's description.
const maxDescription = 2000

type commandLine struct {
	Command          string   `json:"command,omitempty" jsonschema:"A line for the shell. Give this or args."`
	Args             []string `json:"args,omitempty" jsonschema:"A program and its arguments, run with no shell."`
	WorkingDirectory string   `json:"working_directory,omitempty" jsonschema:"Where it starts. Default: the workspace."`
}

func (c commandLine) command() (sandbox.Command, error) {
	if (c.Command == "") == (len(c.Args) == 0) {
		return sandbox.Command{}, sdk.Errorf(sdk.CodeInvalid, "give exactly one of command and args")
	}
	return sandbox.Command{Command: model.Command{Line: c.Command, Argv: c.Args}, Dir: c.WorkingDirectory}, nil
}

type timeLimit struct {
	Timeout float64 `json:"timeout,omitempty" jsonschema:"Seconds after which it is killed, with all that it started."`
}

type patience struct {
	Wait float64 `json:"wait,omitempty" jsonschema:"Seconds after which the call returns, and the command runs on as a job. Default: 45. Many clients give up on a call at 60."`
}

func (p patience) limit() (time.Duration, error) {
	limit, err := seconds("wait", p.Wait)
	return cmp.Or(limit, defaultWait), err
}

func seconds(argument string, value float64) (time.Duration, error) {
	const longest = 365 * 24 * time.Hour // far from overflowing
	if value < 0 || value > longest.Seconds() {
		return 0, sdk.Errorf(sdk.CodeInvalid, "the %s is a positive number of seconds", argument)
	}
	return time.Duration(math.Ceil(value * float64(time.Second))), nil
}

type commandArguments struct {
	target
	commandLine
	Stdin string `json:"stdin,omitempty" jsonschema:"The command's standard input."`
	timeLimit
	patience
}

type codeArguments struct {
	target
	Code     string `json:"code" jsonschema:"The source to run."`
	Language string `json:"language,omitempty" jsonschema:"Default: python."`
	timeLimit
	patience
}

func (s *server) addCommandTools() error {
	offers := s.session.Offers
	description := "Run a command in a sandbox, and get its exit code and output. Each call is a new process; files and background processes stay. " +
		"One that outlasts the call runs on as a job: use wait_job with its id. Long output is cut in the middle: read_job has the rest. " +
		"At a timeout or an output limit it is killed, and only partial_stdout and partial_stderr hold the end of its output.\n\n" + describeAll(offers)
	var cut []run.Offer
	if len(description) > maxDescription {
		const rest = "…\nThere is more: call describe_sandbox before you begin."
		description, cut = beginning(description, maxDescription-len(rest))+rest, offers
	}
	return errors.Join(
		tool[commandArguments]{name: "run_command", offers: offers, call: s.runCommand, description: description}.addTo(s),
		tool[codeArguments]{
			name: "run_code", offers: offers, call: s.runCode, choices: map[string][]string{"language": sandbox.Languages()},
			description: "Run a snippet in the workspace, under the same rules as run_command. The sandbox must have the language. " +
				"Python gives the value of its last expression, and images such as matplotlib's figures. Do not count on variables lasting between calls.",
		}.addTo(s),
		tool[target]{
			name: "describe_sandbox", offers: cut, readOnly: true,
			description: "Get what a sandbox is for, and its system, workspace, network rules, limits, services and lifetime.",
			call: func(_ context.Context, address model.Address, _ target) (*mcp.CallToolResult, error) {
				i := slices.IndexFunc(offers, func(o run.Offer) bool { return o.Address == address })
				return text(abridge(describeAll(offers[i:i+1]), maxText)), nil
			},
		}.addTo(s),
	)
}

func (s *server) runCommand(ctx context.Context, address model.Address, in commandArguments) (*mcp.CallToolResult, error) {
	command, err := in.command()
	if err != nil {
		return nil, err
	}
	var input sandbox.Input
	if in.Stdin != "" {
		input.Stdin = strings.NewReader(in.Stdin)
	}
	return s.run(ctx, address, command, input, in.timeLimit, in.patience)
}

func (s *server) runCode(ctx context.Context, address model.Address, in codeArguments) (*mcp.CallToolResult, error) {
	if len(in.Code) > sandbox.MaxSnippet {
		return nil, sdk.Errorf(sdk.CodeInvalid, "the code is too long; write it to a file, and run that")
	}
	snippet := sandbox.Snippet{Language: cmp.Or(in.Language, "python"), Source: in.Code}
	return s.run(ctx, address, sandbox.Command{Snippet: &snippet}, sandbox.Input{}, in.timeLimit, in.patience)
}

func (s *server) run(ctx context.Context, address model.Address, command sandbox.Command, input sandbox.Input, limit timeLimit, p patience) (*mcp.CallToolResult, error) {
	wait, err := p.limit()
	if err == nil {
		command.Timeout, err = seconds("timeout", limit.Timeout)
	}
	if err != nil {
		return nil, err
	}
	a := s.attach(address, command, input)
	if err := await(ctx, a, wait); err != nil {
		a.cancel() // the client was not told its id
		return nil, err
	}
	state, pieces, err := a.read(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	result, whole := outcome(state, pieces)
	if !whole {
		s.jobs.add(a)
	}
	return result, nil
}

type serviceArguments struct {
	target
	Service string `json:"service" jsonschema:"The service's name."`
}

func (s *server) addServiceTool() error {
	var offers []run.Offer
	var names []string
	for _, offer := range s.session.Offers {
		if len(offer.Spec.Services) > 0 {
			offers = append(offers, offer)
		}
		for _, service := range offer.Spec.Services {
			names = append(names, service.Name)
		}
	}
	slices.Sort(names)
	return tool[serviceArguments]{
		name: "start_service", offers: offers, choices: map[string][]string{"service": slices.Compact(names)},
		description: "Start one of a sandbox's services if it is not running, wait until it is ready, and get how to connect to it from inside the sandbox.",
		call: func(ctx context.Context, address model.Address, in serviceArguments) (*mcp.CallToolResult, error) {
			started, err := s.session.StartService(ctx, address, in.Service)
			if err != nil {
				return nil, err
			}
			return structured(jsonout.Object(jsonout.NewService(started))), nil
		},
	}.addTo(s)
}
