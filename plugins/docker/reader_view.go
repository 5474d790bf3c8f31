package docker

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// viewScope is the part of a sandbox that a reader has to see.
type viewScope string

const (
	viewWorkspace viewScope = "workspace"
	viewRoot      viewScope = "root"
)

// fileView is what a reader needs to see a sandbox's files as the sandbox does.
type fileView struct {
	reservation reservation
	origin      origin
	guest       guest.Config
	commit      *containerInfo // whose root has files that its image lacks

	mounts   []mount.Mount // all read-only
	optional []mount.Mount // the user's binds
	tmpfs    map[string]string

	runtime      string
	readOnlyRoot bool
}

// viewOf is [sdk.CodeDied] only if the sandbox's files are gone.
func (b *backend) viewOf(ctx context.Context, ref sdk.Ref, scope viewScope) (*engine, fileView, error) {
	for vanished := ""; ; {
		e, x, err := b.find(ctx, ref)
		if sdk.CodeOf(err) == sdk.CodeNotFound || err == nil && x.id == vanished {
			return b.viewOfVolume(ctx, ref)
		}
		if err != nil {
			return nil, fileView{}, err
		}
		details, err := e.details(ctx, x)
		if sdk.CodeOf(err) == sdk.CodeNotFound { // an update may have replaced it
			vanished = x.id
			continue
		}
		if err != nil {
			return nil, fileView{}, err
		}
		view, err := b.viewOfContainer(ctx, e, x, details, scope)
		return e, view, err
	}
}

// viewOfVolume is for a sandbox whose container is gone, as after `docker container prune`.
func (b *backend) viewOfVolume(ctx context.Context, ref sdk.Ref) (*engine, fileView, error) {
	e, err := b.engine(ctx)
	if err != nil {
		return nil, fileView{}, err
	}
	found, err := e.VolumeInspect(ctx, workspaceVolume(ref.ID))
	if err != nil && !errdefs.IsNotFound(err) {
		return nil, fileView{}, e.Wrap(err, "looking for the workspace's volume")
	}
	// A reservation with no image has never had a container.
	res := reservationOf(ref, found.Labels)
	if checkOwner(ref, found.Labels) != nil || res.image == "" {
		return nil, fileView{}, sdk.Errorf(sdk.CodeDied, "the engine has no files of sandbox %s", ref.ID)
	}
	return e, fileView{
		reservation: res, mounts: []mount.Mount{plainVolume(found.Name, defaultWorkspace, true)},
		guest: guest.Config{Workspace: defaultWorkspace, Reader: &guest.Reader{WorkspaceOnly: true}},
	}, nil
}

func (b *backend) viewOfContainer(ctx context.Context, e *engine, x containerInfo, details container.InspectResponse, scope viewScope) (view fileView, err error) {
	view = fileView{reservation: x.reservation(details.Image), readOnlyRoot: details.HostConfig.ReadonlyRootfs, tmpfs: map[string]string{}}
	if view.origin, err = x.origin(); err != nil {
		return view, err
	}
	own, err := guest.ConfigIn(details.Config.Env)
	if err != nil {
		return view, fmt.Errorf("container %.12s: %w", x.id, err)
	}
	view.guest = guest.Config{Workspace: x.workspace(), User: own.User, Groups: own.Groups, Reader: &guest.Reader{WorkspaceOnly: scope == viewWorkspace}}
	if scope == viewRoot && !view.readOnlyRoot {
		view.commit = &x
	}
	if !e.Podman { // which reports a runtime name that it would not accept
		view.runtime = details.HostConfig.Runtime
	}

	mounted := x.labels[labelMount] != ""
	if mounted {
		if view.mounts, err = b.guardsToRead(ctx, e, x, details); err != nil {
			return view, err
		}
	}
	wanted := func(target string) bool {
		return (scope == viewRoot || within(target, x.workspace())) && !within(target, ownPath) && (!mounted || !within(target, x.workspace()))
	}
	for _, m := range details.Mounts {
		switch {
		case !wanted(m.Destination):
		case m.Type == mount.TypeVolume:
			view.mounts = append(view.mounts, plainVolume(m.Name, m.Destination, true))
		case m.Type == mount.TypeBind:
			// Where the engine has its own name for a source, only the request has sbx's.
			if i := slices.IndexFunc(details.HostConfig.Mounts, func(asked mount.Mount) bool { return asked.Target == m.Destination }); i >= 0 {
				m.Source = details.HostConfig.Mounts[i].Source
			}
			view.optional = append(view.optional, bindMount(m.Source, m.Destination, true))
		}
	}
	for target := range details.HostConfig.Tmpfs {
		if wanted(target) {
			view.tmpfs[target] = "mode=1777"
		}
	}
	return view, nil
}

// guardsToRead binds a mounted workspace read-only, with the guards that a start would compute now.
func (b *backend) guardsToRead(ctx context.Context, e *engine, x containerInfo, details container.InspectResponse) ([]mount.Mount, error) {
	if _, err := os.Lstat(x.labels[labelMount]); isMissing(err) {
		return nil, sdk.Errorf(sdk.CodeDied, "the workspace of sandbox %s, %s, was removed", x.ref().ID, x.labels[labelMount])
	}
	s, err := e.mountedSpec(x, details)
	if err != nil {
		return nil, err
	}
	bound, err := b.bind(ctx, e, s, x.ref())
	if err != nil {
		return nil, err
	}
	for i := range bound.Mounts {
		bound.Mounts[i] = bindMount(bound.Mounts[i].Source, bound.Mounts[i].Target, true)
	}
	return bound.Mounts, b.hostDirOf(x.ref()).prepareBinding(bound)
}
