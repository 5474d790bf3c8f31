package e2b

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

const (
	longestEvaluation = 10 << 20

	// interpreterTimeout is how long the interpreter gets to start.
	interpreterTimeout = time.Minute
)

// interpreter is the service on a sandbox's port 49999.
type interpreter struct {
	port
	trafficToken string
}

// kernel is one of the interpreter's contexts, which keeps its variables.
type kernel struct {
	ID       string `json:"id,omitempty"`
	Language string `json:"language"`
	Dir      string `json:"cwd"`
}

func (r *runtime) Interpret(ctx context.Context, req sdk.InterpretRequest) (evaluation sdk.Evaluation, err error) {
	if _, known := dialects[req.Language]; !known {
		return evaluation, sdk.Errorf(sdk.CodeUnsupported, "E2B's interpreter does not know %q", req.Language)
	}
	defer r.use(ctx, &err)()
	// This comes first because it fails on a paused sandbox, which Connect would resume.
	env, err := r.environment(ctx, req)
	if err != nil {
		return evaluation, err
	}
	service, err := r.interpreter(ctx)
	if err != nil {
		return evaluation, err
	}
	// Without the lock, another snippet could run between this one's cells.
	kernelLock, err := hostfs.MakeAndHold(ctx, filepath.Join(r.backend.journal.dir, "locks", "kernels", r.machine.ID+"-"+req.Language))
	if err != nil {
		return evaluation, err
	}
	defer kernelLock.ReleaseAndTidy()
	k, err := service.kernelFor(ctx, req.Language)
	if err != nil {
		return evaluation, err
	}
	return service.evaluate(ctx, k, env, req)
}

// interpreter connects to the service. This resumes a paused sandbox.
func (l *client) interpreter(ctx context.Context) (interpreter, error) {
	// Nothing else gives the traffic token, and sbx does not store it.
	access, err := l.backend.api.Connect(ctx, l.machine.ID, time.Second)
	if err != nil {
		return interpreter{}, l.explain(ctx, err)
	}
	return interpreter{port{l, envd.InterpreterPort}, access.TrafficToken}, nil
}

// dropKernels stops the kernels that kernelFor has started, if the template has an interpreter.
func (l *client) dropKernels(ctx context.Context) error {
	service, err := l.interpreter(ctx)
	if err != nil {
		return err
	}
	var kernels []kernel
	err = service.exchange(ctx, http.MethodGet, nil, &kernels)
	if refusal, ok := errors.AsType[*control.Refusal](err); ok && (refusal.PortClosed || refusal.Status == http.StatusNotFound) {
		return nil
	}
	for _, k := range kernels {
		if err == nil && k.Dir == workspace {
			var stream io.ReadCloser
			if stream, err = service.open(ctx, http.MethodDelete, "/contexts/"+url.PathEscape(k.ID), nil); err == nil {
				err = stream.Close()
			}
		}
	}
	return err
}

// environment is what a command would get on top of the template's variables.
func (r *runtime) environment(ctx context.Context, req sdk.InterpretRequest) (map[string]string, error) {
	var answer reply
	if err := r.run(ctx, subcommand{name: "environment", output: &answer}); err != nil {
		return nil, err
	}
	path, held, _ := strings.Cut(answer.text.String(), "\x00")
	env := map[string]string{}
	for entry := range strings.SplitSeq(held, "\x00") {
		if name, value, _ := strings.Cut(entry, "="); slices.Contains(req.Secrets, name) {
			env[name] = value
		}
	}
	for _, name := range req.Secrets {
		if _, ok := env[name]; !ok {
			return nil, errNoSecret(name)
		}
	}
	maps.Copy(env, req.Env)
	if own, ok := env["PATH"]; ok {
		path = own
	}
	if len(req.Path) > 0 {
		env["PATH"] = pathPrefix(req.Path) + path
	}
	return env, nil
}

// kernels lists the running kernels, first starting the interpreter if needed.
func (i interpreter) kernels(ctx context.Context) (kernels []kernel, err error) {
	isDown := func() bool {
		err = i.exchange(ctx, http.MethodGet, nil, &kernels)
		refusal, ok := errors.AsType[*control.Refusal](err)
		return ok && refusal.PortClosed
	}
	if !isDown() {
		return kernels, err
	}
	switch started, err := i.ask(ctx, "start_interpreter"); {
	case err != nil:
		return nil, fmt.Errorf("starting the code interpreter: %w", err)
	case !started:
		return nil, sdk.Errorf(sdk.CodeUnsupported, "the template runs no code interpreter")
	}
	for deadline := time.Now().Add(interpreterTimeout); isDown(); {
		if time.Now().After(deadline) {
			return nil, sdk.Errorf(sdk.CodeUnavailable, "the template's code interpreter has not started in %s; `journalctl -u jupyter -u code-interpreter` in the sandbox may say why", interpreterTimeout)
		}
		if err := sdk.Sleep(ctx, searchInterval); err != nil {
			return nil, err
		}
	}
	return kernels, err
}

// kernelFor finds or starts the language's kernel in the workspace. E2B's
// default ones run in the user's home.
func (i interpreter) kernelFor(ctx context.Context, language string) (kernel, error) {
	kernels, err := i.kernels(ctx)
	if err != nil {
		return kernel{}, err
	}
	if at := slices.IndexFunc(kernels, func(k kernel) bool { return k.Language == language && k.Dir == workspace }); at >= 0 {
		return kernels[at], nil
	}
	k := kernel{Language: language, Dir: workspace}
	err = i.exchange(ctx, http.MethodPost, k, &k)
	return k, err
}

// exchange makes a request about contexts.
func (i interpreter) exchange(ctx context.Context, method string, body, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, interpreterTimeout)
	defer cancel()
	stream, err := i.open(ctx, method, "/contexts", body)
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := json.NewDecoder(io.LimitReader(stream, largestMessage)).Decode(answer); err != nil {
		return i.explain(ctx, fmt.Errorf("reading the interpreter's contexts: %w", err))
	}
	return nil
}

func (i interpreter) open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, i.url(i.number)+path, &encoded)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if i.trafficToken != "" {
		request.Header.Set(envd.HeaderTrafficToken, i.trafficToken)
	}
	response, err := i.Do(request)
	if err != nil {
		return nil, i.explain(ctx, err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	refusal := control.ReadRefusal(response)
	if refusal.Status == http.StatusBadGateway && !refusal.PortClosed {
		return nil, i.explain(ctx, refusal)
	}
	return nil, fmt.Errorf("asking the code interpreter: %w", refusal)
}

func (i interpreter) execute(ctx context.Context, k kernel, code string, stdout, stderr io.Writer) (sdk.Evaluation, error) {
	stream, err := i.open(ctx, http.MethodPost, "/execute", map[string]string{"code": code, "context_id": k.ID})
	if err != nil {
		return sdk.Evaluation{}, err
	}
	// Closing the connection is what interrupts the kernel.
	defer stream.Close()
	evaluation, err := readEvaluation(stream, stdout, stderr)
	if errors.Is(err, errTruncated) {
		err = i.explain(ctx, err)
	}
	return evaluation, err
}

var errTruncated = errors.New("the interpreter's stream ended before the snippet did")

// readEvaluation reads the interpreter's stream, one JSON object a line.
func readEvaluation(stream io.Reader, stdout, stderr io.Writer) (sdk.Evaluation, error) {
	var evaluation sdk.Evaluation
	lines := bufio.NewReader(io.LimitReader(stream, longestEvaluation+1))
	for size := 0; ; {
		line, readErr := lines.ReadBytes('\n')
		if size += len(line); size > longestEvaluation {
			return sdk.Evaluation{}, sdk.Errorf(sdk.CodeInvalid, "the snippet's output and results exceed 10 MiB; have it write a file, and fetch that with `sbx cp`")
		}
		var head struct{ Type string }
		_ = json.Unmarshal(line, &head) // a line that is not JSON has no type
		var err error
		switch head.Type {
		case "end_of_execution":
			return evaluation, nil
		case "stdout":
			err = passText(line, stdout)
		case "stderr":
			err = passText(line, stderr)
		case "result":
			var result sdk.Display
			err = json.Unmarshal(line, &result)
			evaluation.Results = append(evaluation.Results, result)
		case "error":
			evaluation.Error = &sdk.Exception{}
			err = json.Unmarshal(line, evaluation.Error)
		case "number_of_executions":
			err = json.Unmarshal(line, &struct {
				Count *int `json:"execution_count"`
			}{&evaluation.ExecutionCount})
		}
		if err != nil {
			return sdk.Evaluation{}, fmt.Errorf("reading the interpreter's %s: %w", head.Type, err)
		}
		if readErr != nil {
			return sdk.Evaluation{}, fmt.Errorf("%w: %w", errTruncated, readErr)
		}
	}
}

func passText(line []byte, to io.Writer) error {
	var output struct{ Text string }
	if err := json.Unmarshal(line, &output); err != nil {
		return err
	}
	_, err := io.WriteString(to, output.Text)
	return err
}
