package e2b

import (
	"context"
	_ "embed" // for the script
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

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
	errorOutput := sdk.Excerpt{Limit: maxErrorOutput}
	starter := []string{"/bin/bash", "--norc", "-p", "-c", serviceScript, "sbx", serviceState(req.Name), serviceData(req.Name), req.Revision}
	result, err := r.Exec(ctx, sdk.ExecRequest{
		Argv: append(starter, argvOf(asked)...), Env: asked.Env, Secrets: asked.Secrets, Path: asked.Path,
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
