package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

const serviceOutputSize = 4096

// withServices adds the services that are containers to a guest's Runtime.
// Its other calls do not use the engine.
type withServices struct {
	sdk.GuestClient
	backend *backend
	ref     sdk.Ref
}

func (r withServices) StartService(ctx context.Context, req sdk.ServiceRequest) error {
	if !regexp.MustCompile(`^[A-Za-z0-9_-]+$`).MatchString(req.Name) {
		return sdk.Errorf(sdk.CodeInvalid, "%q cannot name a service; use letters, digits, _ and -", req.Name)
	}
	settings, err := parseServiceSettings(req.Settings, req.Image.Name)
	if err != nil {
		return err
	}
	e, x, err := r.backend.findRunning(ctx, r.ref)
	if err != nil {
		return err
	}
	if !settings.isContainer() {
		if err := e.eachService(ctx, serviceSelector(r.ref, req.Name), e.removeServiceContainer); err != nil {
			return err
		}
		return r.GuestClient.StartService(ctx, req)
	}
	// The image comes first, so that a wrong name leaves the old service running.
	s, err := r.backend.planService(ctx, e, x, req, settings)
	if err != nil {
		return err
	}
	if err := r.GuestClient.StopService(ctx, sdk.StopServiceRequest{Name: req.Name}); err != nil {
		return err
	}
	if err = r.backend.runService(ctx, e, s); err == nil {
		return nil
	}
	// A Destroy that ran meanwhile has not seen what was made after it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	switch _, now, findErr := r.backend.find(ctx, r.ref); {
	case sdk.CodeOf(findErr) == sdk.CodeNotFound:
		return errors.Join(notFoundAsDied(findErr), e.removeService(ctx, r.ref, req.Name))
	case findErr == nil && now.state != container.StateRunning:
		return sdk.Errorf(sdk.CodeDied, "the sandbox ended while service %s was starting", req.Name)
	}
	return err
}

func (r withServices) StopService(ctx context.Context, req sdk.StopServiceRequest) error {
	if err := r.GuestClient.StopService(ctx, req); err != nil {
		return err
	}
	e, err := r.backend.engine(ctx)
	if err != nil {
		return err
	}
	if req.Remove {
		return e.removeService(ctx, r.ref, req.Name)
	}
	return e.eachService(ctx, serviceSelector(r.ref, req.Name), e.stopService)
}

func (r withServices) KillAll(ctx context.Context) error {
	e, err := r.backend.engine(ctx)
	if err == nil {
		err = e.eachService(ctx, servicesOf(r.ref), func(ctx context.Context, id string) error { return e.endService(ctx, id, 0) })
	}
	return cmp.Or(r.GuestClient.KillAll(ctx), err)
}

func (r withServices) Services(ctx context.Context) ([]sdk.ServiceStatus, error) {
	statuses, err := r.GuestClient.Services(ctx)
	if err != nil {
		return nil, err
	}
	e, err := r.backend.engine(ctx)
	if err != nil {
		return nil, err
	}
	services, err := e.services(ctx, servicesOf(r.ref))
	if err != nil || len(services) == 0 {
		return statuses, err
	}
	_, x, err := r.backend.findRunning(ctx, r.ref)
	if err != nil {
		return nil, err
	}
	sandbox, err := e.details(ctx, x)
	if err != nil {
		return nil, notFoundAsDied(err)
	}
	for _, service := range services {
		if service.labels[labelStart] != startOf(sandbox) || service.state == container.StateCreated {
			continue
		}
		switch status, err := e.serviceStatus(ctx, service); {
		case err == nil:
			// The guest remembers a process that the container has replaced.
			statuses = append(slices.DeleteFunc(statuses, func(s sdk.ServiceStatus) bool { return s.Name == status.Name }), status)
		case sdk.CodeOf(err) != sdk.CodeNotFound:
			return nil, err
		}
	}
	slices.SortFunc(statuses, func(a, b sdk.ServiceStatus) int { return cmp.Compare(a.Name, b.Name) })
	return statuses, nil
}

func (e *engine) serviceStatus(ctx context.Context, service containerInfo) (sdk.ServiceStatus, error) {
	status := sdk.ServiceStatus{Name: service.labels[labelService], Revision: service.labels[labelRevision]}
	details, err := e.details(ctx, service)
	if err != nil {
		return status, err
	}
	status.Running, status.ExitCode = details.State.Running, details.State.ExitCode
	if logs, err := e.ContainerLogs(ctx, service.id, container.LogsOptions{ShowStdout: true, ShowStderr: true, Tail: "100"}); err == nil {
		defer logs.Close()
		output := bounded.Tail{Limit: serviceOutputSize}
		_, _ = stdcopy.StdCopy(&output, &output, logs) // not every log driver can be read
		status.Output = output.String()
	}
	return status, nil
}

func servicesOf(ref sdk.Ref) selector {
	return selector{labelID: ref.ID, labelOwner: ref.Owner, labelRole: roleService}
}

func serviceSelector(ref sdk.Ref, name string) selector {
	selected := servicesOf(ref)
	selected[labelService] = name
	return selected
}

// services leaves out a container that only inherits the labels.
func (e *engine) services(ctx context.Context, selected selector) ([]containerInfo, error) {
	return e.listContainers(ctx, selected, func(c container.Summary, x containerInfo) bool {
		return x.labels[labelRole] == roleService && slices.Contains(c.Names, "/"+x.reservation("").serviceName(x.labels[labelService]))
	})
}

// eachService acts on services' containers, all at once.
func (e *engine) eachService(ctx context.Context, selected selector, act func(ctx context.Context, id string) error) error {
	services, err := e.services(ctx, selected)
	var group errgroup.Group
	for _, service := range services {
		group.Go(func() error { return act(ctx, service.id) })
	}
	return cmp.Or(group.Wait(), err)
}

func (e *engine) stopService(ctx context.Context, id string) error {
	return e.endService(ctx, id, stopSeconds)
}

func (e *engine) endService(ctx context.Context, id string, graceSeconds int) error {
	err := e.ContainerStop(ctx, id, container.StopOptions{Timeout: &graceSeconds})
	if dockerclient.IsContainerGone(err) {
		return nil
	}
	return e.Wrap(err, "stopping the service in container %.12s", id)
}

// removeServiceContainer gives a service time to save its data, and removes its container.
func (e *engine) removeServiceContainer(ctx context.Context, id string) error {
	_ = e.stopService(ctx, id) // the removal kills it, or says why it cannot
	return e.removeContainer(ctx, id)
}

// limitServices gives a sandbox's running services its new limits.
func (e *engine) limitServices(ctx context.Context, ref sdk.Ref, limits sdk.Limits) error {
	return e.eachService(ctx, servicesOf(ref), func(ctx context.Context, id string) error {
		return e.limit(ctx, id, fmt.Sprintf("the service in container %.12s", id), limits)
	})
}
