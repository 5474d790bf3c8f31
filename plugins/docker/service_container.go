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
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	roleService = "service" // a service's container, or one of its volumes

	labelService  = "sbx.service"  // its name
	labelRevision = "sbx.revision" // see [sdk.ServiceRequest.Revision]
	labelStart    = "sbx.start"    // see startOf
)

// servicePlan is all that decides a service's container.
type servicePlan struct {
	sdk.ServiceRequest
	claim   claim
	origin  origin
	sandbox container.InspectResponse
}

// startOf tells apart the starts of a sandbox, each of which has new namespaces.
func startOf(sandbox container.InspectResponse) string {
	return digestOf([]string{sandbox.ID, sandbox.State.StartedAt})
}

func (c claim) serviceName(service string) string { return c.name + ".service." + service }

func (b *backend) planService(ctx context.Context, e *engine, x box, req sdk.ServiceRequest, settings serviceSettings) (s servicePlan, err error) {
	if req.Image.Data != "" && (!path.IsAbs(req.Image.Data) || path.Clean(req.Image.Data) == "/") {
		return s, sdk.Errorf(sdk.CodeInvalid, "service %s cannot keep its data in %q; give the absolute path of a folder", req.Name, req.Image.Data)
	}
	var from spec
	from.Image, from.Pull = settings.Image, settings.Pull
	if err := from.respellSource(); err != nil {
		return s, err
	}
	s = servicePlan{ServiceRequest: req, claim: x.claim("")}
	if s.origin, err = b.obtainImage(ctx, e, from, sdk.CreateRequest{Progress: func(string) {}}); err != nil {
		return s, err
	}
	if s.sandbox, err = e.details(ctx, x); err != nil {
		return s, asDeath(err)
	}
	info, err := e.facts(ctx, false)
	if err != nil {
		return s, err
	}
	// Such a runtime keeps its loopback and its processes from the host's kernel.
	if runtime := s.sandbox.HostConfig.Runtime; !e.podman && runtime != "" && runtime != info.DefaultRuntime {
		return s, sdk.Errorf(sdk.CodeUnsupported, "service %s cannot be a container beside a sandbox whose runtime is %s; run it as a command, or remove runtime", req.Name, runtime)
	}
	return s, nil
}

func (s servicePlan) labels() map[string]string {
	labels := s.claim.labels(roleService)
	labels[labelService] = s.Name
	return labels
}

func (s servicePlan) volume(target string) string {
	return folderVolume(s.claim.ref.ID, s.Name+":"+target)
}

func (s servicePlan) config() *container.Config {
	config := &container.Config{Image: s.origin.Image, Cmd: s.Image.Args, Labels: s.labels(), Healthcheck: noHealthcheck()}
	for _, name := range slices.Sorted(maps.Keys(s.Image.Env)) {
		config.Env = append(config.Env, name+"="+s.Image.Env[name])
	}
	config.Labels[labelRevision], config.Labels[labelStart] = s.Revision, startOf(s.sandbox)
	if project := projectOf(s.sandbox.Config.Labels); project != "" {
		maps.Copy(config.Labels, composeLabels(project, s.claim.serviceName(s.Name), s.Revision))
	}
	return config
}

func (s servicePlan) hostConfig() *container.HostConfig {
	beside := "container:" + s.sandbox.ID
	host := &container.HostConfig{
		// The kernel ends a PID namespace with its first process, which is the
		// guest. So no service outlives its sandbox, whatever ends that.
		NetworkMode: container.NetworkMode(beside), PidMode: container.PidMode(beside), IpcMode: container.IPCModePrivate,
		Init: new(false), SecurityOpt: []string{noNewPrivileges},
		// The kernel lets no process look into one that has a capability which it
		// lacks. SETFCAP is that for the guest, which holds the secrets.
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
func (e *engine) runService(ctx context.Context, s servicePlan) error {
	config, host := s.config(), s.hostConfig()
	// A volume comes first, if only an empty one, and tells settleServices which
	// container may have been asked for.
	volumes := host.Mounts
	if len(volumes) == 0 {
		volumes = []mount.Mount{{Source: s.volume("")}}
	}
	for _, m := range volumes {
		if _, err := e.VolumeCreate(ctx, volume.CreateOptions{Name: m.Source, Labels: s.labels()}); err != nil && !says(err, "already exists") {
			return e.failed(err, "making a volume for service %s", s.Name)
		}
	}
	for {
		id, made, err := e.createContainer(ctx, s.claim.serviceName(s.Name), config, host, nil)
		if err != nil {
			return e.failed(err, "making the container of service %s", s.Name)
		}
		if made {
			return e.failed(e.ContainerStart(ctx, id, container.StartOptions{}), "starting service %s", s.Name)
		}
		if err := e.retireService(ctx, id); err != nil {
			return err
		}
	}
}

// removeService removes a service's container and its data.
func (e *engine) removeService(ctx context.Context, ref sdk.Ref, name string) error {
	selected := serviceSelector(ref, name)
	if err := e.eachService(ctx, selected, e.retireService); err != nil {
		return err
	}
	listed, err := e.volumes(ctx, selected)
	for _, v := range listed {
		if refusal := e.VolumeRemove(ctx, v.Name, false); !errdefs.IsNotFound(refusal) {
			err = cmp.Or(err, e.failed(refusal, "removing the data of service %s", name))
		}
	}
	return err
}
