// Package mcp serves a project's sandboxes to an agent, over the Model Context
// Protocol. The agent can work in them, and has no way to change what they are.
package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Serve answers one client until it leaves or ctx ends. It leaves the session open.
func Serve(ctx context.Context, session *run.Session, version string, in io.ReadCloser, out io.Writer) error {
	ctx, leave := context.WithCancel(ctx)
	s := &server{
		Server:  mcp.NewServer(&mcp.Implementation{Name: "sbx", Version: version}, &mcp.ServerOptions{Instructions: instructions}),
		session: session, serving: ctx, forwards: forwards{open: map[sandboxPort]*forward{}},
	}
	// The commands must be dead before the session saves their work.
	defer s.background.Wait()
	defer leave()
	if err := errors.Join(s.addCommandTools(), s.addJobTools(), s.addFileTools(), s.addSearchTools(), s.addServiceTool(), s.addForwardTool(), s.addDiffTool()); err != nil {
		return err
	}
	s.AddReceivingMiddleware(withoutNulls)
	err := s.Run(ctx, &mcp.IOTransport{Reader: notifyingReader{in, leave}, Writer: keptOpen{out}})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

const instructions = "These tools work in sandboxes that the user has declared. A sandbox is made on the first call that names it, " +
	"which can take a while. Its policy cannot be changed from here: if it refuses something that you need, tell the user."

// notifyingReader reports that the client has left, so that its commands end too.
type notifyingReader struct {
	io.ReadCloser
	left func()
}

func (d notifyingReader) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil {
		d.left()
	}
	return n, err
}

type keptOpen struct{ io.Writer }

func (keptOpen) Close() error { return nil }

type server struct {
	*mcp.Server
	session *run.Session
	serving context.Context

	background sync.WaitGroup // what outlives a call, and ends with serving
	jobs       attachedJobs
	forwards   forwards
}

// target is the argument that every tool has.
type target struct {
	Sandbox string `json:"sandbox,omitempty" jsonschema:"The sandbox to use."`
}

func (t target) name() string { return t.Sandbox }

// tool is one that takes the arguments In, for some of the offered sandboxes.
type tool[In interface{ name() string }] struct {
	name, description string
	readOnly          bool
	offers            []run.Offer
	choices           map[string][]string // all that an argument may be
	call              handler[In]
}

type handler[In any] func(context.Context, model.Address, In) (*mcp.CallToolResult, error)

// addTo skips a tool that applies to no sandbox.
func (t tool[In]) addTo(s *server) error {
	if len(t.offers) == 0 {
		return nil
	}
	schema, err := jsonschema.For[In](nil)
	if err != nil {
		return fmt.Errorf("describing the tool %s: %w", t.name, err)
	}
	for _, property := range schema.Properties {
		// A slice is "null or array", and Gemini refuses every request that has such a list.
		if types := property.Types; len(types) > 0 {
			property.Type, property.Types = types[len(types)-1], nil
		}
	}
	var names []string
	for _, offer := range t.offers {
		names = append(names, offer.Address.Short())
	}
	restrict(schema.Properties["sandbox"], names)
	if len(s.session.Offers) > 1 {
		schema.Required = append(schema.Required, "sandbox")
	}
	for argument, choices := range t.choices {
		restrict(schema.Properties[argument], choices)
	}
	reachesOut := !t.readOnly && slices.ContainsFunc(t.offers, func(o run.Offer) bool { return o.Spec.Policy.Network.Mode != sdk.NetworkNone })
	described := &mcp.Tool{
		Name: t.name, Description: t.description, InputSchema: schema,
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: t.readOnly, OpenWorldHint: &reachesOut},
	}
	mcp.AddTool(s.Server, described, func(ctx context.Context, req *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.serving, cancel)()
		defer reportProgress(ctx, req)()
		// The schema has checked the name, which may be empty only if there is one sandbox.
		result, err := t.call(ctx, t.offers[max(0, slices.Index(names, in.name()))].Address, in)
		if err != nil {
			result = failure(err)
		}
		return result, nil, nil
	})
	return nil
}

// reportProgress tells a client that has asked for it that a call is still at work.
// Nothing is sent once stop has returned.
func reportProgress(ctx context.Context, req *mcp.CallToolRequest) (stop func()) {
	const interval = 2 * time.Second
	token := req.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	reporting, cancel := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for elapsed := interval; sdk.Sleep(reporting, interval) == nil; elapsed += interval {
			_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ // the result is what matters
				ProgressToken: token, Progress: elapsed.Seconds(), Message: "Running for " + elapsed.String(),
			})
		}
	})
	return func() {
		cancel()
		reporter.Wait()
	}
}

// withoutNulls takes an argument that is null as one that was left out.
func withoutNulls(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (_ mcp.Result, err error) {
		var arguments map[string]json.RawMessage
		if call, ok := req.(*mcp.CallToolRequest); ok && call.Params != nil && json.Unmarshal(call.Params.Arguments, &arguments) == nil && arguments != nil {
			maps.DeleteFunc(arguments, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
			if call.Params.Arguments, err = json.Marshal(arguments); err != nil {
				return nil, err
			}
		}
		return next(ctx, method, req)
	}
}

func restrict(schema *jsonschema.Schema, choices []string) {
	for _, choice := range choices {
		schema.Enum = append(schema.Enum, choice)
	}
}

// failure is a result, not an error of the protocol, so that the model gets to read it.
func failure(err error) *mcp.CallToolResult {
	result := text(explain(err, maxText))
	result.IsError = true
	return result
}

// explain is an error for the model, in about n bytes.
func explain(err error, n int) string {
	problems := slices.Clone(diag.From(err))
	for i := range problems {
		problems[i].Location = nil // the user's files are not the agent's business
	}
	message := abridge(problems.Error(), n)
	if code := problems[0].Code; code == sdk.CodeDied || code == sdk.CodeExpired || code == sdk.CodeNotFound && strings.HasSuffix(problems[0].Summary, " is gone") {
		// The next call may succeed: the sandbox may be restarting, or its creation is retried.
		message += "\nIf the next call fails too, no tool can bring the sandbox back. Tell the user."
	}
	return message
}

func text(message string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: message}}}
}
