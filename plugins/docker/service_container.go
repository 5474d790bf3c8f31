package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

const (
	roleService = "service" // a service's container, or one of its volumes

	labelService  = "sbx.service"  // its name
	labelRevision = "sbx.revision" // see [sdk.ServiceRequest.Revision]
	labelStart    = "sbx.start"    // see startOf
)

// servicePlan has every input for creating a service's container.
type servicePlan struct {
	sdk.ServiceRequest
	settings    serviceSettings
	reservation reservation
	origin      origin
	sandbox     container.InspectResponse
	guest       guestProgram
	argv        []string // the image's entrypoint, and its arguments
}

// startOf tells apart the starts of a sandbox, each of which has new namespaces.
func startOf(sandbox container.InspectResponse) string {
	return digestOf([]string{sandbox.ID, sandbox.State.StartedAt})
}

func (res reservation) serviceName(service string) string { return res.name + ".service." + service }

func (b *backend) planService(ctx context.Context, e *engine, x containerInfo, req sdk.ServiceRequest, settings serviceSettings) (s servicePlan, err error) {
	if req.Image.Data != "" && (!path.IsAbs(req.Image.Data) || path.Clean(req.Image.Data) == "/") {
		return s, sdk.Errorf(sdk.CodeInvalid, "service %s cannot keep its data in %q; give the absolute path of a folder", req.Name, req.Image.Data)
	}
	var caches, files []string
	for _, cache := range req.Image.Caches {
		caches = append(caches, cache.Path)
	}
	for _, file := range req.Image.Files {
		files = append(files, file.Path)
	}
	err = settings.checkTargets(caches, files)
	for _, m := range settings.Mounts {
		err = cmp.Or(err, b.validateMount(ctx, e, m))
	}
	if err != nil {
		return s, err
	}
	s = servicePlan{ServiceRequest: req, settings: settings, reservation: x.reservation("")}
	if s.origin, err = b.obtainImage(ctx, e, settings.imageSpec(), sdk.CreateRequest{Ref: x.ref(), Progress: func(string) {}}); err != nil {
		return s, err
	}
	if s.argv, err = e.commandOf(ctx, s.origin.Image, settings.Entrypoint, req.Image.Args); err != nil {
		return s, err
	}
	if len(s.argv) == 0 {
		return s, sdk.Errorf(sdk.CodeInvalid, "the image %s has no command; give service %s one", cmp.Or(settings.Image, "that was built"), req.Name)
	}
	if s.sandbox, err = e.details(ctx, x); err != nil {
		return s, notFoundAsDied(err)
	}
	s.reservation.image = s.sandbox.Image
	// The sandbox's own guest may be too old to be a service's PID 1.
	if s.guest, err = e.guest(ctx); err == nil {
		err = b.provideGuest(ctx, e, s.reservation, s.guest)
	}
	if err != nil {
		return s, err
	}
	info, err := e.CachedInfo(ctx, false)
	if err != nil {
		return s, err
	}
	// A runtime such as gVisor has its own network stack, which another container cannot join.
	if runtime := s.sandbox.HostConfig.Runtime; !e.Podman && runtime != "" && runtime != info.DefaultRuntime {
		return s, sdk.Errorf(sdk.CodeUnsupported, "service %s cannot be a container beside a sandbox whose runtime is %s; run it as a command, or remove runtime", req.Name, runtime)
	}
	return s, nil
}

// commandOf returns what the engine would run in an image, given this entrypoint and these arguments.
func (e *engine) commandOf(ctx context.Context, image string, entrypoint, args []string) ([]string, error) {
	if len(entrypoint) > 0 && entrypoint[0] != "" {
		return slices.Concat(entrypoint, args), nil
	}
	found, err := e.ImageInspect(ctx, image)
	if err != nil || found.Config == nil {
		return args, e.Wrap(err, "inspecting the image %s", image)
	}
	if len(args) == 0 {
		args = found.Config.Cmd
	}
	if len(entrypoint) > 0 {
		return args, nil
	}
	return slices.Concat(found.Config.Entrypoint, args), nil
}

func (s servicePlan) user() string { return cmp.Or(s.settings.User, s.origin.User) }

func (s servicePlan) hasSecrets() bool { return len(s.Secrets)+len(s.Image.SecretArgs) > 0 }

// hasDataToItself reports whether emptying the data folder would touch no mount, and no other cache.
func (s servicePlan) hasDataToItself() bool {
	data := path.Clean(s.Image.Data)
	overlaps := func(target string) bool { return within(data, target) || within(target, data) }
	return !slices.ContainsFunc(s.settings.Mounts, func(m mountSettings) bool { return overlaps(path.Clean(m.Target)) }) &&
		!slices.ContainsFunc(s.Image.Caches, func(c sdk.Cache) bool { return c.Path != data && overlaps(c.Path) })
}

func (s servicePlan) labels() map[string]string {
	labels := s.reservation.labels(roleService)
	labels[labelService] = s.Name
	return labels
}

func (s servicePlan) volume(target string) string {
	return folderVolume(s.reservation.ref.ID, s.Name+":"+target)
}

func (s servicePlan) config() *container.Config {
	pid1 := subcommand.ServiceInit{Socket: relaySocket, Unset: []string{"GOMAXPROCS"}, Threads: guestThreads / 2}
	pid1.Folder, pid1.AwaitsSecrets, pid1.Restarts = serviceFolder, s.hasSecrets(), s.RestartOnFailure
	if s.Image.DataPort != 0 && s.hasDataToItself() {
		pid1.Data = subcommand.ServiceData{Folder: s.Image.Data, Port: s.Image.DataPort}
	}
	env := s.origin.variables()
	maps.Copy(env, s.Image.Env)
	for _, name := range guestSensitiveVariables(env) {
		pid1.Env, env[name] = append(pid1.Env, name+"="+env[name]), ""
	}
	env["GOMAXPROCS"] = "1"
	config := &container.Config{
		Image: s.origin.Image, Entrypoint: s.guest.command(), Cmd: subcommand.ServiceInitArgs(pid1, s.argv), Labels: s.labels(), Healthcheck: noHealthcheck(),
		User: s.settings.User, WorkingDir: s.Image.Dir,
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		config.Env = append(config.Env, name+"="+env[name])
	}
	maps.Copy(config.Labels, s.settings.Labels)
	config.Labels[labelRevision], config.Labels[labelStart] = s.Revision, startOf(s.sandbox)
	if project := projectOf(s.sandbox.Config.Labels); project != "" {
		maps.Copy(config.Labels, composeLabels(project, s.reservation.serviceName(s.Name), s.Revision))
	}
	return config
}

func (s servicePlan) hostConfig() *container.HostConfig {
	host := &container.HostConfig{
		// It shares only the network. Its PID 1 watches the guest's socket there, and exits when
		// that closes.
		NetworkMode: container.NetworkMode("container:" + s.sandbox.ID), IpcMode: container.IPCModePrivate,
		Init: new(false), SecurityOpt: []string{noNewPrivileges},
		CapAdd: s.settings.CapAdd, CapDrop: unlessAdded(s.settings.CapAdd, "NET_RAW", "MKNOD", "SETFCAP"),
		Resources: resources(limitsOf(s.sandbox.HostConfig.Resources)),
		ShmSize:   s.settings.ShmSize, Tmpfs: map[string]string{serviceFolder: "size=4m,mode=1777"},
	}
	targets := map[string]bool{}
	for _, target := range append([]string{s.Image.Data}, s.origin.Volumes...) {
		if target != "" {
			targets[path.Join("/", target)] = true
		}
	}
	for _, m := range s.settings.Mounts {
		delete(targets, path.Clean(m.Target))
		host.Mounts = append(host.Mounts, m.mount())
	}
	for _, t := range s.settings.Tmpfs {
		delete(targets, path.Clean(t.Target))
		host.Tmpfs[t.Target] = t.options()
	}
	for _, cache := range s.Image.Caches {
		delete(targets, cache.Path)
		// Like any volume, it starts with what the image has there, and with that owner.
		shown := cacheMount(cache.Key, cache.Path)
		shown.VolumeOptions.NoCopy = false
		host.Mounts = append(host.Mounts, shown)
	}
	for _, target := range slices.Sorted(maps.Keys(targets)) {
		host.Mounts = append(host.Mounts, mount.Mount{
			Type: mount.TypeVolume, Source: s.volume(target), Target: target, VolumeOptions: &mount.VolumeOptions{Labels: s.labels()},
		})
	}
	return host
}

// runService replaces a service's container, over the same volumes.
func (b *backend) runService(ctx context.Context, e *engine, s servicePlan) error {
	config, host := s.config(), s.hostConfig()
	// A volume comes first, if only an empty one, and tells awaitInFlightServices which
	// container may have been asked for.
	volumes := slices.DeleteFunc(slices.Clone(host.Mounts), func(m mount.Mount) bool { return m.Source != s.volume(m.Target) })
	if len(volumes) == 0 {
		volumes = []mount.Mount{{Source: s.volume("")}}
	}
	for _, m := range volumes {
		if _, err := e.ownVolume(ctx, volume.CreateOptions{Name: m.Source, Labels: s.labels()}); err != nil {
			return e.Wrap(err, "making a volume for service %s", s.Name)
		}
	}
	files := s.Image.Files
	for _, cache := range s.Image.Caches {
		// The engine gives a new one to root, if the image lacks the folder.
		if _, err := e.VolumeInspect(ctx, cacheVolume(cache.Key)); err != nil && s.user() != "" {
			files = append([]sdk.ServiceFile{{Path: cache.Path, Mode: fs.ModeDir | 0o755}}, files...)
		}
		if err := e.ensureCache(ctx, cache.Key); err != nil {
			return err
		}
		b.recordUse(cache.Key)
	}
	host.Mounts = append(host.Mounts, s.guest.mount(s.reservation, true))
	host.Mounts = append(host.Mounts, e.sharedHosts(s.sandbox, true)...)
	for {
		id, made, err := e.createContainer(ctx, s.reservation.serviceName(s.Name), config, host, nil)
		if err != nil {
			return e.Wrap(err, "making the container of service %s", s.Name)
		}
		if made {
			return b.startService(ctx, e, id, s, files)
		}
		if err := e.removeServiceContainer(ctx, id); err != nil {
			return err
		}
	}
}

func (b *backend) startService(ctx context.Context, e *engine, id string, s servicePlan, files []sdk.ServiceFile) error {
	if err := e.copyFiles(ctx, id, s.user(), files); err != nil {
		return err
	}
	if err := b.startContainer(ctx, e, id, s.reservation); err != nil || !s.hasSecrets() {
		return err
	}
	if err := e.sendSecrets(ctx, id, s); err != nil {
		return errors.Join(fmt.Errorf("passing on its secrets: %w", err), e.endService(context.WithoutCancel(ctx), id, 0))
	}
	return nil
}

// removeService removes a service's container and its data.
func (e *engine) removeService(ctx context.Context, ref sdk.Ref, name string) error {
	selected := serviceSelector(ref, name)
	if err := e.eachService(ctx, selected, e.removeServiceContainer); err != nil {
		return err
	}
	listed, err := e.volumes(ctx, selected)
	for _, v := range listed {
		if removeErr := e.VolumeRemove(ctx, v.Name, false); !errdefs.IsNotFound(removeErr) {
			err = cmp.Or(err, e.Wrap(removeErr, "removing the data of service %s", name))
		}
	}
	return err
}
