package e2b

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

//go:embed scripts/service.bash
var serviceScript string

// A service's state is in memory, and so ends with its processes. Its data is on the disk.
func serviceState(name string) string { return "/dev/shm/sbx-services/" + name }
func serviceData(name string) string  { return "/var/tmp/sbx-services/" + name }

func (r *runtime) StartService(ctx context.Context, req sdk.ServiceRequest) error {
	asked := req.Process
	if err := r.StopService(ctx, sdk.StopServiceRequest{Name: req.Name}); err != nil {
		return err
	}
	if len(req.Secrets) > 0 {
		if err := r.do(ctx, subcommand{name: "admit_secrets", args: slices.Collect(maps.Keys(req.Secrets))}); err != nil {
			return err
		}
	}
	env := map[string]string{}
	maps.Copy(env, asked.Env)
	maps.Copy(env, req.Secrets)
	errorOutput := sdk.Excerpt{Limit: maxErrorOutput}
	starter := []string{"/bin/bash", "--norc", "-p", "-c", serviceScript, "sbx", serviceState(req.Name)}
	starter = append(starter, cmp.Or(env[sdk.ServiceDataVariable], serviceData(req.Name)), req.Revision, strconv.FormatBool(req.RestartOnFailure))
	result, err := r.Exec(ctx, sdk.ExecRequest{
		Argv: append(starter, argvOf(asked)...), Dir: asked.Dir, Env: env, Secrets: asked.Secrets, Path: asked.Path,
		Stdout: io.Discard, Stderr: &errorOutput, Started: func() {},
	})
	if err != nil || result.ExitCode == 0 {
		return err
	}
	return r.failure(ctx, result, errorOutput.String())
}

func (r *runtime) StopService(ctx context.Context, req sdk.StopServiceRequest) (err error) {
	defer r.use(ctx, &err)()
	var mark sdk.Excerpt
	err = r.run(ctx, subcommand{name: "end_service", args: []string{serviceState(req.Name)}, output: &mark})
	if err == nil && regexp.MustCompile("^"+r.anyMark()+"$").MatchString(mark.String()) {
		err = r.kill(ctx, mark.String())
	}
	if err != nil || !req.Remove {
		return err
	}
	return r.run(ctx, subcommand{name: "remove_service", args: []string{serviceState(req.Name), serviceData(req.Name)}})
}

func (r *runtime) Services(ctx context.Context) (services []sdk.ServiceStatus, err error) {
	defer r.forgetIfDead(&err)
	listing := reply{limit: 2, fix: "; stop and start the sandbox"} // it must fit in one message to sbx
	if err := r.run(ctx, subcommand{name: "list_services", output: &listing}); err != nil {
		return nil, err
	}
	fields := strings.Split(strings.ToValidUTF8(listing.text.String(), "?"), "\x00")
	for ; len(fields) > 4; fields = fields[4:] {
		code, _ := strconv.Atoi(fields[2]) // empty while it runs
		services = append(services, sdk.ServiceStatus{Name: fields[0], Revision: fields[1], Running: fields[2] == "", ExitCode: code, Output: fields[3]})
	}
	slices.SortFunc(services, func(a, b sdk.ServiceStatus) int { return strings.Compare(a.Name, b.Name) })
	return services, nil
}

func errNotStarted(name string) error {
	return sdk.Errorf(sdk.CodeInvalid, "service %s has not been started", name)
}

// inService gives a command the folder and the variables of its service.
func (r *runtime) inService(ctx context.Context, req sdk.ExecRequest) (sdk.ExecRequest, error) {
	saved := reply{limit: 8}
	if err := r.run(ctx, subcommand{name: "service_environment", args: []string{serviceState(req.Service)}, output: &saved}); err != nil {
		return req, err
	}
	items := strings.Split(strings.TrimSuffix(saved.text.String(), "\x00"), "\x00")
	if items[0] == "" {
		return req, errNotStarted(req.Service)
	}
	env := map[string]string{}
	for _, entry := range items[1:] {
		// bash sets these for itself.
		if name, value, _ := strings.Cut(entry, "="); !slices.Contains([]string{"_", "PWD", "SHLVL"}, name) {
			env[name] = value
		}
	}
	maps.Copy(env, req.Env)
	if req.Env = env; !path.IsAbs(req.Dir) {
		req.Dir = path.Join(items[0], req.Dir)
	}
	return req, nil
}

// ReadService polls the journal, less often the longer it is quiet.
func (r *runtime) ReadService(ctx context.Context, req sdk.ReadJobRequest) (sdk.Job, error) {
	const shortestPause, longestPause = 50 * time.Millisecond, time.Second
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		services, err := r.Services(ctx)
		i := slices.IndexFunc(services, func(s sdk.ServiceStatus) bool { return s.Name == req.ID })
		if i < 0 {
			return sdk.Job{}, cmp.Or(err, errNotStarted(req.ID))
		}
		for before := int64(-1); req.Output != nil && req.Offset > before && err == nil; {
			before = req.Offset
			if req.Offset, err = r.readPart(ctx, req); req.Offset > before {
				pause = shortestPause
			}
		}
		if err != nil || !req.Follow || !services[i].Running {
			return services[i].Job(), err
		}
		if err := sdk.Sleep(ctx, pause); err != nil {
			return sdk.Job{}, err
		}
	}
}

// readPart passes on the next part of a service's journal, and returns the offset after it.
func (r *runtime) readPart(ctx context.Context, req sdk.ReadJobRequest) (next int64, err error) {
	defer r.forgetIfDead(&err)
	part := reply{limit: 2}
	err = r.run(ctx, subcommand{name: "read_service", args: []string{serviceState(req.ID), strconv.FormatInt(req.Offset, 10)}, output: &part})
	head, data, _ := strings.Cut(part.text.String(), "\x00")
	start, _ := strconv.ParseInt(head, 10, 64) // there is none if nothing is new
	if err != nil || data == "" || start < req.Offset {
		return req.Offset, err
	}
	if start > req.Offset {
		if err := req.Output(sdk.JobOutput{Offset: req.Offset, Dropped: start - req.Offset}); err != nil {
			return start, err
		}
	}
	return start + int64(len(data)), req.Output(sdk.JobOutput{Offset: start, Data: []byte(data)})
}
