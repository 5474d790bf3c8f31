package docker

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

type serviceSettings struct {
	source
	Pull       pullPolicy        `json:"pull"`
	Entrypoint []string          `json:"entrypoint"`
	Mounts     []mountSettings   `json:"mounts"`
	ShmSize    int64             `json:"shm_size"`
	CapAdd     []string          `json:"cap_add"`
	Tmpfs      []tmpfsSettings   `json:"tmpfs"`
	Labels     map[string]string `json:"labels"`
}

func serviceSchema() sdk.Schema {
	schema := sdk.Schema{
		{Name: "image", Type: sdk.TypeString, Confined: true, Description: "Runs the service as a container of this image. A preset's default is its official image."},
		{Name: "entrypoint", Type: sdk.TypeStringList, Confined: true, Description: `Replaces the image's ENTRYPOINT and CMD. [""] only clears its ENTRYPOINT.`},
		{Name: "user", Type: sdk.TypeString, Confined: true, Description: `Who runs it: a name or uid, optionally ":group". The default is the image's USER.`},
		{Name: "labels", Type: sdk.TypeStringMap, Description: "Labels of its container, for programs that watch the engine."},
	}
	for _, shared := range sandboxSchema() {
		if shared.Replaces = false; slices.Contains([]string{"build", "pull", "mounts", "shm_size", "cap_add", "tmpfs"}, shared.Name) {
			schema = append(schema, shared)
		}
	}
	return schema
}

// parseServiceSettings takes the image to use if the settings name none.
func parseServiceSettings(from sdk.Settings, image string) (s serviceSettings, err error) {
	if err := from.Decode(&s); err != nil {
		return s, err
	}
	if s.Build == nil {
		s.Image = cmp.Or(s.Image, image)
	}
	if !s.isContainer() {
		if s.User != "" || s.ShmSize != 0 || len(s.Entrypoint)+len(s.Mounts)+len(s.CapAdd)+len(s.Tmpfs)+len(s.Labels) > 0 {
			return s, errNoImage
		}
		return s, nil
	}
	for name := range s.Labels {
		if name == "" || strings.HasPrefix(name, "sbx.") || strings.HasPrefix(name, "com.docker.compose.") {
			return s, sdk.Errorf(sdk.CodeInvalid, "the label %q is one that sbx or Compose finds its containers by; choose another name", name)
		}
	}
	s.CapAdd = capabilityNames(s.CapAdd)
	asSpec := s.imageSpec()
	err = asSpec.normalizeSource()
	s.source = asSpec.source
	return s, err
}

var errNoImage = sdk.Errorf(sdk.CodeInvalid, `it has settings of a container, but no image; set image or build in its config "docker"`)

func (s serviceSettings) isContainer() bool { return s.Image != "" || s.Build != nil }

// imageSpec is as much of a sandbox's spec as it takes to get the service's image.
func (s serviceSettings) imageSpec() spec {
	return spec{sandboxSettings: sandboxSettings{source: s.source, Pull: s.Pull}}
}

// checkTargets refuses what could not all be mounted in, or copied into, one container.
func (s serviceSettings) checkTargets(caches, files []string) error {
	targets := slices.Clone(caches)
	for _, m := range s.Mounts {
		if (m.Source == "") == (m.Volume == "") {
			return sdk.Errorf(sdk.CodeInvalid, "the mount at %s needs a source or a volume, and not both", m.Target)
		}
		target := path.Clean(m.Target)
		targets = append(targets, target)
		// The engine would write it through the mount, and into the user's own folder.
		if i := slices.IndexFunc(files, func(file string) bool { return within(file, target) || within(target, file) }); i >= 0 {
			return sdk.Errorf(sdk.CodeInvalid, "file %q overlaps the mount at %s; keep one, or mount that file too", files[i], target)
		}
	}
	for _, t := range s.Tmpfs {
		target := path.Clean(t.Target)
		targets = append(targets, target)
		if i := slices.IndexFunc(files, func(file string) bool { return within(file, target) }); i >= 0 {
			return sdk.Errorf(sdk.CodeInvalid, "the tmpfs at %s would hide file %q; keep one", target, files[i])
		}
	}
	for i, target := range slices.Concat(targets, files) {
		switch {
		case !path.IsAbs(target):
			return sdk.Errorf(sdk.CodeInvalid, "the target %q is not an absolute path", target)
		case target == "/" || within(target, ownPath):
			return sdk.Errorf(sdk.CodeInvalid, "nothing can be put at %s, which sbx provides; choose another path", target)
		case i < len(targets) && slices.Contains(targets[:i], target):
			return sdk.Errorf(sdk.CodeInvalid, "two mounts or caches have the target %s; keep one", target)
		}
	}
	return nil
}

// reviewServices holds the services' containers to the rules of their sandbox's own.
func (b *backend) reviewServices(ctx context.Context, e *engine, sandbox spec, services []sdk.ServiceSpec, review *sdk.Review) error {
	review.ServiceFingerprints = map[string]string{}
	for _, service := range services {
		if err := b.reviewService(ctx, e, sandbox, service, review); err != nil {
			return fmt.Errorf("in service %q, %w", service.Name, err)
		}
	}
	return nil
}

func (b *backend) reviewService(ctx context.Context, e *engine, sandbox spec, service sdk.ServiceSpec, review *sdk.Review) error {
	s, err := parseServiceSettings(service.Settings, service.Image)
	if err == nil && !s.isContainer() && len(service.Files)+len(service.Caches) > 0 {
		err = errNoImage
	}
	if err = cmp.Or(err, s.checkTargets(service.Caches, service.Files)); err != nil {
		return err
	}
	var exposed spec
	exposed.CapAdd = s.CapAdd
	for _, m := range s.Mounts {
		if err := b.validateMount(ctx, e, m); err != nil {
			return err
		}
		// Its targets are in a container that has no workspace.
		exposed.Mounts = append(exposed.Mounts, mountSettings{Source: m.Source, Volume: m.Volume, Writable: m.Writable})
	}
	for _, warning := range exposed.warnings(e.Endpoint) {
		review.Warnings = append(review.Warnings, fmt.Sprintf("in service %q, %s", service.Name, warning))
	}
	exposed.mount = sandbox.mount
	ruled := spec{policy: sandbox.policy}
	ruled.Mounts, ruled.CapAdd = s.Mounts, s.CapAdd
	if err := cmp.Or(ruled.checkPolicy(), exposed.checkMount()); err != nil || s.Build == nil {
		return err
	}
	review.ServiceFingerprints[service.Name], err = s.digestBuild(ctx)
	return err
}
