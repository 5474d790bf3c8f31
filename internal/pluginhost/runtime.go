package pluginhost

import (
	"context"
	"fmt"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Runtime is what Connect and ConnectFiles of a [Manager]'s backend return. It has
// every optional call: where a plugin lacks one, the SDK falls back or answers
// [sdk.CodeUnsupported].
type Runtime interface {
	sdk.Runtime
	sdk.JobRunner
	sdk.Surveyor
	sdk.Interpreter
	sdk.UserSwitcher
}

// runtime validates answers and puts a deadline on calls. Commands and streams
// get none: they last as long as the caller's context.
type runtime struct {
	Runtime
	plugin string
}

func newRuntime(plugin string, connected sdk.Runtime) (Runtime, error) {
	full, ok := connected.(Runtime)
	if !ok {
		_ = connected.Close()
		return nil, fmt.Errorf("connecting through plugin %q: the SDK returned a %T, which lacks optional calls", plugin, connected)
	}
	return runtime{Runtime: full, plugin: plugin}, nil
}

func (r runtime) do(ctx context.Context, deadline time.Duration, doing string, do func(context.Context) error) error {
	_, err := withDeadline(ctx, deadline, r.plugin, doing, func(ctx context.Context) (struct{}, error) { return struct{}{}, do(ctx) })
	return err
}

func (r runtime) Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	return validated(r.plugin, validateExit)(r.Runtime.Exec(ctx, req))
}

func (r runtime) FilesAs(ctx context.Context, user string) (sdk.Files, error) {
	files, err := withDeadline(ctx, queryDeadline, r.plugin, "look up a user", func(ctx context.Context) (sdk.Files, error) { return r.Runtime.FilesAs(ctx, user) })
	if err != nil {
		return nil, err
	}
	switched, ok := files.(sdk.Runtime)
	if !ok {
		return nil, fmt.Errorf("changing the user through plugin %q: the SDK returned a %T", r.plugin, files)
	}
	return newRuntime(r.plugin, switched)
}

func (r runtime) Stat(ctx context.Context, req sdk.StatRequest) (sdk.FileInfo, error) {
	return withDeadline(ctx, queryDeadline, r.plugin, "describe a file", func(ctx context.Context) (sdk.FileInfo, error) { return r.Runtime.Stat(ctx, req) })
}

func (r runtime) ReadDir(ctx context.Context, req sdk.PathRequest) ([]sdk.FileInfo, error) {
	return withDeadline(ctx, changeDeadline, r.plugin, "list a folder", func(ctx context.Context) ([]sdk.FileInfo, error) {
		return validated(r.plugin, validateEntries)(r.Runtime.ReadDir(ctx, req))
	})
}

func (r runtime) Survey(ctx context.Context, req sdk.SurveyRequest) (sdk.Survey, error) {
	return withDeadline(ctx, buildDeadline, r.plugin, "survey files", func(ctx context.Context) (sdk.Survey, error) {
		return r.Runtime.Survey(ctx, req)
	})
}

func (r runtime) SetSecrets(ctx context.Context, req sdk.SetSecretsRequest) error {
	return r.do(ctx, queryDeadline, "pass on secrets", func(ctx context.Context) error { return r.Runtime.SetSecrets(ctx, req) })
}

func (r runtime) KillAll(ctx context.Context) error {
	return r.do(ctx, queryDeadline, "end all processes", r.Runtime.KillAll)
}

func (r runtime) MakeDir(ctx context.Context, req sdk.PathRequest) error {
	return r.do(ctx, queryDeadline, "make a folder", func(ctx context.Context) error { return r.Runtime.MakeDir(ctx, req) })
}

func (r runtime) Move(ctx context.Context, req sdk.MoveRequest) error {
	return r.do(ctx, changeDeadline, "move a file", func(ctx context.Context) error { return r.Runtime.Move(ctx, req) })
}

func (r runtime) Remove(ctx context.Context, req sdk.RemoveRequest) error {
	return r.do(ctx, buildDeadline, "remove files", func(ctx context.Context) error { return r.Runtime.Remove(ctx, req) })
}

func (r runtime) StartService(ctx context.Context, req sdk.ServiceRequest) error {
	return r.do(ctx, buildDeadline, "start a service", func(ctx context.Context) error { return r.Runtime.StartService(ctx, req) })
}

func (r runtime) StopService(ctx context.Context, req sdk.StopServiceRequest) error {
	return r.do(ctx, changeDeadline, "stop a service", func(ctx context.Context) error { return r.Runtime.StopService(ctx, req) })
}

func (r runtime) StartJob(ctx context.Context, req sdk.JobRequest) error {
	return r.do(ctx, changeDeadline, "start a job", func(ctx context.Context) error { return r.Runtime.StartJob(ctx, req) })
}

func (r runtime) Jobs(ctx context.Context) ([]sdk.Job, error) {
	return withDeadline(ctx, queryDeadline, r.plugin, "list jobs", r.Runtime.Jobs)
}

func (r runtime) SignalJob(ctx context.Context, req sdk.SignalJobRequest) error {
	return r.do(ctx, changeDeadline, "signal a job", func(ctx context.Context) error { return r.Runtime.SignalJob(ctx, req) })
}

func (r runtime) Services(ctx context.Context) ([]sdk.ServiceStatus, error) {
	return withDeadline(ctx, queryDeadline, r.plugin, "list services", r.Runtime.Services)
}
