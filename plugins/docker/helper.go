package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"
	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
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
	config := &container.Config{
		Image: h.claim.image, Entrypoint: h.command, User: "0:0", WorkingDir: "/", Labels: h.claim.labels(roleHelper),
		Healthcheck: noHealthcheck(), Env: h.env,
		NetworkDisabled: !e.podman, // which spares Docker setting up even a loopback
	}
	maps.Copy(config.Labels, h.labels)
	if h.command == nil {
		config.Entrypoint = []string{"none"}
	}
	id, _, err = e.createContainer(ctx, name, config, &container.HostConfig{NetworkMode: "none", Mounts: h.mounts, SecurityOpt: []string{noNewPrivileges}}, nil)
	return id, err
}

// onErrand has the helper run the guest's executable, in an image of that origin.
func (h helper) onErrand(program guestProgram, o origin, args []string) helper {
	h.command, h.mounts = append(program.command(), args...), append(h.mounts, program.mount(true))
	for name := range o.steering() {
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
		return e.failed(err, "%s", doing)
	}
}

// withHelper lends out a helper. The processes of one home take turns, so that
// twenty sandboxes do a shared job once.
func (b *backend) withHelper(ctx context.Context, e *engine, h helper, done func() bool, use func(id string) error) error {
	lock, err := lockFolder(ctx, filepath.Join(b.home, pluginName))
	if err != nil {
		return err
	}
	defer lock.Close()
	if done() {
		return nil
	}
	id, err := h.create(ctx, e, h.claim.helperName())
	if err != nil {
		return e.failed(err, "making a helper container")
	}
	return cmp.Or(use(id), e.removeContainer(ctx, id))
}

// lockSandbox keeps this home's other processes from making or saving a sandbox.
func (b *backend) lockSandbox(ctx context.Context, ref sdk.Ref) (unlock func(), err error) {
	for dir := string(b.socketsOf(ref)); ; {
		lock, err := lockFolder(ctx, dir)
		if errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil {
			continue
		}
		if err != nil {
			return nil, err
		}
		// The last holder may have removed the folder.
		held, _ := lock.Stat()
		if now, err := os.Stat(dir); err == nil && os.SameFile(held, now) {
			return func() {
				_ = os.Remove(dir) // refused if the sandbox has files there
				_ = lock.Close()
			}, nil
		}
		_ = lock.Close()
	}
}

// lockFolder tries at least once, even if ctx has ended.
func lockFolder(ctx context.Context, dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.Open(dir) // the folder itself, so that no file stays behind
	if err != nil {
		return nil, err
	}
	for {
		if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return file, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = pause(ctx, 5*time.Millisecond)
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("locking %s: %w", file.Name(), err), file.Close())
		}
	}
}

func (g guestProgram) mount(readOnly bool) mount.Mount {
	return mount.Mount{Type: mount.TypeVolume, Source: g.volume(), Target: guestPath, ReadOnly: readOnly, VolumeOptions: &mount.VolumeOptions{
		NoCopy: true, Labels: map[string]string{labelRole: roleGuest},
	}}
}

// provideGuest fills the guest's volume if the engine has none. One that exists
// is taken to be whole until a container fails to start from it.
func (b *backend) provideGuest(ctx context.Context, e *engine, c claim, program guestProgram) error {
	if b.guestSeen.Load() {
		return nil
	}
	_, err := e.VolumeInspect(ctx, program.volume())
	if errdefs.IsNotFound(err) {
		return b.fillGuest(ctx, e, c, program)
	}
	b.guestSeen.Store(err == nil)
	return e.failed(err, "looking for the guest's volume")
}

func (b *backend) fillGuest(ctx context.Context, e *engine, c claim, program guestProgram) error {
	_, err := e.VolumeCreate(ctx, volume.CreateOptions{Name: program.volume(), Labels: map[string]string{labelOwner: c.ref.Owner, labelRole: roleGuest}})
	if err != nil && !says(err, "already exists") {
		return e.failed(err, "making the guest's volume")
	}
	asked := time.Now()
	filled := func() bool { return b.guestChecked.After(asked) }
	return b.withHelper(ctx, e, helper{claim: c, mounts: []mount.Mount{program.mount(false)}}, filled, func(id string) error {
		_, err := e.ContainerStatPath(ctx, id, path.Join(guestPath, currentLink, guestName))
		if err != nil {
			archive, packing := io.Pipe()
			defer archive.Close()
			go func() { packing.CloseWithError(program.pack(packing)) }()
			err = e.CopyToContainer(ctx, id, guestPath, archive, container.CopyToContainerOptions{})
		}
		if err == nil {
			b.guestChecked = time.Now()
		}
		return e.failed(err, "copying the guest to the engine")
	})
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
			return e.failed(err, "reading the image's /etc/passwd")
		}
		defer content.Close()
		archive := tar.NewReader(content)
		_, headerErr := archive.Next()
		passwd, err := io.ReadAll(io.LimitReader(archive, 4<<20))
		if err = cmp.Or(headerErr, err); err == nil {
			b.homes.Store(key, guest.HomeOf(user, string(passwd)))
		}
		return e.failed(err, "reading the image's /etc/passwd")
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
		mounts:  []mount.Mount{program.mount(true), {Type: mount.TypeBind, Source: dir, Target: sharedPath}},
	}
	return b.withHelper(ctx, e, h, func() bool { return false }, func(id string) error {
		if err := e.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
			return e.failed(err, "starting a helper container")
		}
		return e.awaitExit(ctx, id)
	})
}

// guest finds the program that runs natively on the engine, as it does even
// among the emulated programs of another platform's image.
func (e *engine) guest(ctx context.Context) (guestProgram, error) {
	info, err := e.facts(ctx, false)
	if err != nil {
		return guestProgram{}, err
	}
	program, err := guest.FindProgram(guest.Architecture(info.Architecture))
	return guestProgram(program), err
}
