package sandbox

import (
	"context"
	"crypto/rand"
	_ "embed" // for the Python driver
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// MaxSnippet leaves room for the rest of one message to a plugin.
	MaxSnippet = 2 << 20

	raisedExitCode   = 1
	notFoundExitCode = 127
)

//go:embed code.py
var pythonDriver string

// Snippet is code to run as a [Command].
type Snippet struct {
	Language, Source string

	// OutDir, if set, is where images among the results are saved.
	OutDir string
}

// SnippetResult is what a snippet gave.
type SnippetResult struct {
	sdk.Evaluation
	Files []string // the images that were saved
}

// language is how to run a snippet as a command.
type language struct {
	// forRules, followed by the source, is what exec rules see on every backend.
	forRules []string

	// argv reads the source from stdin. Without one, only a backend's own
	// interpreter will do.
	argv []string
}

func languages() map[string]language {
	return map[string]language{
		"python":     {[]string{"python3", "-c"}, []string{"python3", "-u", "-c", pythonDriver}},
		"javascript": {[]string{"node", "-e"}, []string{"node", "-"}},
		"typescript": {[]string{"node", "-e"}, []string{"node", "--input-type=module-typescript", "-"}},
		"bash":       {[]string{"bash", "-c"}, []string{"bash", "-c", `eval "$(cat)"`}},
		"sh":         {[]string{"sh", "-c"}, []string{"sh", "-c", `eval "$(cat)"`}},
		"r":          {[]string{"Rscript", "-e"}, []string{"Rscript", "-"}},
		"java":       {[]string{"jshell", "-"}, nil},
	}
}

// Languages lists what a snippet can be written in.
func Languages() []string { return slices.Sorted(maps.Keys(languages())) }

// LanguageOf returns the language that a name or a file's extension stands for.
func LanguageOf(name string) (string, bool) {
	name = strings.ToLower(name)
	if full, ok := map[string]string{"py": "python", "python3": "python", "js": "javascript", "node": "javascript", "ts": "typescript"}[name]; ok {
		return full, true
	}
	_, ok := languages()[name]
	return name, ok
}

// runSnippet uses the backend's own interpreter, or else the language's program.
func (s *Sandbox) runSnippet(ctx context.Context, req sdk.ExecRequest, snippet Snippet) (ended sdk.ExecResult, result *SnippetResult, err error) {
	if req.Started == nil {
		req.Started = func() {}
	}
	req.Started, result = sync.OnceFunc(req.Started), &SnippetResult{}
	ended, result.Evaluation, err = s.interpret(ctx, req, snippet)
	if sdk.CodeOf(err) == sdk.CodeUnsupported {
		ended, result.Evaluation, err = s.interpretByCommand(ctx, req, snippet)
	}
	if ended.Reason == sdk.ExitNormal && result.Error != nil {
		ended.ExitCode = raisedExitCode
	}
	if err == nil && snippet.OutDir != "" {
		result.Files, err = saveImages(snippet.OutDir, result.Results)
	}
	return ended, result, err
}

// interruption ends a snippet as a signal or a timeout would end a command.
type interruption struct{ sdk.ExecResult }

func (interruption) Error() string { return "the snippet was interrupted" }

// interpret uses the backend's own interpreter.
func (s *Sandbox) interpret(ctx context.Context, req sdk.ExecRequest, snippet Snippet) (ended sdk.ExecResult, evaluation sdk.Evaluation, err error) {
	var listening sync.WaitGroup
	defer listening.Wait() // so that a command that follows gets every signal
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	if req.Timeout > 0 {
		// A deadline would reach the plugin too, and if it passed there first, look like an outage.
		timedOut := interruption{sdk.ExecResult{ExitCode: sdk.TimeoutExitCode, Reason: sdk.ExitTimeout}}
		defer time.AfterFunc(req.Timeout, func() { interrupt(timedOut) }).Stop()
	}
	listening.Go(func() { interrupt(awaitInterruption(ctx, req.Signals)) })
	req.Started()

	err = s.useWithSecrets(ctx, func(runtime engine.Runtime) (err error) {
		evaluation, err = runtime.Interpret(ctx, sdk.InterpretRequest{
			Language: snippet.Language, Source: snippet.Source,
			Secrets: req.Secrets, Env: req.Env, Path: req.Path, Stdout: req.Stdout, Stderr: req.Stderr,
		})
		return err
	})
	if cause, ok := errors.AsType[interruption](context.Cause(ctx)); ok && err != nil {
		return cause.ExecResult, sdk.Evaluation{}, nil
	}
	return sdk.ExecResult{Reason: sdk.ExitNormal}, evaluation, err
}

func awaitInterruption(ctx context.Context, signals <-chan sdk.Signal) error {
	numbers := map[sdk.Signal]int{sdk.SignalHangup: 1, sdk.SignalInterrupt: 2, sdk.SignalQuit: 3, sdk.SignalKill: 9, sdk.SignalTerminate: 15}
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case signal, open := <-signals:
			if !open {
				signals = nil
			} else if number, ends := numbers[signal]; ends {
				return interruption{sdk.ExecResult{ExitCode: 128 + number, Reason: sdk.ExitSignal}}
			}
		}
	}
}

// interpretByCommand runs the language's own program, in a new process for each snippet.
func (s *Sandbox) interpretByCommand(ctx context.Context, req sdk.ExecRequest, snippet Snippet) (sdk.ExecResult, sdk.Evaluation, error) {
	evaluation, argv := sdk.Evaluation{ExecutionCount: 1}, languages()[snippet.Language].argv
	if argv == nil {
		return sdk.ExecResult{}, evaluation, diag.Errorf(sdk.CodeUnsupported, s.Record.Address.String()+" has no interpreter for "+snippet.Language,
			"Copy the file in with `sbx cp`, and run it with `sbx exec`.")
	}
	nonce := rand.Text()
	stderr := &reportSplitter{marker: []byte("\x00" + nonce), to: req.Stderr}
	req.Argv, req.Stdin, req.Stderr = argv, strings.NewReader(snippet.Source), stderr
	if snippet.Language == "python" {
		req.Argv = append(req.Argv, nonce)
	}
	ended, err := s.exec(ctx, req)
	if err = errors.Join(err, stderr.flush()); err != nil || ended.Reason != sdk.ExitNormal {
		return ended, evaluation, err
	}
	switch {
	case stderr.found:
		// A background child may write on after the report.
		err = json.NewDecoder(&stderr.report).Decode(&evaluation)
	case ended.ExitCode == notFoundExitCode && !s.canRun(ctx, req, argv[0]):
		err = diag.Errorf(sdk.CodeUnsupported, s.Record.Address.String()+" has no "+argv[0], "Use an image or template that has it, or install it in a setup step.")
	case ended.ExitCode != 0:
		evaluation.Error = &sdk.Exception{Name: "ExitStatus", Value: strconv.Itoa(ended.ExitCode)}
	}
	return ended, evaluation, err
}

// canRun distinguishes a missing interpreter from a snippet that exits with 127.
func (s *Sandbox) canRun(ctx context.Context, like sdk.ExecRequest, program string) bool {
	ended, err := s.exec(ctx, sdk.ExecRequest{Argv: []string{program, "--version"}, Env: like.Env, Path: like.Path, Timeout: sdk.KillGrace})
	return err != nil || ended.ExitCode != notFoundExitCode
}
