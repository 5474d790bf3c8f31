package conformance_test

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sbx-provisioner/sbx/sdk"
)

type faultyRuntime struct {
	sdk.GuestClient
	backend *faultyBackend
	ref     sdk.Ref
	fault   string
}

func (r faultyRuntime) Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	switch r.fault {
	case "merges-streams":
		req.Stderr = req.Stdout
	case "holds-output-back":
		return r.execBuffered(ctx, req)
	case "drops-late-output":
		req.Argv = endingWithItsChildren(req.Argv)
	case "never-merges":
		req.MergeOutput = false
	case "never-pauses":
		req.Pauses = nil
	case "gives-streams-no-names":
		for i, arg := range req.Argv {
			req.Argv[i] = strings.NewReplacer("/dev/stderr", "/dev/fd/9", "touch /dev/null", "touch /dev").Replace(arg)
		}
	case "drops-colours":
		delete(req.Env, "COLORTERM")
	case "passes-secrets-as-arguments":
		if len(req.Secrets) > 0 {
			req.Argv = append(req.Argv, r.backend.secretsOf(r.ref))
		}
	case "runs-one-command-at-a-time":
		defer r.backend.commands.Add(-1)
		if r.backend.commands.Add(1) > 1 {
			return sdk.ExecResult{}, sdk.Errorf(sdk.CodeInternal, "the sandbox is busy")
		}
	case "leaks-its-environment":
		if req.Env == nil {
			break
		}
		for _, variable := range os.Environ() {
			name, value, _ := strings.Cut(variable, "=")
			req.Env[name] = value
		}
	case "kills-only-the-shell":
		// Heartbeats ignore HUP, and the shell does not.
		signals, sent := req.Signals, make(chan sdk.Signal, 1)
		req.Signals = sent
		go func() {
			select {
			case <-signals:
				sent <- sdk.SignalHangup
			case <-ctx.Done():
			}
		}()
	}
	result, err := r.GuestClient.Exec(ctx, req)
	switch {
	case r.fault == "waits-for-a-frozen-guest" && sdk.CodeOf(err) == sdk.CodeUnavailable:
		<-ctx.Done()
	case r.fault == "reads-a-freeze-as-death" && sdk.CodeOf(err) == sdk.CodeUnavailable:
		err = sdk.Errorf(sdk.CodeDied, "the sandbox has ended")
	case r.fault == "kills-only-the-shell" && result.Reason == sdk.ExitSignal:
		result.ExitCode = 128 + 9
	case r.fault == "reads-death-as-success" && sdk.CodeOf(err) == sdk.CodeDied:
		return sdk.ExecResult{Reason: sdk.ExitNormal}, nil
	}
	return result, err
}

// execBuffered gives a command's output once it has exited.
func (r faultyRuntime) execBuffered(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	if strings.Contains(strings.Join(req.Argv, " "), "name? ") {
		req.Timeout = time.Millisecond // spares the test the suite's wait for a prompt
	}
	var held strings.Builder
	stdout := req.Stdout
	req.Stdout = &held
	result, err := r.GuestClient.Exec(ctx, req)
	if err == nil && result.Reason == sdk.ExitNormal {
		_, err = io.WriteString(stdout, held.String())
	}
	return result, err
}

// endingWithItsChildren runs a command whose process group writes nothing after its exit.
func endingWithItsChildren(argv []string) []string {
	return append([]string{"sh", "-c", `"$@"; code=$?; trap '' TERM; kill 0; exit $code`, "sh"}, argv...)
}

const python = "/usr/bin/python3"

// Interpret gives localproc just enough of an interpreter for the faults of one.
func (r faultyRuntime) Interpret(ctx context.Context, req sdk.InterpretRequest) (sdk.Evaluation, error) {
	if _, restarted := r.backend.started.Load(r.ref.ID); restarted && r.fault == "starts-its-interpreter-once" {
		return sdk.Evaluation{}, sdk.Errorf(sdk.CodeUnavailable, "the interpreter is not running")
	}
	if r.fault == "pastes-variables-into-snippets" {
		for name, value := range req.Env {
			req.Source = fmt.Sprintf("import os; os.environ['%s'] = '%s'\n%s", name, value, req.Source)
		}
	}
	var traceback sdk.Excerpt
	result, err := r.GuestClient.Exec(ctx, sdk.ExecRequest{
		Argv: []string{python, "-X", "utf8", "-c", req.Source}, Env: req.Env, Stdout: req.Stdout, Stderr: &traceback,
	})
	if result.ExitCode != 0 {
		return sdk.Evaluation{Error: &sdk.Exception{Traceback: traceback.String()}}, err
	}
	return sdk.Evaluation{}, err
}

func (r faultyRuntime) Survey(ctx context.Context, req sdk.SurveyRequest) (sdk.Survey, error) {
	survey, err := r.GuestClient.Survey(ctx, req)
	switch r.fault {
	case "surveys-no-dotfiles":
		for folder, entries := range survey.Folders {
			survey.Folders[folder] = slices.DeleteFunc(entries, func(e sdk.FileInfo) bool { return e.Name[0] == '.' })
		}
	case "stamps-by-size-and-time":
		for _, entries := range survey.Folders {
			r.stamped(entries...)
		}
	case "cuts-contents-short":
		for path, content := range survey.Contents {
			survey.Contents[path] = content[:min(len(content), 4096)]
		}
	case "digests-names":
		for path := range survey.Digests {
			survey.Digests[path] = sha256.Sum256([]byte(path))
		}
	}
	return survey, err
}

func (r faultyRuntime) Stat(ctx context.Context, req sdk.StatRequest) (sdk.FileInfo, error) {
	info, err := r.GuestClient.Stat(ctx, req)
	return r.stamped(info)[0], err
}

func (r faultyRuntime) ReadDir(ctx context.Context, req sdk.PathRequest) ([]sdk.FileInfo, error) {
	entries, err := r.GuestClient.ReadDir(ctx, req)
	return r.stamped(entries...), err
}

func (r faultyRuntime) stamped(entries ...sdk.FileInfo) []sdk.FileInfo {
	for i, e := range entries {
		if r.fault == "stamps-by-size-and-time" {
			entries[i].Stamp = uint64(e.Size + e.ModTime.UnixNano())
		}
	}
	return entries
}

// hostReader reads a workspace's files where they lie on this machine.
type hostReader struct {
	sdk.Runtime
	sandbox sdk.Sandbox
}

func (r hostReader) ReadFile(ctx context.Context, req sdk.ReadRequest) error {
	content, err := os.ReadFile(filepath.Join(r.sandbox.HostPath, req.Path))
	if err != nil {
		return r.Runtime.ReadFile(ctx, req)
	}
	_, err = req.To.Write(content)
	return err
}

func (r faultyRuntime) KillAll(ctx context.Context) error {
	if r.fault == "spares-processes" {
		return nil
	}
	return r.GuestClient.KillAll(ctx)
}

func (r faultyRuntime) WriteFile(ctx context.Context, req sdk.WriteRequest) error {
	if r.fault == "truncates-before-writing" {
		_ = r.GuestClient.WriteFile(ctx, sdk.WriteRequest{Path: req.Path, Content: strings.NewReader("")})
	}
	if r.fault == "hides-failed-writes" {
		_ = r.GuestClient.WriteFile(ctx, req)
		return nil
	}
	if r.fault == "writes-by-renaming" {
		draft := sdk.WriteRequest{Path: req.Path + ".new", Mode: req.Mode, Content: req.Content}
		return cmp.Or(r.GuestClient.WriteFile(ctx, draft), r.GuestClient.Move(ctx, sdk.MoveRequest{From: draft.Path, To: req.Path}))
	}
	return r.GuestClient.WriteFile(ctx, req)
}

func (r faultyRuntime) Move(ctx context.Context, req sdk.MoveRequest) error {
	if r.fault == "crashes-on-move" {
		os.Exit(3)
	}
	return r.GuestClient.Move(ctx, req)
}

func (r faultyRuntime) Remove(ctx context.Context, req sdk.RemoveRequest) error {
	if r.fault == "removes-by-path" {
		found, _ := r.backend.Inspect(ctx, r.ref)
		if err := walkByPath(filepath.Join(found.HostPath, req.Paths[0])); err != nil {
			return err
		}
	}
	return r.GuestClient.Remove(ctx, req)
}

func walkByPath(top string) error {
	return filepath.WalkDir(top, func(_ string, _ fs.DirEntry, err error) error { return err })
}

func (r faultyRuntime) Listen(ctx context.Context, req sdk.ListenRequest) (sdk.Listener, error) {
	listener, err := r.GuestClient.Listen(ctx, req)
	if err == nil && r.fault == "carries-few-connections" {
		listener = &narrowListener{Listener: listener}
	}
	return listener, err
}

// narrowListener turns clients away while 256 of its connections are open.
type narrowListener struct {
	sdk.Listener
	open atomic.Int32
}

func (l *narrowListener) Accept() (sdk.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if counted := (countedConn{conn, &l.open}); l.open.Add(1) <= 256 {
			return counted, nil
		} else if err := counted.Close(); err != nil {
			return nil, err
		}
	}
}

type countedConn struct {
	sdk.Conn
	open *atomic.Int32
}

func (c countedConn) Close() error {
	c.open.Add(-1)
	return c.Conn.Close()
}

func (r faultyRuntime) SetSecrets(ctx context.Context, req sdk.SetSecretsRequest) (err error) {
	r.backend.secrets.Store(r.ref.ID, req.Secrets)
	switch text := fmt.Sprint(req.Secrets); r.fault {
	case "labels-with-secrets":
		err = r.backend.label(r.ref.ID, text)
	case "saves-secrets":
		err = os.WriteFile(filepath.Join(r.backend.home, "saved-secrets"), []byte(text), 0o600)
	case "logs-secrets":
		hclog.Default().Debug("setting secrets", "secrets", text)
	}
	if err != nil {
		return err
	}
	return r.GuestClient.SetSecrets(ctx, req)
}

func (r faultyRuntime) StartService(ctx context.Context, req sdk.ServiceRequest) error {
	r.backend.services.Store(r.ref.ID, req)
	req.RestartOnFailure = req.RestartOnFailure && r.fault != "never-restarts-services"
	if r.fault == "starts-services-anywhere" {
		req.Process.Dir = ""
	}
	if r.fault == "wipes-service-data" {
		_ = r.GuestClient.StopService(ctx, sdk.StopServiceRequest{Name: req.Name, Remove: true})
	}
	return r.GuestClient.StartService(ctx, req)
}

func (r faultyRuntime) StopService(ctx context.Context, req sdk.StopServiceRequest) error {
	if r.fault == "kills-services-unasked" {
		_ = r.KillAll(ctx)
	}
	return r.GuestClient.StopService(ctx, req)
}

func (r faultyRuntime) Services(ctx context.Context) ([]sdk.ServiceStatus, error) {
	services, err := r.GuestClient.Services(ctx)
	if r.fault == "loses-service-exit-codes" {
		for i := range services {
			services[i].ExitCode = 0
		}
	}
	return services, err
}

func (r faultyRuntime) StartJob(ctx context.Context, req sdk.JobRequest) error {
	if r.fault == "drops-late-output" {
		req.Process.Argv = endingWithItsChildren(req.Process.Argv)
	}
	return r.GuestClient.StartJob(ctx, req)
}

func (r faultyRuntime) ReadJob(ctx context.Context, req sdk.ReadJobRequest) (sdk.Job, error) {
	if r.fault == "replays-jobs-from-the-start" {
		req.Offset = 0
	}
	job, err := r.GuestClient.ReadJob(ctx, req)
	if r.fault == "loses-job-exit-codes" {
		job.Result.ExitCode = 0
	}
	return job, err
}

func (r faultyRuntime) Dial(ctx context.Context, req sdk.DialRequest) (sdk.Conn, error) {
	if r.fault == "dials-the-next-port" {
		req.Port++
	}
	conn, err := r.GuestClient.Dial(ctx, req)
	if err == nil && r.fault == "drops-half-closes" {
		conn = closesWhole{conn}
	}
	return conn, err
}

type closesWhole struct{ sdk.Conn }

func (c closesWhole) CloseWrite() error { return c.Close() }
