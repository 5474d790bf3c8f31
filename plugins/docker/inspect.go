package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// containerInfo is one of a sandbox's containers. There are two only during an update,
// and then the later one has all the files.
type containerInfo struct {
	id     string
	labels map[string]string
	mounts []container.MountPoint
	state  container.ContainerState
}

func (x containerInfo) ref() sdk.Ref {
	return sdk.Ref{ID: x.labels[labelID], Owner: x.labels[labelOwner]}
}

func (x containerInfo) reservation(image string) reservation {
	return reservation{ref: x.ref(), name: x.labels[labelName], image: image}
}

func (x containerInfo) generation() int {
	number, _ := strconv.Atoi(x.labels[labelGeneration]) // zero for a helper
	return number
}

func (x containerInfo) origin() (o origin, err error) {
	if err := json.Unmarshal([]byte(x.labels[labelOrigin]), &o); err != nil {
		return o, fmt.Errorf("reading the label %s of container %.12s: %w", labelOrigin, x.id, err)
	}
	return o, nil
}

func (x containerInfo) created() time.Time {
	created, _ := time.Parse(time.RFC3339Nano, x.labels[labelCreated]) // zero for a helper
	return created
}

func (x containerInfo) expiry() sdk.Expiry {
	var lifetime sdk.Lifetime
	_ = json.Unmarshal([]byte(x.labels[labelLifetime]), &lifetime) // none for a helper
	return lifetime.From(x.created())
}

func hasExpired(state *container.State) bool {
	return !state.Running && state.ExitCode == guest.ExitExpired
}

func errExpired(x containerInfo) error {
	return sdk.Errorf(sdk.CodeExpired, "sandbox %s has expired", x.labels[labelID])
}

// hasVolume includes covered volumes; see blueprint.covered.
func (x containerInfo) hasVolume(name string) bool {
	return slices.ContainsFunc(x.mounts, func(m container.MountPoint) bool { return m.Name == name }) ||
		slices.Contains(strings.Fields(x.labels[labelCovered]), name)
}

// isSandbox is false for a container that only inherits the labels, from a
// commit that somebody made by hand.
func (x containerInfo) isSandbox() bool {
	return x.labels[labelRole] == roleSandbox && x.hasVolume(workspaceVolume(x.labels[labelID]))
}

// sandboxContainers lists the containers of sandboxes and their helpers, the latest
// generation first.
func (e *engine) sandboxContainers(ctx context.Context, selected selector) ([]containerInfo, error) {
	return e.listContainers(ctx, selected, func(_ container.Summary, x containerInfo) bool {
		return x.isSandbox() || x.labels[labelRole] == roleHelper
	})
}

func (e *engine) listContainers(ctx context.Context, selected selector, wanted func(container.Summary, containerInfo) bool) ([]containerInfo, error) {
	listed, err := e.listCreated(ctx, selected)
	var containers []containerInfo
	for _, c := range listed {
		x := containerInfo{id: c.ID, labels: c.Labels, mounts: c.Mounts, state: c.State}
		if selected.matches(c.Labels) && wanted(c, x) {
			containers = append(containers, x)
		}
	}
	slices.SortFunc(containers, func(a, b containerInfo) int { return cmp.Compare(b.generation(), a.generation()) })
	return containers, e.Wrap(err, "listing containers")
}

func notFound(id string) error {
	return sdk.Errorf(sdk.CodeNotFound, "the engine has no container for sandbox %s", id)
}

// find is locate, but waits for a snapshot that has paused the container.
func (b *backend) find(ctx context.Context, ref sdk.Ref) (*engine, containerInfo, error) {
	e, x, err := b.locate(ctx, ref)
	if err == nil {
		x, err = b.resumeAfterSnapshot(ctx, ctx, e, x)
	}
	return e, x, err
}

// locate returns the container that a sandbox is in now.
func (b *backend) locate(ctx context.Context, ref sdk.Ref) (*engine, containerInfo, error) {
	e, err := b.engine(ctx)
	if err != nil {
		return nil, containerInfo{}, err
	}
	containers, err := e.sandboxContainers(ctx, selector{labelID: ref.ID, labelOwner: ref.Owner, labelRole: roleSandbox})
	if len(containers) == 0 {
		return nil, containerInfo{}, cmp.Or(err, notFound(ref.ID))
	}
	return e, containers[0], nil
}

// details inspects a container that was listed.
func (e *engine) details(ctx context.Context, x containerInfo) (container.InspectResponse, error) {
	details, err := e.ContainerInspect(ctx, x.id)
	if dockerclient.IsContainerGone(err) || err == nil && details.State.Status == container.StateRemoving {
		return details, notFound(x.labels[labelID])
	}
	return details, e.Wrap(err, "inspecting container %.12s", x.id)
}

// running describes a container that is known to run.
func (e *engine) running(x containerInfo) sdk.Sandbox {
	sandbox := sdk.Sandbox{ID: x.labels[labelID], BackendID: fmt.Sprintf("%.12s", x.id), Name: x.labels[labelName], Status: sdk.StatusRunning, WorkspacePath: x.workspace()}
	sandbox.CreatedAt, sandbox.ExpiresAt, sandbox.HostPath = x.created(), x.expiry().At, x.labels[labelMount]
	sandbox.Ports = x.endpoints(e.Endpoint)
	switch o, err := x.origin(); {
	case err != nil: // with no fingerprint, no replacement is planned
	case o.Build != "":
		sandbox.Fingerprints = map[string]string{"build": o.Build}
	default:
		sandbox.Fingerprints = map[string]string{"image": o.Image}
	}
	return sandbox
}

func (e *engine) describe(ctx context.Context, x containerInfo) (sdk.Sandbox, error) {
	sandbox := e.running(x)
	if x.state == container.StateRunning {
		return sandbox, nil
	}
	details, err := e.details(ctx, x)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	sandbox.Status, sandbox.Cause, sandbox.Detail = interpret(details.State)
	if finished, err := time.Parse(time.RFC3339Nano, details.State.FinishedAt); err == nil && sandbox.Cause == sdk.CauseExpired {
		sandbox.ExpiresAt = finished
	}
	return sandbox, nil
}

// report is describe, with what only the guest shows: the time that an idle
// sandbox has left, or that the guest is frozen.
func (b *backend) report(ctx context.Context, e *engine, x containerInfo) (sdk.Sandbox, error) {
	noWait, cancel := context.WithCancel(ctx)
	cancel()
	now, err := b.resumeAfterSnapshot(ctx, noWait, e, x)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	sandbox, err := e.describe(ctx, now)
	switch {
	case sandbox.Status != sdk.StatusRunning || x.state == container.StatePaused:
	case b.hostDirOf(x.ref()).guestStopped():
		sandbox.Detail = "its guest is frozen: a signal has stopped it"
	default:
		// Less than relayTimeout, so that a frozen guest does not hold up a listing.
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		sandbox.ExpiresAt = x.expiry().Deadline(ctx, func() (sdk.Guest, error) { return b.guest(ctx, x.ref()) })
	}
	return sandbox, err
}

func interpret(state *container.State) (sdk.Status, sdk.Cause, string) {
	const killed, lost = 128 + 9, 255
	switch {
	case state.Status == container.StateRunning:
		return sdk.StatusRunning, "", ""
	case state.Dead:
		return sdk.StatusFailed, "", "the engine could not finish removing its container"
	case state.Status == container.StatePaused:
		return sdk.StatusStopped, sdk.CauseRequested, "its container is paused"
	case state.Error != "":
		return sdk.StatusStopped, sdk.CauseCrashed, "its container could not start: " + state.Error
	case state.Status == container.StateCreated:
		return sdk.StatusStopped, "", "its container has not been started"
	case hasExpired(state):
		return sdk.StatusStopped, sdk.CauseExpired, ""
	case state.ExitCode == 0:
		// First, since the engine also sets OOMKilled when only a command was killed.
		return sdk.StatusStopped, sdk.CauseRequested, "its container was stopped, or the engine was shut down"
	case state.OOMKilled:
		return sdk.StatusStopped, sdk.CauseOutOfMemory, "it ran out of memory"
	case state.ExitCode == killed:
		return sdk.StatusStopped, sdk.CauseCrashed, "its container was killed"
	case state.ExitCode == lost:
		return sdk.StatusStopped, sdk.CauseCrashed, "the engine or its machine went down"
	default:
		return sdk.StatusStopped, sdk.CauseCrashed, fmt.Sprintf("its guest exited with status %d", state.ExitCode)
	}
}

func (b *backend) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	for vanished := ""; ; {
		e, x, err := b.locate(ctx, ref)
		if err != nil {
			return sdk.Sandbox{}, err
		}
		// An update may have replaced the container between the two calls.
		sandbox, err := b.report(ctx, e, x)
		if sdk.CodeOf(err) != sdk.CodeNotFound || x.id == vanished {
			return sandbox, err
		}
		vanished = x.id
	}
}

func (b *backend) List(ctx context.Context, req sdk.ListRequest) ([]sdk.Sandbox, error) {
	e, err := b.engine(ctx)
	if err != nil {
		return nil, err
	}
	containers, err := e.sandboxContainers(ctx, selector{labelOwner: req.Owner, labelRole: roleSandbox})
	if err != nil {
		return nil, err
	}
	var sandboxes []sdk.Sandbox
	seen := map[string]bool{}
	for _, x := range containers {
		if seen[x.labels[labelID]] {
			continue
		}
		switch sandbox, err := b.report(ctx, e, x); {
		case err == nil:
			sandboxes, seen[sandbox.ID] = append(sandboxes, sandbox), true
		case sdk.CodeOf(err) != sdk.CodeNotFound:
			return nil, err
		}
	}
	return sandboxes, nil
}

func (b *backend) Wait(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	for {
		e, x, err := b.find(ctx, ref)
		if err != nil {
			return sdk.Sandbox{}, err
		}
		e.awaitChange(ctx, x)
		if sandbox, err := b.Inspect(ctx, ref); err != nil || sandbox.Status != sdk.StatusRunning {
			return sandbox, err
		}
		// It has been restarted, or the engine dropped the request.
		if err := sdk.Sleep(ctx, 100*time.Millisecond); err != nil {
			return sdk.Sandbox{}, err
		}
	}
}

// awaitChange returns once a container may have stopped running.
func (e *engine) awaitChange(ctx context.Context, x containerInfo) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The engine's wait does not return on a pause. Podman may keep no events, and
	// then does not answer at all.
	if !e.Podman {
		pauses, _ := e.Events(ctx, events.ListOptions{Filters: filters.NewArgs(filters.Arg("container", x.id), filters.Arg("event", "pause"))})
		go func() {
			defer cancel()
			select {
			case <-pauses:
			case <-ctx.Done():
			}
		}()
	}
	if details, err := e.details(ctx, x); err == nil && details.State.Status == container.StateRunning {
		_, _ = e.awaitExit(ctx, x.id) // the next inspection tells what has happened
	}
}

// awaitExit returns a container's exit status, or the client's own error.
func (e *engine) awaitExit(ctx context.Context, id string) (int64, error) {
	ended, failed := e.ContainerWait(ctx, id, container.WaitConditionNotRunning)
	select {
	case end := <-ended:
		return end.StatusCode, nil
	case err := <-failed:
		return 0, err
	}
}
