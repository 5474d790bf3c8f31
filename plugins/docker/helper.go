package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// A helper is a container of a moment, since the engine reaches the files of
// images and volumes only through one. It has its sandbox's labels, so that
// Destroy finds one that a kill has left.
type helper struct {
	claim   claim
	command []string // it is only started if it has one
	mounts  []mount.Mount
	env     []string
	labels  map[string]string // besides the claim's
}

func (h helper) create(ctx context.Context, e *engine, name string) (id string, err error) {
	config, host := h.settings(e)
	id, _, err = e.createContainer(ctx, name, config, host, nil)
	return id, err
}

func (h helper) settings(e *engine) (*container.Config, *container.HostConfig) {
	config := &container.Config{
		Image: h.claim.image, Entrypoint: h.command, User: "0:0", WorkingDir: "/", Labels: h.claim.labels(roleHelper),
		Healthcheck: noHealthcheck(), Env: h.env,
		NetworkDisabled: !e.Podman, // which spares Docker setting up even a loopback
	}
	maps.Copy(config.Labels, h.labels)
	if h.command == nil {
		config.Entrypoint = []string{"none"}
	}
	return config, &container.HostConfig{NetworkMode: "none", Mounts: h.mounts, SecurityOpt: []string{noNewPrivileges}}
}

// onErrand has the helper run the guest's executable, in an image of that origin.
func (h helper) onErrand(program guestProgram, o origin, args []string) helper {
	h.command, h.mounts = append(program.command(), args...), append(h.mounts, program.mount(h.claim, true))
	for _, name := range steering(o.variables()) {
		h.env = append(h.env, name+"=")
	}
	return h
}

func plainVolume(name, target string, readOnly bool) mount.Mount {
	return mount.Mount{Type: mount.TypeVolume, Source: name, Target: target, ReadOnly: readOnly, VolumeOptions: &mount.VolumeOptions{NoCopy: true}}
}

// runHelper returns once a helper's errand has succeeded.
func (b *backend) runHelper(ctx context.Context, e *engine, id string, c claim, doing string) error {
	x := box{id: id, labels: c.labels(roleHelper)}
	if err := b.startContainer(ctx, e, x, c); err != nil {
		return err
	}
	ended, failed := e.ContainerWait(ctx, id, container.WaitConditionNotRunning)
	select {
	case end := <-ended:
		if end.StatusCode != 0 {
			return fmt.Errorf("%s ended with status %d: %s", doing, end.StatusCode, e.lastWords(ctx, id))
		}
		return nil
	case err := <-failed:
		return e.Wrap(err, "%s", doing)
	}
}

// runErrand makes a helper, runs it and removes it.
func (b *backend) runErrand(ctx context.Context, e *engine, h helper, doing string) error {
	for again := false; ; again = true {
		id, err := h.create(ctx, e, h.claim.helperName())
		if err != nil {
			return e.Wrap(err, "making a helper container")
		}
		// If the guest's volume had to be filled, that helper has taken the name.
		if err = cmp.Or(b.runHelper(ctx, e, id, h.claim, doing), e.removeContainer(ctx, id)); again || !dockerclient.IsContainerGone(err) {
			return err
		}
	}
}

// withHelper lends out a helper. The processes of one home take turns, so that
// twenty sandboxes do a shared job once.
func (b *backend) withHelper(ctx context.Context, e *engine, h helper, done func() bool, use func(id string) error) error {
	turn, err := hostfs.MakeAndHold(ctx, filepath.Join(b.home, pluginName))
	if err != nil {
		return err
	}
	defer turn.Release()
	if done() {
		return nil
	}
	id, err := h.create(ctx, e, h.claim.helperName())
	if err != nil {
		return e.Wrap(err, "making a helper container")
	}
	return cmp.Or(use(id), e.removeContainer(ctx, id))
}

// passwdHome returns the home that an image's /etc/passwd gives to a user.
func (b *backend) passwdHome(ctx context.Context, e *engine, c claim, user string) (string, error) {
	key := c.image + " " + user
	known := func() bool { _, ok := b.homes.Load(key); return ok }
	err := b.withHelper(ctx, e, helper{claim: c}, known, func(id string) error {
		content, _, err := e.CopyFromContainer(ctx, id, "/etc/passwd")
		if errdefs.IsNotFound(err) {
			b.homes.Store(key, "")
			return nil
		}
		if err != nil {
			return e.Wrap(err, "reading the image's /etc/passwd")
		}
		defer content.Close()
		archive := tar.NewReader(content)
		_, headerErr := archive.Next()
		passwd, err := io.ReadAll(io.LimitReader(archive, 4<<20))
		if err = cmp.Or(headerErr, err); err == nil {
			b.homes.Store(key, guest.HomeOf(user, string(passwd)))
		}
		return e.Wrap(err, "reading the image's /etc/passwd")
	})
	if err != nil {
		return "", err
	}
	home, _ := b.homes.Load(key)
	return home.(string), nil
}

// emptyAsRoot removes what a sandbox's root has put in a folder of this
// machine, which sbx's own user may not.
func (b *backend) emptyAsRoot(ctx context.Context, e *engine, c claim, dir string) error {
	program, err := e.guest(ctx)
	if err == nil {
		err = b.fillGuest(ctx, e, c, program)
	}
	if err != nil {
		return err
	}
	h := helper{
		claim:   c,
		command: append(program.command(), guest.EmptyArgs(sharedPath)...),
		mounts:  []mount.Mount{program.mount(c, true), {Type: mount.TypeBind, Source: dir, Target: sharedPath}},
	}
	return b.withHelper(ctx, e, h, func() bool { return false }, func(id string) error {
		if err := e.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
			return e.Wrap(err, "starting a helper container")
		}
		return e.awaitExit(ctx, id)
	})
}
