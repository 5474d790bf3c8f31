package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

const (
	// A container cannot be taken out of a pod. An annotation with this prefix and its name
	// marks it as removed.
	annotationRemoved = "sbx.forgotten."

	serviceVariable  = "SBX_SERVICE"
	revisionVariable = "SBX_SERVICE_REVISION"

	stopGrace         = 3 * time.Second
	serviceOutputSize = 4096
)

// serviceRun is one container of a service.
type serviceRun struct {
	corev1.EphemeralContainer
	state             corev1.ContainerState
	service, revision string
	data              string // its volume, if any
	removed           bool
}

func (r serviceRun) started() bool { return r.state.Running != nil || r.state.Terminated != nil }

// services returns every run that the pod has had, oldest first.
func (x sandboxPod) services() (runs []serviceRun) {
	for _, c := range x.Spec.EphemeralContainers {
		run := serviceRun{EphemeralContainer: c, state: x.state(c.Name), removed: x.Annotations[annotationRemoved+c.Name] != ""}
		for _, variable := range c.Env {
			switch value := strings.ReplaceAll(variable.Value, "$$", "$"); variable.Name {
			case serviceVariable:
				run.service = value
			case revisionVariable:
				run.revision = value
			}
		}
		for _, mount := range c.VolumeMounts {
			if strings.HasPrefix(mount.Name, "data-") {
				run.data = mount.Name
			}
		}
		if run.service != "" {
			runs = append(runs, run)
		}
	}
	return runs
}

func (x sandboxPod) runsOf(service string) []serviceRun {
	return slices.DeleteFunc(x.services(), func(r serviceRun) bool { return r.service != service })
}

// dataVolumeOf returns the volume that a service has had, or else one that none has.
func (x sandboxPod) dataVolumeOf(service string) (string, error) {
	users := map[string]string{}
	for _, run := range x.services() {
		users[run.data] = run.service
	}
	for _, wanted := range []string{service, ""} {
		for slot := range dataSlots {
			if users[dataVolume(slot)] == wanted {
				return dataVolume(slot), nil
			}
		}
	}
	return "", sdk.Errorf(sdk.CodeUnsupported, "a pod keeps the data of %d services, and %s would be one more; replace the sandbox if some are gone, or run it as a command", dataSlots, service)
}

// withServices adds the services that are containers to a guest's Runtime.
type withServices struct {
	sdk.GuestClient
	backend *backend
	ref     sdk.Ref
}

func (r withServices) StartService(ctx context.Context, req sdk.ServiceRequest) error {
	c, x, err := r.backend.findRunning(ctx, r.ref)
	if err != nil {
		return err
	}
	settings, err := x.spec.parseService(specOf(req))
	if err != nil {
		return err
	}
	settings.Data = cmp.Or(settings.Data, req.Image.Data)
	if err := checkDataFolder(settings.Data); err != nil {
		return err
	}
	if err := c.endRuns(ctx, x, x.runsOf(req.Name), stopGrace); err != nil {
		return err
	}
	if err := c.markRemoved(ctx, x, req.Name); err != nil {
		return err
	}
	if settings.Image == "" {
		return r.GuestClient.StartService(ctx, req)
	}
	if err := r.GuestClient.StopService(ctx, sdk.StopServiceRequest{Name: req.Name}); err != nil {
		return err
	}
	return r.backend.runService(ctx, c, x, req, settings)
}

// secretName names the Secret that carries a container's variables and
// arguments, which may hold a password. It lasts only until the container has
// started, and one that has not by then never can.
func (x sandboxPod) secretName(container string) string { return x.Name + "-" + container }

func (c *cluster) dropSecret(ctx context.Context, x sandboxPod, container string) error {
	if err := c.secrets.Delete(ctx, x.secretName(container), metav1.DeleteOptions{}); !isMissing(err) {
		return c.wrap(err, "delete", "secrets")
	}
	return nil
}

func (b *backend) runService(ctx context.Context, c *cluster, x sandboxPod, req sdk.ServiceRequest, settings serviceSettings) (err error) {
	if x.state(x.serviceHost()).Running == nil {
		if x, err = b.awaitStart(ctx, c, x, x.serviceHost(), func(string) {}); err != nil {
			return err
		}
		if x.state(x.serviceHost()).Running == nil {
			return sdk.Errorf(sdk.CodeInvalid, "container %s of pod %s has ended, and services need it; replace the sandbox", x.serviceHost(), x.Name)
		}
	}
	// The kernel lets no process inspect one that has a capability which it lacks, so
	// dropping SETFCAP keeps a service out of the serviceHost's processes.
	container := x.spec.container(randomID("service"), settings.Image, "SETFCAP")
	container.ImagePullPolicy = pullPolicy(settings.Pull)
	container.TerminationMessagePolicy, container.WorkingDir = corev1.TerminationMessageReadFile, req.Image.Dir
	for _, word := range settings.Entrypoint {
		container.Command = append(container.Command, literal(word))
	}
	if settings.User != "" {
		container.SecurityContext.RunAsUser, container.SecurityContext.RunAsGroup = &settings.uid, &settings.gid
	}
	container.Env = []corev1.EnvVar{{Name: serviceVariable, Value: literal(req.Name)}, {Name: revisionVariable, Value: literal(req.Revision)}}
	if settings.Data != "" {
		volume, err := x.dataVolumeOf(req.Name)
		if err != nil {
			return err
		}
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: settings.Data})
	}
	secret := &corev1.Secret{ObjectMeta: ownedBy(x.Pod, x.secretName(container.Name)), Immutable: new(true), StringData: map[string]string{}}
	maps.Copy(secret.StringData, req.Image.Env)
	maps.Copy(secret.StringData, req.Secrets)
	for i, arg := range slices.Concat(req.Image.Args, req.Image.SecretArgs) {
		name := fmt.Sprint("SBX_ARG_", i)
		secret.StringData[name], container.Args = arg, append(container.Args, "$("+name+")")
	}
	container.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: secret.Name}}}}

	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		err = cmp.Or(err, c.dropSecret(ctx, x, container.Name))
	}()
	if _, err := c.secrets.Create(ctx, secret, metav1.CreateOptions{}); err != nil {
		return c.wrap(err, "create", "secrets")
	}
	if err := c.addContainer(ctx, x, container, x.serviceHost()); err != nil {
		return err
	}
	if _, err := b.awaitStart(ctx, c, x, container.Name, func(string) {}); err != nil {
		return fmt.Errorf("starting service %s: %w", req.Name, err)
	}
	return nil
}

// endRuns returns once none of these containers is running.
func (c *cluster) endRuns(ctx context.Context, x sandboxPod, runs []serviceRun, grace time.Duration) error {
	for _, run := range runs {
		// A plugin that was killed may have left it, even if the container started.
		if !run.removed {
			if err := c.dropSecret(ctx, x, run.Name); err != nil {
				return err
			}
		}
		if run.state.Running == nil {
			continue
		}
		// The subcommand is killed with its container, so it may fail although it worked.
		_, failure := c.runSubcommand(ctx, x, run.Name, subcommand.StopContainerArgs(grace))
		limited, cancel := context.WithTimeout(ctx, 30*time.Second)
		err := c.awaitExit(limited, x, run.Name)
		cancel()
		if err != nil {
			return fmt.Errorf("stopping service %s: %w", run.service, errors.Join(failure, err))
		}
	}
	return nil
}

func (c *cluster) markRemoved(ctx context.Context, x sandboxPod, service string) (err error) {
	annotations := object{}
	for _, run := range x.runsOf(service) {
		if !run.removed {
			annotations[annotationRemoved+run.Name] = "true"
		}
	}
	if len(annotations) > 0 {
		_, err = c.patch(ctx, x, annotations, nil)
	}
	return err
}

func (r withServices) StopService(ctx context.Context, req sdk.StopServiceRequest) error {
	if err := r.GuestClient.StopService(ctx, req); err != nil {
		return err
	}
	c, x, err := r.backend.findRunning(ctx, r.ref)
	if err != nil {
		return err
	}
	runs := x.runsOf(req.Name)
	if err := c.endRuns(ctx, x, runs, stopGrace); err != nil || !req.Remove {
		return err
	}
	if i := slices.IndexFunc(runs, func(r serviceRun) bool { return r.data != "" }); i >= 0 {
		if _, err := c.runSubcommand(ctx, x, x.serviceHost(), subcommand.EmptyArgs(dataPath(runs[i].data))); err != nil {
			return fmt.Errorf("removing the data of service %s: %w", req.Name, err)
		}
	}
	return c.markRemoved(ctx, x, req.Name)
}

func (r withServices) KillAll(ctx context.Context) error {
	c, x, err := r.backend.findRunning(ctx, r.ref)
	if err == nil {
		err = c.endRuns(ctx, x, x.services(), 0)
	}
	return cmp.Or(r.GuestClient.KillAll(ctx), err)
}

func (r withServices) Services(ctx context.Context) ([]sdk.ServiceStatus, error) {
	statuses, err := r.GuestClient.Services(ctx)
	if err != nil {
		return nil, err
	}
	c, x, err := r.backend.findRunning(ctx, r.ref)
	if err != nil {
		return nil, err
	}
	for _, run := range x.services() {
		if run.removed || !run.started() {
			continue
		}
		status := sdk.ServiceStatus{Name: run.service, Revision: run.revision, Running: run.state.Running != nil, Output: c.lastOutput(ctx, x, run.Name)}
		if end := run.state.Terminated; end != nil {
			status.ExitCode, status.Output = int(end.ExitCode), cmp.Or(status.Output, printable(end.Message))
		}
		// The guest remembers a process that the container has replaced.
		statuses = append(slices.DeleteFunc(statuses, func(s sdk.ServiceStatus) bool { return s.Name == status.Name }), status)
	}
	slices.SortFunc(statuses, func(a, b sdk.ServiceStatus) int { return cmp.Compare(a.Name, b.Name) })
	return statuses, nil
}

// lastOutput is empty if the log cannot be read.
func (c *cluster) lastOutput(ctx context.Context, x sandboxPod, container string) string {
	log, err := c.openLog(ctx, x, &corev1.PodLogOptions{Container: container, TailLines: new(int64(100))})
	if err != nil {
		return ""
	}
	defer log.Close()
	output, _ := io.ReadAll(io.LimitReader(log, 4<<20))
	return strings.ToValidUTF8(string(output[max(0, len(output)-serviceOutputSize):]), "")
}
