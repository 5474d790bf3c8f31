package sdk

import (
	"context"
	"encoding/json"
	"io"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Interpreter is a [Runtime] whose service runs snippets of code itself, and
// whose backend declares [CapInterpreter]. Elsewhere sbx runs them as commands.
type Interpreter interface {
	// Interpret runs a snippet in the workspace. An exception is reported in the
	// Evaluation, not as an error. Cancelling ctx interrupts the snippet.
	// [CodeUnsupported] means that this sandbox has no interpreter for the language, and
	// nothing has run.
	Interpret(ctx context.Context, req InterpretRequest) (Evaluation, error)
}

// InterpretRequest is one snippet.
type InterpretRequest struct {
	// Language is in lower case and in full: "javascript", never "js".
	Language string
	Source   string

	// These are as in [ExecRequest].
	Secrets        []string
	Env            map[string]string
	Path           []string
	Stdout, Stderr io.Writer
}

// Evaluation is the result of a snippet, apart from its output streams.
type Evaluation struct {
	Results []Display  `json:"results"`
	Error   *Exception `json:"error"`

	// ExecutionCount is the snippet's sequence number in its interpreter session.
	ExecutionCount int `json:"execution_count"`
}

// Display is one result, in each format that is available.
type Display struct {
	// Main is set for the value of the snippet's last expression.
	Main bool `json:"is_main_result"`

	Text       string `json:"text,omitempty"`
	HTML       string `json:"html,omitempty"`
	Markdown   string `json:"markdown,omitempty"`
	SVG        string `json:"svg,omitempty"`
	LaTeX      string `json:"latex,omitempty"`
	JavaScript string `json:"javascript,omitempty"`

	PNG  []byte `json:"png,omitempty"`
	JPEG []byte `json:"jpeg,omitempty"`
	PDF  []byte `json:"pdf,omitempty"`

	JSON  json.RawMessage `json:"json,omitempty"`
	Data  json.RawMessage `json:"data,omitempty"`
	Chart json.RawMessage `json:"chart,omitempty"`
	Extra json.RawMessage `json:"extra,omitempty"`
}

// Exception is what a snippet raised.
type Exception struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// maxEvaluation bounds what a plugin can make sbx hold in memory.
const maxEvaluation = 64 << 20

func (r *runtimeClient) Interpret(ctx context.Context, req InterpretRequest) (evaluation Evaluation, err error) {
	request := &pb.InterpretRequest{Target: r.target, Language: req.Language, Source: req.Source, Secrets: req.Secrets, Env: req.Env, Path: req.Path}
	var encoded []byte
	err = receiveAll(ctx, r.broken, r.service.Interpret, request, func(m *pb.InterpretResponse) error {
		switch event := m.GetEvent().(type) {
		case *pb.InterpretResponse_Stdout:
			return writeOutput(req.Stdout, event.Stdout)
		case *pb.InterpretResponse_Stderr:
			return writeOutput(req.Stderr, event.Stderr)
		}
		if encoded = append(encoded, m.GetEvaluation()...); len(encoded) > maxEvaluation {
			return Errorf(CodeInvalid, "the snippet's results are too large")
		}
		return nil
	})
	if err != nil {
		return evaluation, err
	}
	if err := json.Unmarshal(encoded, &evaluation); err != nil {
		return Evaluation{}, Errorf(CodeInternal, "the snippet's stream ended with no evaluation: %w", err)
	}
	return evaluation, nil
}

func (s *runtimeServer) Interpret(m *pb.InterpretRequest, stream grpc.ServerStreamingServer[pb.InterpretResponse]) error {
	if err := checkVariables(m.GetEnv()); err != nil {
		return err
	}
	runtime, err := s.connect(stream.Context(), m.GetTarget(), CapInterpreter)
	if err != nil {
		return err
	}
	defer runtime.Close()
	interpreter, ok := runtime.(Interpreter)
	if !ok {
		return Errorf(CodeUnsupported, "this sandbox has no interpreter of its own")
	}
	out := &sharedSender[pb.InterpretResponse]{stream: stream}
	defer out.close()
	evaluation, err := interpreter.Interpret(stream.Context(), InterpretRequest{
		Language: m.GetLanguage(), Source: m.GetSource(), Secrets: m.GetSecrets(), Env: m.GetEnv(), Path: m.GetPath(),
		Stdout: chunkWriter(func(chunk []byte) error {
			return out.send(&pb.InterpretResponse{Event: &pb.InterpretResponse_Stdout{Stdout: chunk}})
		}),
		Stderr: chunkWriter(func(chunk []byte) error {
			return out.send(&pb.InterpretResponse{Event: &pb.InterpretResponse_Stderr{Stderr: chunk}})
		}),
	})
	if err != nil {
		return err
	}
	return json.NewEncoder(chunkWriter(func(chunk []byte) error {
		return out.send(&pb.InterpretResponse{Event: &pb.InterpretResponse_Evaluation{Evaluation: chunk}})
	})).Encode(evaluation)
}
