package docker

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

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
	var from spec
	from.Image, from.Pull = settings.Image, settings.Pull
	if err := from.normalizeSource(); err != nil {
		return s, err
	}
	s = servicePlan{ServiceRequest: req, reservation: x.reservation("")}
	if s.origin, err = b.obtainImage(ctx, e, from, sdk.CreateRequest{Progress: func(string) {}}); err != nil {
		return s, err
	}
	if s.argv, err = e.commandOf(ctx, s.origin.Image, req.Image.Args); err != nil {
		return s, err
	}
	if len(s.argv) == 0 {
		return s, sdk.Errorf(sdk.CodeInvalid, "the image %s has no command; give service %s one", settings.Image, req.Name)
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

// commandOf returns what the engine would run in an image, given these arguments.
func (e *engine) commandOf(ctx context.Context, image string, args []string) ([]string, error) {
	found, err := e.ImageInspect(ctx, image)
	if err != nil || found.Config == nil {
		return args, e.Wrap(err, "inspecting the image %s", image)
	}
	if len(args) == 0 {
		args = found.Config.Cmd
	}
	return slices.Concat(found.Config.Entrypoint, args), nil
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
	env := s.origin.variables()
	maps.Copy(env, s.Image.Env)
	for _, name := range guestSensitiveVariables(env) {
		pid1.Env, env[name] = append(pid1.Env, name+"="+env[name]), ""
	}
	env["GOMAXPROCS"] = "1"
	config := &container.Config{
		Image: s.origin.Image, Entrypoint: s.guest.command(), Cmd: subcommand.ServiceInitArgs(pid1, s.argv), Labels: s.labels(), Healthcheck: noHealthcheck(),
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		config.Env = append(config.Env, name+"="+env[name])
	}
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
		CapDrop:   []string{"NET_RAW", "MKNOD", "SETFCAP"},
		Resources: resources(limitsOf(s.sandbox.HostConfig.Resources)),
	}
	targets := map[string]bool{}
	for _, target := range append([]string{s.Image.Data}, s.origin.Volumes...) {
		if target != "" {
			targets[path.Join("/", target)] = true
		}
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
	volumes := host.Mounts
	if len(volumes) == 0 {
		volumes = []mount.Mount{{Source: s.volume("")}}
	}
	for _, m := range volumes {
		if _, err := e.ownVolume(ctx, m.Source, s.labels()); err != nil {
			return e.Wrap(err, "making a volume for service %s", s.Name)
		}
	}
	host.Mounts = append(host.Mounts, s.guest.mount(s.reservation, true))
	for {
		id, made, err := e.createContainer(ctx, s.reservation.serviceName(s.Name), config, host, nil)
		if err != nil {
			return e.Wrap(err, "making the container of service %s", s.Name)
		}
		if made {
			return b.startContainer(ctx, e, id, s.reservation)
		}
		if err := e.removeServiceContainer(ctx, id); err != nil {
			return err
		}
	}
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
