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
	"github.com/sbx-provisioner/sbx/sdk/guest/account"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// A helper is a short-lived container. The engine gives access to the files of images and
// volumes only through a container. It has its sandbox's labels, so that Destroy finds it
// if sbx is killed.
type helper struct {
	reservation reservation
	command     []string // it is only started if it has one
	mounts      []mount.Mount
	env         []string
	labels      map[string]string // besides the reservation's
	logs        bool              // its output can be read, whatever the engine's log driver

	// networkOf, if set, is the container whose network it administers.
	networkOf string

	succeeded func(id string) error // if set, runSubcommand calls it before it removes the helper
}

func (h helper) create(ctx context.Context, e *engine, name string) (id string, err error) {
	config, host := h.settings(e)
	id, _, err = e.createContainer(ctx, name, config, host, nil)
	return id, err
}

func (h helper) settings(e *engine) (*container.Config, *container.HostConfig) {
	config := &container.Config{
		Image: h.reservation.image, Entrypoint: h.command, User: "0:0", WorkingDir: "/", Labels: h.reservation.labels(roleHelper),
		Healthcheck: noHealthcheck(), Env: h.env,
		NetworkDisabled: !e.Podman, // which spares Docker setting up even a loopback
	}
	maps.Copy(config.Labels, h.labels)
	if h.command == nil {
		config.Entrypoint = []string{"none"}
	}
	host := &container.HostConfig{NetworkMode: "none", Mounts: h.mounts, SecurityOpt: []string{noNewPrivileges}}
	if h.logs && !e.Podman {
		host.LogConfig.Type = "json-file"
	}
	if h.networkOf != "" {
		config.NetworkDisabled = false
		host.NetworkMode, host.CapAdd = container.NetworkMode("container:"+h.networkOf), []string{"NET_ADMIN"}
	}
	return config, host
}

// withSubcommand has the helper run a subcommand of the guest's executable, in an image of
// that origin.
func (h helper) withSubcommand(program guestProgram, o origin, args []string) helper {
	h.command, h.mounts = append(program.command(), args...), append(h.mounts, program.mount(h.reservation, true))
	for _, name := range guestSensitiveVariables(o.variables()) {
		h.env = append(h.env, name+"=")
	}
	return h
}

func plainVolume(name, target string, readOnly bool) mount.Mount {
	return mount.Mount{Type: mount.TypeVolume, Source: name, Target: target, ReadOnly: readOnly, VolumeOptions: &mount.VolumeOptions{NoCopy: true}}
}

// runHelper starts a helper, and waits for its command to succeed.
func (b *backend) runHelper(ctx context.Context, e *engine, id string, res reservation, doing string) error {
	if err := b.startContainer(ctx, e, id, res); err != nil {
		return err
	}
	status, err := e.awaitExit(ctx, id)
	if status != 0 {
		return fmt.Errorf("%s ended with status %d: %s", doing, status, e.lastStderr(ctx, id))
	}
	return e.Wrap(err, "%s", doing)
}

// runSubcommand makes a helper, runs it and removes it.
func (b *backend) runSubcommand(ctx context.Context, e *engine, h helper, doing string) error {
	for again := false; ; again = true {
		id, err := h.create(ctx, e, h.reservation.helperName())
		if err != nil {
			return e.Wrap(err, "making a helper container")
		}
		if err = b.runHelper(ctx, e, id, h.reservation, doing); err == nil && h.succeeded != nil {
			err = h.succeeded(id)
		}
		// If the guest's volume had to be filled, that helper has taken the name.
		if err = cmp.Or(err, e.removeContainer(ctx, id)); again || !dockerclient.IsContainerGone(err) {
			return err
		}
	}
}

// withHelper creates a helper, calls use and removes it, unless done reports that there is
// no need. It holds a lock in sbx's folder, so that concurrent creates do a shared job
// once.
func (b *backend) withHelper(ctx context.Context, e *engine, h helper, done func() bool, use func(id string) error) error {
	lock, err := hostfs.MakeAndHold(ctx, filepath.Join(b.home, pluginName))
	if err != nil {
		return err
	}
	defer lock.Release()
	if done() {
		return nil
	}
	id, err := h.create(ctx, e, h.reservation.helperName())
	if err != nil {
		return e.Wrap(err, "making a helper container")
	}
	return cmp.Or(use(id), e.removeContainer(ctx, id))
}

// passwdHome returns the home that an image's /etc/passwd gives to a user.
func (b *backend) passwdHome(ctx context.Context, e *engine, res reservation, user string) (string, error) {
	key := res.image + " " + user
	var home string
	cached := func() (ok bool) {
		value, _ := b.homes.Load(key)
		home, ok = value.(string)
		return ok
	}
	err := b.withHelper(ctx, e, helper{reservation: res}, cached, func(id string) error {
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
			home = account.HomeOf(user, string(passwd))
			b.homes.Store(key, home)
		}
		return e.Wrap(err, "reading the image's /etc/passwd")
	})
	return home, err
}

// emptyAsRoot removes what a sandbox's root has put in a folder of this
// machine, which sbx's own user may not.
func (b *backend) emptyAsRoot(ctx context.Context, e *engine, res reservation, dir string) error {
	program, err := e.guest(ctx)
	if err == nil {
		err = b.fillGuest(ctx, e, res, program)
	}
	if err != nil {
		return err
	}
	h := helper{reservation: res, mounts: []mount.Mount{{Type: mount.TypeBind, Source: dir, Target: sharedPath}}}
	h = h.withSubcommand(program, origin{}, subcommand.EmptyArgs(sharedPath))
	return b.withHelper(ctx, e, h, func() bool { return false }, func(id string) error {
		if err := e.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
			return e.Wrap(err, "starting a helper container")
		}
		_, err := e.awaitExit(ctx, id)
		return e.Wrap(err, "waiting for container %.12s", id)
	})
}
