package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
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

type commandArguments struct {
	target
	Command          string   `json:"command,omitempty" jsonschema:"A line for the shell. Give this or args."`
	Args             []string `json:"args,omitempty" jsonschema:"A program and its arguments, run with no shell."`
	Stdin            string   `json:"stdin,omitempty" jsonschema:"The command's standard input."`
	WorkingDirectory string   `json:"working_directory,omitempty" jsonschema:"Where it starts. Default: the workspace."`
	timeLimit
}

type timeLimit struct {
	Timeout float64 `json:"timeout,omitempty" jsonschema:"Seconds after which it is killed, with all that it started."`
}

type codeArguments struct {
	target
	Code     string `json:"code" jsonschema:"The source to run."`
	Language string `json:"language,omitempty" jsonschema:"Default: python."`
	timeLimit
}

func (s *server) addCommandTools() error {
	offers := s.session.Offers
	err := tool[commandArguments]{
		name: "run_command", offers: offers, call: s.runCommand,
		description: "Run a command in a sandbox, and get its exit code and output. Each call is a new process; files and background processes stay. " +
			"If it times out or writes too much it is killed, and only partial_stdout and partial_stderr hold the end of its output.\n\n" + describeAll(offers),
	}.addTo(s)
	if err != nil {
		return err
	}
	return tool[codeArguments]{
		name: "run_code", offers: offers, call: s.runCode, choices: map[string][]string{"language": sandbox.Languages()},
		description: "Run a snippet in the workspace, under the same rules as run_command. The sandbox must have the language. " +
			"Python gives the value of its last expression, and images such as matplotlib's figures. Do not count on variables lasting between calls.",
	}.addTo(s)
}

func (s *server) runCommand(ctx context.Context, address model.Address, in commandArguments) (*mcp.CallToolResult, error) {
	if (in.Command == "") == (len(in.Args) == 0) {
		return nil, sdk.Errorf(sdk.CodeInvalid, "give exactly one of command and args")
	}
	command := sandbox.Command{Command: model.Command{Line: in.Command, Argv: in.Args}, Dir: in.WorkingDirectory}
	var input sandbox.Input
	if in.Stdin != "" {
		input.Stdin = strings.NewReader(in.Stdin)
	}
	return s.run(ctx, address, command, input, in.timeLimit)
}

func (s *server) runCode(ctx context.Context, address model.Address, in codeArguments) (*mcp.CallToolResult, error) {
	if len(in.Code) > sandbox.MaxSnippet {
		return nil, sdk.Errorf(sdk.CodeInvalid, "the code is too long; write it to a file, and run that")
	}
	snippet := sandbox.Snippet{Language: cmp.Or(in.Language, "python"), Source: in.Code}
	return s.run(ctx, address, sandbox.Command{Snippet: &snippet}, sandbox.Input{}, in.timeLimit)
}

func (s *server) run(ctx context.Context, address model.Address, command sandbox.Command, input sandbox.Input, limit timeLimit) (*mcp.CallToolResult, error) {
	const longest = 365 * 24 * time.Hour // far from overflowing
	if limit.Timeout < 0 || limit.Timeout > longest.Seconds() {
		return nil, sdk.Errorf(sdk.CodeInvalid, "the timeout is a positive number of seconds")
	}
	box, err := s.session.Open(ctx, address)
	if err != nil {
		return nil, err
	}
	command.Timeout = time.Duration(math.Ceil(limit.Timeout * float64(time.Second)))
	ended, err := box.Capture(ctx, command, input)
	if err != nil {
		return nil, err
	}
	images := takeImages(ended.Snippet)
	captured := jsonout.Object(jsonout.NewCommand(ended))
	result := text(captured)
	result.Content, result.StructuredContent, result.IsError = slices.Concat(result.Content, images), json.RawMessage(captured), ended.Truncated()
	return result, nil
}

// takeImages moves them out of a snippet's results, where a model would get them as text.
func takeImages(snippet *sandbox.SnippetResult) (images []mcp.Content) {
	if snippet == nil {
		return nil
	}
	for i := range snippet.Results {
		r := &snippet.Results[i]
		image := &mcp.ImageContent{MIMEType: "image/png", Data: r.PNG}
		if len(r.PNG) == 0 {
			image.MIMEType, image.Data = "image/jpeg", r.JPEG
		}
		switch {
		case len(image.Data) > maxImage:
			images = append(images, &mcp.TextContent{Text: fmt.Sprintf("Result %d is an image of more than %d MiB; make a smaller one.", i+1, maxImage>>20)})
		case len(image.Data) > 0:
			images = append(images, image)
		}
		r.PNG, r.JPEG, r.PDF = nil, nil, nil
	}
	return images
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
			access := jsonout.Object(jsonout.NewService(started))
			result := text(access)
			result.StructuredContent = json.RawMessage(access)
			return result, nil
		},
	}.addTo(s)
}
