package docker

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A reader is a helper whose guest only reads, over its standard streams. When
// those close, however the plugin ends, it exits and the engine removes it.
type reader struct {
	sdk.Guest
	engine    *engine
	workspace string
	id        string
	image     string // if one was made for it
}

// startReader inspects the sandbox again for each attempt, since an update or a destroy
// may have removed its container.
func (b *backend) startReader(ctx context.Context, ref sdk.Ref, scope viewScope) (*reader, error) {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		e, view, err := b.viewOf(ctx, ref, scope)
		if err != nil {
			return nil, err
		}
		r := &reader{engine: e, workspace: view.guest.Workspace}
		if err = b.runReader(ctx, r, view); err == nil {
			return r, nil
		}
		_ = r.Close() // Destroy removes any leftovers
		if sdk.CodeOf(err) != sdk.CodeInternal || attempt == attempts {
			return nil, fmt.Errorf("opening the files of sandbox %s: %w", ref.ID, err)
		}
	}
}

func (b *backend) runReader(ctx context.Context, r *reader, view fileView) (err error) {
	e := r.engine
	switch _, inspectErr := e.ImageInspect(ctx, view.reservation.image); {
	case view.commit != nil:
		r.image, err = e.commit(ctx, *view.commit, "LABEL "+labelReading+"=true")
	case errdefs.IsNotFound(inspectErr):
		// It has been pruned, and with it the names of its users.
		view.guest.User, view.guest.Groups, view.guest.Reader.WorkspaceOnly = "", nil, true
		r.image, err = e.importEmptyImage(ctx, view.reservation)
	default:
		err = e.Wrap(inspectErr, "looking for the sandbox's image")
	}
	if err != nil {
		return err
	}
	view.reservation.image = cmp.Or(r.image, view.reservation.image)
	// The sandbox's own guest may be too old to be a reader.
	program, err := e.guest(ctx)
	if err == nil {
		err = b.provideGuest(ctx, e, view.reservation, program)
	}
	if err == nil {
		r.id, err = e.createReader(ctx, view, program)
	}
	if err == nil {
		err = e.checkVolumes(ctx, r.id, view)
	}
	if err != nil {
		return err
	}
	if r.image != "" && !e.Podman {
		// Docker keeps the layers for as long as the container, and no longer.
		_, _ = e.ImageRemove(ctx, r.image, image.RemoveOptions{Force: true}) // or else Close removes it
	}

	stream, err := e.ContainerAttach(ctx, r.id, container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return e.Wrap(err, "attaching to a helper container")
	}
	if err := e.ContainerStart(ctx, r.id, container.StartOptions{}); err != nil {
		stream.Close()
		if isGuestMissing(err) {
			err = cmp.Or(b.fillGuest(ctx, e, view.reservation, program), err)
		}
		return e.Wrap(err, "starting a helper container")
	}
	conn, err := awaitHandshake(ctx, stream)
	if err != nil {
		return cmp.Or(ctx.Err(), sdk.Errorf(sdk.CodeInternal, "%w", err)) // not CodeDied, which would mean that the files are gone
	}
	r.Guest, err = sdk.DialGuest(conn)
	return err
}

// createReader leaves out the user's mounts whose source is gone.
func (e *engine) createReader(ctx context.Context, view fileView, program guestProgram) (id string, err error) {
	for {
		h := helper{reservation: view.reservation, mounts: slices.Concat(view.mounts, view.optional), labels: map[string]string{labelReading: "true"}}
		h = h.withSubcommand(program, view.origin, view.guest.Args())
		h.env = append(h.env, view.guest.Environ()...)
		config, host := h.settings(e)
		config.OpenStdin, config.StdinOnce, config.AttachStdin, config.AttachStdout, config.AttachStderr = true, true, true, true, true
		host.AutoRemove, host.Init, host.Runtime, host.Tmpfs, host.ReadonlyRootfs = true, new(false), view.runtime, view.tmpfs, view.readOnlyRoot
		host.LogConfig.Type = "none" // or the engine would log every file that is read
		if err = e.prepareMounts(ctx, view.reservation, view.optional); err == nil {
			id, _, err = e.createContainer(ctx, view.reservation.name+".reader."+strings.ToLower(rand.Text()[:8]), config, host, nil)
		}
		gone := slices.IndexFunc(view.optional, func(m mount.Mount) bool { return dockerclient.Mentions(err, m.Source) })
		if gone < 0 {
			return id, e.Wrap(err, "making a helper container")
		}
		view.optional = slices.Delete(slices.Clone(view.optional), gone, gone+1)
	}
}

// checkVolumes fails if a destroy has just removed one of the volumes, and removes the
// empty one that the engine made in its place.
func (e *engine) checkVolumes(ctx context.Context, id string, view fileView) (err error) {
	for _, m := range view.mounts {
		if m.Source != volumeAt(view.reservation.ref.ID, m.Target, view.guest.Workspace) {
			continue
		}
		switch found, inspectErr := e.VolumeInspect(ctx, m.Source); {
		case inspectErr != nil:
			err = e.Wrap(inspectErr, "looking for the volume %s", m.Source)
		case found.Labels[labelOwner] == "":
			err = errors.Join(fmt.Errorf("the volume %s was removed", m.Source), e.removeContainer(ctx, id), e.VolumeRemove(ctx, m.Source, false))
		}
	}
	return err
}

// importEmptyImage makes an image with no files, which is removed with the sandbox at the latest.
func (e *engine) importEmptyImage(ctx context.Context, res reservation) (id string, err error) {
	const emptyTar = 1024 // zeros
	labels := selector{labelID: res.ref.ID, labelOwner: res.ref.Owner, labelRole: roleRoot, labelReading: "true", labelSerial: rand.Text()}
	var options image.ImportOptions
	for name, value := range labels {
		options.Changes = append(options.Changes, "LABEL "+name+"="+value)
	}
	progress, err := e.ImageImport(ctx, image.ImportSource{Source: bytes.NewReader(make([]byte, emptyTar)), SourceName: "-"}, "", options)
	if err != nil {
		return "", e.Wrap(err, "making an empty image")
	}
	defer progress.Close()
	var text sdk.Excerpt
	_, _ = io.Copy(&text, progress) // the listing below shows whether it worked
	made, err := e.images(ctx, labels)
	if len(made) == 0 {
		return "", cmp.Or(err, fmt.Errorf("making an empty image: %s", text.String()))
	}
	return made[0].ID, nil
}

func (r *reader) Close() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	if r.Guest != nil {
		_ = r.Guest.Close() // the container is removed either way
	}
	if r.id != "" {
		err = r.engine.removeContainer(ctx, r.id)
	}
	if r.image != "" {
		err = cmp.Or(err, r.engine.removeImage(ctx, r.image))
	}
	return err
}

// sweepReaders removes what a killed plugin has left of a reader: a container
// that it had not started yet, or an image.
func (e *engine) sweepReaders(ctx context.Context, owner string, grace time.Duration) error {
	own := selector{labelOwner: owner, labelReading: "true"}
	isOld := func(created int64) bool { return time.Since(time.Unix(created, 0)) >= grace }
	idle, err := e.listContainers(ctx, own, func(c container.Summary, x containerInfo) bool {
		return x.state != container.StateRunning && isOld(c.Created)
	})
	for _, x := range idle {
		err = cmp.Or(err, e.removeContainer(ctx, x.id))
	}
	images, listErr := e.images(ctx, own)
	for _, i := range images {
		if isOld(i.Created) {
			_ = e.removeImage(ctx, i.ID) // refused while a reader uses it
		}
	}
	return cmp.Or(err, listErr)
}
