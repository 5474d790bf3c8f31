package docker

import (
	"cmp"
	"context"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// serviceFolder is the [subcommand.ServiceInit.Folder]. It is a tmpfs, so neither a commit nor
// `docker cp` has the secrets there.
const serviceFolder = ownPath + "/service"

// visit starts a guest in a service's container, which ends when it is closed.
func (e *engine) visit(ctx context.Context, id, user string, command []string, v guest.Visit) (sdk.Guest, error) {
	conn, err := e.execGuest(ctx, id, user, slices.Concat(command, v.Args()))
	if err != nil {
		return nil, err
	}
	return sdk.DialGuest(conn)
}

func (e *engine) sendSecrets(ctx context.Context, id string, s servicePlan) error {
	visitor, err := e.visit(ctx, id, "", s.guest.command(), guest.Visit{})
	if err != nil {
		return err
	}
	defer visitor.Close()
	secrets := subcommand.ServiceSecrets{Args: s.Image.SecretArgs}
	for name, value := range s.Secrets {
		secrets.Env = append(secrets.Env, name+"="+value)
	}
	err = visitor.WriteFile(ctx, sdk.WriteRequest{Path: path.Join(serviceFolder, subcommand.ServiceSecretsFile), Mode: 0o600, Content: strings.NewReader(secrets.Encode())})
	if sdk.CodeOf(err) == sdk.CodeDied {
		return nil // the service may have got them and ended at once; its status tells
	}
	return err
}

// container returns nil for a service that is not a container of this start of the sandbox.
func (r withServices) container(ctx context.Context, name string) (*engine, *container.InspectResponse, error) {
	e, x, err := r.backend.findRunning(ctx, r.ref)
	if err != nil {
		return nil, nil, err
	}
	services, err := e.services(ctx, serviceSelector(r.ref, name))
	if err != nil || len(services) == 0 {
		return e, nil, err
	}
	sandbox, err := e.details(ctx, x)
	if err != nil || services[0].labels[labelStart] != startOf(sandbox) {
		return e, nil, notFoundAsDied(err)
	}
	details, err := e.details(ctx, services[0])
	return e, &details, err
}

func (r withServices) Exec(ctx context.Context, req sdk.ExecRequest) (result sdk.ExecResult, _ error) {
	name := req.Service
	if name == "" {
		return r.GuestClient.Exec(ctx, req)
	}
	e, service, err := r.container(ctx, name)
	switch {
	case err != nil:
		return result, err
	case service == nil:
		return r.GuestClient.Exec(ctx, req)
	case !service.State.Running:
		return result, sdk.Errorf(sdk.CodeInvalid, "service %s is not running: it exited with code %d", name, service.State.ExitCode)
	case !strings.Contains(strings.Join(service.Args, " "), serviceFolder):
		return result, sdk.Errorf(sdk.CodeUnsupported, "an older sbx started service %s, so no command can run in it; restart it", name)
	}
	// The sandbox's own guest does not see this command, and could end it as idle.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := r.Hold(ctx); err != nil {
		return result, err
	}
	result, err = e.execInService(ctx, *service, req)
	if sdk.CodeOf(err) == sdk.CodeDied {
		_, _, ended := r.backend.findRunning(ctx, r.ref)
		err = cmp.Or(ended, sdk.Errorf(sdk.CodeInvalid, "service %s ended before the command did: %v", name, err))
	}
	return result, err
}

func (e *engine) execInService(ctx context.Context, service container.InspectResponse, req sdk.ExecRequest) (result sdk.ExecResult, _ error) {
	command, user := guestCommand(service), req.User
	req.Service, req.User = "", ""
	visitor, err := e.visit(ctx, service.ID, "", command, guest.Visit{Folder: serviceFolder})
	if err != nil {
		return result, err
	}
	defer visitor.Close()
	if user == "" {
		return visitor.Exec(ctx, req)
	}
	// Only the engine can change the user, and only the service's own can read its variables.
	var environ strings.Builder
	if err := visitor.ReadFile(ctx, sdk.ReadRequest{Path: path.Join(serviceFolder, subcommand.ServiceEnvironFile), To: &bounded.Writer{To: &environ, Left: 4 << 20}}); err != nil {
		return result, err
	}
	env := origin{Env: strings.Split(strings.TrimSuffix(environ.String(), "\x00"), "\x00")}.variables()
	delete(env, "HOME")
	maps.Copy(env, req.Env)
	req.Env = env
	other, err := e.visit(ctx, service.ID, user, command, guest.Visit{})
	if err != nil {
		return result, sdk.Errorf(sdk.CodeInvalid, "running as %q: %v", user, err)
	}
	defer other.Close()
	return other.Exec(ctx, req)
}

func (r withServices) ReadJob(ctx context.Context, req sdk.ReadJobRequest) (job sdk.Job, _ error) {
	if !req.Service {
		return r.GuestClient.ReadJob(ctx, req)
	}
	e, service, err := r.container(ctx, req.ID)
	if err != nil {
		return job, err
	}
	if service == nil {
		return r.GuestClient.ReadJob(ctx, req)
	}
	status := sdk.ServiceStatus{Name: req.ID, Running: service.State.Running, ExitCode: service.State.ExitCode}
	output := req.Writer()
	if req.Follow && status.Running {
		// Asked first, since a restart of the service removes this container.
		exited, failed := e.ContainerWait(ctx, service.ID, container.WaitConditionNotRunning)
		if err := e.readLog(ctx, service.ID, true, output); err != nil {
			return job, err
		}
		select {
		case exit := <-exited:
			status.Running, status.ExitCode = false, int(exit.StatusCode)
			return status.Job(), nil
		case err := <-failed:
			return job, e.Wrap(err, "waiting for service %s", req.ID)
		}
	}
	return status.Job(), e.readLog(ctx, service.ID, false, output)
}

func (e *engine) readLog(ctx context.Context, id string, follow bool, to io.Writer) error {
	logs, err := e.ContainerLogs(ctx, id, container.LogsOptions{ShowStdout: true, ShowStderr: true, Follow: follow})
	if err != nil {
		return e.Wrap(err, "reading the log of container %.12s", id)
	}
	defer logs.Close()
	_, err = stdcopy.StdCopy(to, to, logs)
	return cmp.Or(ctx.Err(), err)
}
