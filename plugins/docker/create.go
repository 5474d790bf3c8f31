package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

const cleanupTimeout = 2 * time.Minute

func (b *backend) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	sandbox, err := b.create(ctx, req)
	if req.ShortLived && dockerclient.Mentions(err, "mount overlay:") { // its kernel or its disk cannot have one
		req.ShortLived = false
		return b.create(ctx, req)
	}
	return sandbox, err
}

func (b *backend) create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	e, s, err := b.validate(ctx, req.Spec)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	// A second call must not fill the volumes again under the first one's container,
	// or mistake the first one's unfinished work for a failure and remove it.
	unlock, err := b.lockSandbox(ctx, req.Ref)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	defer unlock()
	containers, err := e.sandboxContainers(ctx, selector{labelID: req.Ref.ID, labelRole: roleSandbox})
	if err != nil {
		return sdk.Sandbox{}, err
	}
	if len(containers) > 0 {
		if err := checkOwner(req.Ref, containers[0].labels); err != nil {
			return sdk.Sandbox{}, err
		}
		return b.start(ctx, e, containers[0])
	}

	p := blueprint{spec: s, generation: 1, hostPorts: req.HostPorts}
	if p.guest, err = e.guest(ctx); err != nil {
		return sdk.Sandbox{}, err
	}
	if req.Snapshot != "" {
		err = e.startFromSnapshot(ctx, &p, req)
	} else {
		p.origin, err = b.obtainImage(ctx, e, s, req)
	}
	if err != nil {
		return sdk.Sandbox{}, err
	}
	if err := s.checkOutsideMount(p.origin.Volumes, "use an image without that VOLUME, or copy the workspace"); err != nil {
		return sdk.Sandbox{}, err
	}
	p.image, p.created = cmp.Or(p.image, p.origin.Image), time.Now()

	var sandbox sdk.Sandbox
	wanted := reservation{ref: req.Ref, name: readableName(req.Name, req.Ref.ID), image: p.image, snapshot: req.Snapshot}
	p.reservation, err = e.reserve(ctx, wanted, p.overlays.options(workspaceVolume(req.Ref.ID), p.workspace()))
	if sdk.CodeOf(err) == sdk.CodeDenied {
		return sandbox, err
	}
	if err == nil && s.mount != nil {
		err = b.verifySameFolder(ctx, e, p.reservation, s.mount.Source)
	}
	if err == nil && req.Snapshot != "" {
		p.reservation.image, p.reservation.snapshot = p.image, req.Snapshot
		err = b.restore(ctx, e, p)
	}
	if err == nil {
		sandbox, err = b.launch(ctx, e, p)
	}
	if err == nil {
		err = b.hostDirOf(req.Ref).recordGuards(s.mount)
	}
	if err == nil {
		return sandbox, nil
	}
	cleanupCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	interrupted := ctx.Err() != nil || sdk.CodeOf(err) == sdk.CodeUnavailable
	if cleanupErr := b.Destroy(cleanupCtx, sdk.DestroyRequest{Ref: req.Ref, Unsettled: interrupted}); cleanupErr != nil && !interrupted {
		return sandbox, sdk.Errorf(sdk.CodeInternal, "%w\nIts parts could not be removed: %w", err, cleanupErr)
	}
	return sandbox, err
}

// launch makes a blueprint's container and starts it.
func (b *backend) launch(ctx context.Context, e *engine, p blueprint) (sandbox sdk.Sandbox, err error) {
	if p.compose, err = e.composeProject(ctx, p.ComposeProject); err != nil {
		return sandbox, err
	}
	if p.bound, err = b.bind(ctx, e, p.spec, p.reservation.ref); err != nil {
		return sandbox, err
	}
	if p.home, err = b.homeFor(ctx, e, p); err != nil {
		return sandbox, err
	}
	if err := b.provideGuest(ctx, e, p.reservation, p.guest); err != nil {
		return sandbox, err
	}
	if p.image, err = b.imageWithUser(ctx, e, p); err != nil {
		return sandbox, err
	}
	if err := b.prepareVolumes(ctx, e, p); err != nil {
		return sandbox, err
	}
	// Only Linux can share a socket with a Linux container.
	share := b.settings.Transport == transportSocket || b.settings.Transport == transportAuto && runtime.GOOS == "linux" && !b.cannotShare.Load()
	sandbox, err = b.assembleWithPorts(ctx, e, p, share)
	// An engine on another machine lacks the folder, and one that maps users may
	// not enter it.
	dir := b.hostDirOf(p.reservation.ref)
	if !share || err == nil || !strings.Contains(err.Error(), dir.shared()) {
		return sandbox, dir.explainPlaceholders(err)
	}
	if b.settings.Transport == transportSocket {
		return sandbox, sdk.Errorf(sdk.CodeUnsupported, `transport is "socket", but the engine cannot use this machine's files (%w); remove that setting`, err)
	}
	b.cannotShare.Store(true)
	if err := cmp.Or(e.removeContainer(ctx, p.reservation.containerName(p.generation)), dir.remove()); err != nil {
		return sandbox, err
	}
	sandbox, err = b.assembleWithPorts(ctx, e, p, false)
	return sandbox, dir.explainPlaceholders(err)
}

// homeFor returns the folder that stays writable as the user's home, or "" for
// a sandbox whose root has always been writable. A mounted folder's owner gets
// one at every level, since the image is unlikely to know that user. So does
// a user with caches, which need a folder that can be prepared.
func (b *backend) homeFor(ctx context.Context, e *engine, p blueprint) (home string, err error) {
	unknownUser := p.mount != nil && !strings.HasPrefix(p.bound.User, "0:")
	if home := p.previous.labels[labelHome]; home != "" || !p.strict() && !unknownUser && len(p.given.Caches) == 0 {
		return home, nil
	}
	if home = p.origin.variables()["HOME"]; home == "" {
		if home, err = b.passwdHome(ctx, e, reservation{ref: p.reservation.ref, name: p.reservation.name, image: p.image}, p.user()); err != nil {
			return "", err
		}
	}
	// Service accounts have system folders as homes, which must not become writable.
	if home = path.Join("/", home); isSystemFolder(home) {
		return fallbackHome, nil
	}
	return home, nil
}

func isSystemFolder(name string) bool {
	inside := func(folder string) bool { return within(folder, name) }
	around := func(folder string) bool { return within(name, folder) }
	return slices.ContainsFunc([]string{"/usr/bin", "/usr/sbin", "/usr/lib", "/usr/local/bin", "/var/lib"}, inside) ||
		slices.ContainsFunc([]string{"/bin", "/sbin", "/lib", "/etc", "/dev", "/proc", "/sys", ownPath}, around)
}

func (b *backend) assemble(ctx context.Context, e *engine, p blueprint, share bool) (sdk.Sandbox, error) {
	if share {
		dir := b.hostDirOf(p.reservation.ref)
		if err := dir.prepare(); err != nil {
			return sdk.Sandbox{}, err
		}
		p.shared = dir.shared()
	}
	if p.mount != nil {
		if err := b.hostDirOf(p.reservation.ref).prepareBinding(p.bound); err != nil {
			return sdk.Sandbox{}, err
		}
	}
	config, host := p.config(), p.hostConfig()
	p.publish(e, config, host)
	if e.hasIPv6(ctx) { // older engines turn it off on loopback too, though their hosts file has ::1
		host.Sysctls["net.ipv6.conf.lo.disable_ipv6"] = "0"
	}
	if host.NetworkMode.IsNone() && !e.Podman {
		host.DNS, host.DNSSearch = []string{sdk.GatewayAddress}, []string{"."}
	}
	if err := e.prepareMounts(ctx, p.reservation, host.Mounts); err != nil {
		return sdk.Sandbox{}, err
	}
	id, made, err := e.createContainer(ctx, p.reservation.containerName(p.generation), config, host, p.platform())
	if err != nil {
		return sdk.Sandbox{}, e.Wrap(err, "making the container")
	}
	x := containerInfo{id: id, labels: config.Labels, state: container.StateCreated}
	if !made {
		if _, x, err = b.find(ctx, p.reservation.ref); err != nil {
			return sdk.Sandbox{}, err
		}
		return b.start(ctx, e, x)
	}
	if host.NetworkMode.IsNone() && e.Podman {
		e.copyResolvConf(ctx, id, host.Mounts)
	}
	return b.boot(ctx, e, x, startup{shared: share, command: p.guest.command(), image: p.image})
}

// hasIPv6 reports whether the engine's kernel is this machine's, and has IPv6. No engine
// says so itself, and a container that sets a missing sysctl does not start.
func (e *engine) hasIPv6(ctx context.Context) bool {
	info, err := e.CachedInfo(ctx, false)
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease") // only Linux has it
	return err == nil && e.Endpoint.IsLocal() && string(release) == info.KernelVersion+"\n" && exists("/proc/sys/net/ipv6")
}

// prepareMounts does for Podman what Docker does by itself. Podman drops the
// labels of a volume that it makes for a container, and makes a folder that is
// missing instead of refusing. It does check the folder behind a volume.
func (e *engine) prepareMounts(ctx context.Context, res reservation, mounts []mount.Mount) error {
	if !e.Podman {
		return nil
	}
	for _, m := range mounts {
		var err error
		switch {
		case m.Type == mount.TypeBind:
			trial := volume.CreateOptions{
				Name: folderVolume(res.ref.ID, rand.Text()), Labels: res.labels(roleFolder),
				DriverOpts: map[string]string{"type": "bind", "o": "bind", "device": m.Source},
			}
			if _, err = e.VolumeCreate(ctx, trial); err == nil {
				err = e.VolumeRemove(ctx, trial.Name, false)
			}
		case m.VolumeOptions.Labels[labelRole] == roleFolder:
			_, err = e.VolumeCreate(ctx, volume.CreateOptions{Name: m.Source, Labels: m.VolumeOptions.Labels})
		}
		if err != nil && !dockerclient.IsVolumeExists(err) {
			return e.Wrap(err, "preparing to mount %s", m.Source)
		}
	}
	return nil
}

// createContainer makes a container, or finds the one that an earlier request has made
// under that name, waiting for it if that request is still in flight. A helper that has
// the name is removed.
func (e *engine) createContainer(ctx context.Context, name string, config *container.Config, host *container.HostConfig, platform *ocispec.Platform) (id string, made bool, err error) {
	e.createHostPoints(ctx, host)
	for {
		created, err := e.ContainerCreate(ctx, config, host, nil, platform, name)
		if !dockerclient.IsNameInUse(err) {
			return created.ID, err == nil, err
		}
		// The engine reserves a name well before it shows the container.
		own := selector{labelID: config.Labels[labelID], labelOwner: config.Labels[labelOwner]}
		switch holder, err := e.ContainerInspect(ctx, name); {
		case dockerclient.IsContainerGone(err):
		case err != nil:
			return "", false, err
		case !own.matches(holder.Config.Labels):
			return "", false, sdk.Errorf(sdk.CodeDenied, "the name %s is taken by a container that is not this sandbox's; rename or remove that one", name)
		case holder.Config.Labels[labelRole] != roleHelper:
			return holder.ID, false, nil
		default:
			if err := e.removeContainer(ctx, holder.ID); err != nil {
				return "", false, err
			}
			continue
		}
		if err := sdk.Sleep(ctx, 5*time.Millisecond); err != nil {
			return "", false, errors.Join(fmt.Errorf("waiting for the engine to finish container %s", name), err)
		}
	}
}
