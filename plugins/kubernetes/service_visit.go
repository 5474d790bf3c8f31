package main

import (
	"cmp"
	"context"
	"io"

	corev1 "k8s.io/api/core/v1"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// currentRun is nil for a service that is not a container.
func (x sandboxPod) currentRun(service string) (current *serviceRun) {
	for _, run := range x.runsOf(service) {
		if !run.removed && run.started() {
			current = &run
		}
	}
	return current
}

func (r withServices) Exec(ctx context.Context, req sdk.ExecRequest) (result sdk.ExecResult, _ error) {
	name := req.Service
	if name == "" {
		return r.GuestClient.Exec(ctx, req)
	}
	c, x, err := r.backend.findRunning(ctx, r.ref)
	if err != nil {
		return result, err
	}
	run := x.currentRun(name)
	if run == nil {
		return r.GuestClient.Exec(ctx, req)
	}
	if end := run.state.Terminated; end != nil {
		return result, sdk.Errorf(sdk.CodeInvalid, "service %s is not running: it exited with code %d", name, end.ExitCode)
	}
	// The sandbox's own guest does not see this command, and could end it as idle.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := r.Hold(ctx); err != nil {
		return result, err
	}
	visitor, err := c.execGuest(ctx, x, run.Name, guest.Visit{}.Args())
	if err == nil {
		defer visitor.Close()
		req.Service = ""
		result, err = visitor.Exec(ctx, req)
	}
	if sdk.CodeOf(err) == sdk.CodeDied {
		_, _, ended := r.backend.findRunning(ctx, r.ref)
		err = cmp.Or(ended, sdk.Errorf(sdk.CodeInvalid, "service %s ended before the command did: %v", name, err))
	}
	return result, err
}

func (r withServices) ReadJob(ctx context.Context, req sdk.ReadJobRequest) (job sdk.Job, _ error) {
	if !req.Service {
		return r.GuestClient.ReadJob(ctx, req)
	}
	c, x, err := r.backend.findRunning(ctx, r.ref)
	if err != nil {
		return job, err
	}
	run := x.currentRun(req.ID)
	if run == nil {
		return r.GuestClient.ReadJob(ctx, req)
	}
	log, err := c.openLog(ctx, x, &corev1.PodLogOptions{Container: run.Name, Follow: req.Follow})
	if err != nil {
		return job, c.wrap(err, "get", "pods/log")
	}
	defer log.Close()
	if _, err := io.Copy(req.Writer(), log); err != nil {
		return job, cmp.Or(ctx.Err(), err)
	}
	if req.Follow {
		// The log ends before the pod's status says why.
		if err := c.awaitExit(ctx, x, run.Name); err != nil {
			return job, err
		}
		if _, x, err = r.backend.findRunning(ctx, r.ref); err != nil {
			return job, err
		}
	}
	status := sdk.ServiceStatus{Name: req.ID, Running: true}
	if end := x.state(run.Name).Terminated; end != nil {
		status.Running, status.ExitCode = false, int(end.ExitCode)
	}
	return status.Job(), nil
}

func (c *cluster) openLog(ctx context.Context, x sandboxPod, options *corev1.PodLogOptions) (io.ReadCloser, error) {
	return c.core.Get().Namespace(c.namespace).Resource("pods").Name(x.Name).SubResource("log").VersionedParams(options, c.parameters).Stream(ctx)
}
