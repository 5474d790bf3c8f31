package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/containerd/errdefs"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

func (b *backend) Review(ctx context.Context, req sdk.ReviewRequest) (review sdk.Review, err error) {
	e, want, err := b.validate(ctx, req.Spec)
	if err != nil {
		return review, err
	}
	if review.Settings, err = sdk.EncodeSettings(want.sandboxSettings); err != nil {
		return review, err
	}
	review.Warnings = append(want.warnings(e.Endpoint), want.portWarnings(e.Endpoint)...)
	review.Mounted = want.mountedInWorkspace()
	if err := b.reviewServices(ctx, e, want, req.Services, &review); err != nil {
		return review, err
	}
	review.Environment = sdk.Environment{
		System: "Linux, in a container of the image " + want.Image, Shell: cmp.Or(strings.Join(want.Shell, " "), "/bin/sh -c"), Workspace: want.workspace(),
	}
	if want.Build != nil {
		review.Environment.System = "Linux, in a container of the project's own image"
		digest, err := want.digestBuild(ctx)
		if err != nil {
			return review, err
		}
		review.Fingerprints = map[string]string{"build": digest}
	} else if err := e.reviewImage(ctx, want, &review); err != nil {
		return review, err
	}
	if req.Current != nil {
		// The error is ignored: a spec that only an older version accepted can still be compared.
		have, _ := parseSpec(*req.Current)
		review.Impact, review.Reason = e.impact(have, want)
	}
	return review, nil
}

func (s spec) mountedInWorkspace() (paths []string) {
	add := func(target string) {
		if below, found := strings.CutPrefix(target, s.workspace()+"/"); found {
			paths = append(paths, below)
		}
	}
	for _, m := range s.Mounts {
		add(m.Target)
	}
	for _, t := range s.Tmpfs {
		add(t.Target)
	}
	return paths
}

// validate refuses a spec that this engine cannot carry out in full.
func (b *backend) validate(ctx context.Context, from sdk.Spec) (*engine, spec, error) {
	s, err := parseSpec(from)
	if err != nil {
		return nil, s, err
	}
	e, err := b.engine(ctx)
	if err != nil {
		return nil, s, err
	}
	info, err := e.CachedInfo(ctx, false)
	if err != nil {
		return nil, s, err
	}
	_, listed := info.Runtimes[s.Runtime]
	switch isShim := strings.HasPrefix(s.Runtime, "io.containerd."); {
	case e.Podman && s.GPUs != "":
		return nil, s, sdk.Errorf(sdk.CodeUnsupported, "Podman's API service may ignore gpus; remove it, or use a Docker engine")
	case s.Runtime == "" || s.Runtime == info.DefaultRuntime:
	case e.Podman:
		return nil, s, sdk.Errorf(sdk.CodeUnsupported, "Podman's API service ignores runtime, and would use %s; make %s the default in its containers.conf", info.DefaultRuntime, s.Runtime)
	case !listed && !isShim: // the engine finds a shim on its PATH
		return nil, s, sdk.Errorf(sdk.CodeUnsupported, "the engine has no runtime %q, only %s; install it and add it to the engine's daemon.json",
			s.Runtime, strings.Join(slices.Sorted(maps.Keys(info.Runtimes)), ", "))
	}
	for _, m := range s.Mounts {
		if err := b.validateMount(ctx, e, m); err != nil {
			return nil, s, err
		}
	}
	_, err = b.bind(ctx, e, s, sdk.Ref{})
	return e, s, err
}

func (b *backend) validateMount(ctx context.Context, e *engine, m mountSettings) error {
	if m.Source != "" {
		if source, home := resolved(m.Source), resolved(b.home); within(source, home) || within(home, source) {
			return sdk.Errorf(sdk.CodeInvalid, "mounting %s would show sbx's own folder, %s, which holds its state; mount something narrower", m.Source, b.home)
		}
		if _, err := os.Stat(m.Source); isMissing(err) && !m.Create && e.sharesPath(ctx, m.Source) {
			return sdk.Errorf(sdk.CodeInvalid, "%s, a source in mounts, does not exist; make it, or correct the path", m.Source)
		}
		return nil
	}
	if m.Create {
		return sdk.Errorf(sdk.CodeInvalid, "create is for a source; make the volume %q with `docker volume create`", m.Volume)
	}
	// The engine would make one that is missing, and nothing would remove it.
	found, err := e.VolumeInspect(ctx, m.Volume)
	switch {
	case errdefs.IsNotFound(err):
		return sdk.Errorf(sdk.CodeInvalid, "the engine has no volume %q; make it with `docker volume create`", m.Volume)
	case found.Labels[labelOwner] != "":
		return sdk.Errorf(sdk.CodeInvalid, "the volume %s is sbx's own, and cannot be mounted; make another with `docker volume create`", m.Volume)
	}
	return e.Wrap(err, "looking for the volume %s", m.Volume)
}

// sharesPath reports whether a path is the same to the engine as to sbx. A local
// socket may lead out of sbx's container, or into a virtual machine.
func (e *engine) sharesPath(ctx context.Context, path string) bool {
	info, err := e.CachedInfo(ctx, false)
	if err != nil || !e.Endpoint.IsLocal() {
		return false
	}
	if runtime.GOOS == "darwin" {
		return within(path, "/Users") // which the virtual machine shares
	}
	name, _ := os.Hostname() // without one, only the engine can tell
	return name == info.Name && exists(info.DockerRootDir)
}

// resolved follows the links of a path, as far as it exists on this machine.
func resolved(path string) string {
	if actual, err := filepath.EvalSymlinks(path); err == nil || path == filepath.Dir(path) {
		return actual
	}
	return filepath.Join(resolved(filepath.Dir(path)), filepath.Base(path))
}

// warnings has a line for each setting that weakens isolation.
func (s spec) warnings(at dockerclient.Endpoint) (lines []string) {
	for _, name := range s.CapAdd {
		lines = append(lines, fmt.Sprintf("cap_add gives the sandbox's root the capability %s", name))
	}
	sockets := append(dockerclient.UsualSockets(), strings.TrimPrefix(at.Address, "unix://"))
	for _, m := range s.Mounts {
		what := cmp.Or(m.Source, "the volume "+m.Volume)
		switch {
		case m.Source != "" && holdsSocket(m.Source, sockets):
			lines = append(lines, fmt.Sprintf("mounts shows the sandbox an engine's socket through %s, which gives it control of that engine's machine", what))
		case m.Writable:
			lines = append(lines, fmt.Sprintf("mounts lets the sandbox change %s", what))
		default:
			lines = append(lines, fmt.Sprintf("mounts lets the sandbox read %s", what))
		}
	}
	if s.GPUs != "" {
		lines = append(lines, "gpus exposes the GPU's driver, which runs in the host's kernel")
	}
	return append(lines, s.mountWarnings(sockets)...)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func holdsSocket(folder string, sockets []string) bool {
	return slices.ContainsFunc(sockets, func(socket string) bool { return exists(socket) && within(resolved(socket), resolved(folder)) })
}

// impact tells what Update would do.
func (e *engine) impact(have, want spec) (sdk.Impact, string) {
	switch {
	case digestOf(have.source) != digestOf(want.source):
		return sdk.ImpactReplace, "its files depend on the image and the user"
	case have.workspace() != want.workspace():
		return sdk.ImpactReplace, "its workspace is at another path"
	case have.mountSource() != want.mountSource() && !hostfs.Moved(have.mountSource(), want.mountSource()):
		return sdk.ImpactReplace, "its workspace is another folder"
	case digestOf(have.mount) != digestOf(want.mount):
		return sdk.ImpactRestart, "guards are set up when the container starts"
	case have.shape() != want.shape():
		return sdk.ImpactRestart, "the engine needs a new container for that"
	case !e.canChange(have.policy.Limits, want.policy.Limits):
		return sdk.ImpactRestart, "the engine needs a new container for these limits"
	default:
		return sdk.ImpactNone, ""
	}
}

// canChange reports whether a running container can move between limits. The
// engine takes a zero for "as before", so it cannot lift one.
func (e *engine) canChange(have, want sdk.Limits) bool {
	lifts := have.CPU > 0 && want.CPU == 0 || have.Memory > 0 && want.Memory == 0 || have.PIDs > 0 && want.PIDs == 0
	return have == want || !e.Podman && !lifts
}
