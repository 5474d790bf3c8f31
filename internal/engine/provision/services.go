package provision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/guardrail"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/service"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// resolveServices gives the services their digests and the keys of their caches.
func (r *resolver) resolveServices(ctx context.Context, d *desired) error {
	d.Spec.Services = slices.Clone(d.Spec.Services)
	for i := range d.Spec.Services {
		s := &d.Spec.Services[i]
		if err := cmp.Or(r.digestService(s, d.declared.Services[s.Name]), r.keyServiceCaches(ctx, d, s)); err != nil {
			return r.locate(d, "service", fmt.Sprintf("Cannot read service %q of %s", s.Name, d.Address), err)
		}
	}
	return nil
}

func (r *resolver) digestService(s *model.Service, declared config.Service) (err error) {
	if s.Secrets, err = sandbox.DigestSecrets(r.store, declared.Secrets); err != nil {
		return err
	}
	if len(declared.Files) > 0 {
		s.Files = map[string]model.File{}
	}
	for label, file := range declared.Files {
		s.Files[label], err = r.serviceFiles.Get(serviceFileKey{label, file}, func() (model.File, error) {
			_, recorded, err := sandbox.ReadServiceFile(label, file)
			return recorded, err
		})
		if err != nil {
			return err
		}
	}
	scripts, err := service.Scripts(s.Preset, declared.Init)
	for _, script := range scripts {
		digested, readErr := script.Digest()
		s.Init, err = append(s.Init, digested), cmp.Or(err, readErr)
	}
	if err != nil {
		return sdk.Errorf(sdk.CodeInvalid, "%w", err)
	}
	return nil
}

type serviceFileKey struct {
	label string
	config.File
}

// keyServiceCaches also gives the sandbox the caches of a service that is one of its processes.
func (r *resolver) keyServiceCaches(ctx context.Context, d *desired, s *model.Service) error {
	if len(s.Caches) == 0 {
		return nil
	}
	prefix, err := r.cachePrefix(ctx)
	if err != nil {
		return err
	}
	owner, instance := r.store.Owner(), r.project.Instance.Key
	holder := []any{prefix, owner, instance, r.holders.of(d.Address)}
	s.Caches = slices.Clone(s.Caches)
	for i := range s.Caches {
		cache := &s.Caches[i]
		if cache.Key = model.ServiceCacheKey(prefix, cache.Name, owner, instance, holder); cache.Path == "" {
			cache.Key = model.ServiceCacheKey(prefix, cache.Name, owner, instance, holder, s.Name, s.Preset)
		}
		mounted := model.Cache{Name: s.CacheName(*cache), Cache: sdk.Cache{Key: cache.Key, Path: cmp.Or(cache.Path, service.CachedData(*s))}}
		if !s.InContainer(d.Host) && !slices.ContainsFunc(d.Spec.Caches, func(c model.Cache) bool { return c.Cache == mounted.Cache }) {
			d.Spec.Caches = append(slices.Clip(d.Spec.Caches), mounted)
		}
	}
	if s.Preset != "" && s.CachesData() {
		d.dataSeed, err = r.store.Digest("data", model.JSONText(holder))
	}
	return err
}

func checkService(d *desired, s model.Service) error {
	if s.Preset == "" && s.Command.IsZero() && len(s.Settings) == 0 {
		return sdk.Errorf(sdk.CodeInvalid, "there is no preset, no command, and no image for this backend")
	}
	for _, command := range []model.Command{s.Command, s.Ready.Command, s.Ready.Exec} {
		if err := guardrail.Check(d.Spec.Policy.Exec, command); err != nil {
			return sdk.Errorf(sdk.CodeDenied, "%w", err)
		}
	}
	needs := s.Needs()
	if d.Spec.Workdir != "" && !s.Command.IsZero() {
		needs = append(needs, sdk.CapServiceControl)
	}
	if err := d.Host.Require(needs...); err != nil {
		return err
	}
	if s.InContainer(d.Host) {
		return checkContainerPaths(s)
	}
	return checkProcessPaths(s)
}

func checkContainerPaths(s model.Service) error {
	paths := slices.Sorted(maps.Keys(s.Files))
	for _, cache := range s.Caches {
		if cache.Path == "" && s.Preset == "" {
			return sdk.Errorf(sdk.CodeInvalid, "cache %q needs a path, since only a preset knows where its image keeps its data", cache.Name)
		}
		paths = append(paths, cache.Path)
	}
	for _, name := range append(paths, s.Dir) {
		if name != "" && !path.IsAbs(name) {
			return sdk.Errorf(sdk.CodeInvalid, "%q must be an absolute path, since a container of its own has no workspace", name)
		}
	}
	return nil
}

func checkProcessPaths(s model.Service) error {
	for _, label := range slices.Sorted(maps.Keys(s.Files)) {
		if path.IsAbs(label) {
			return sdk.Errorf(sdk.CodeUnsupported, "file %q needs a container, and here the service is a process; name a path in the workspace, or run it from an image", label)
		}
	}
	for _, cache := range s.Caches {
		if s.Preset != "" && cache.Path != "" {
			return sdk.Errorf(sdk.CodeUnsupported, "cache %q needs a container, and here the preset is a process; leave path out to keep its data", cache.Name)
		}
	}
	return nil
}

// containers describes, for the backend's review, the services that it runs from images.
func (d *desired) containers() (specs []sdk.ServiceSpec) {
	for _, s := range d.Spec.Services {
		if !s.InContainer(d.Host) || model.HasUnknown(s.Settings) { // that is reviewed at apply
			continue
		}
		spec := sdk.ServiceSpec{
			Name: s.Name, Image: service.DefaultImage(s.Preset), Settings: s.Settings, Files: slices.Sorted(maps.Keys(s.Files)),
			HasSecrets: len(s.Secrets) > 0, RestartOnFailure: s.Restart != "",
		}
		for _, cache := range service.ImageCaches(s) {
			spec.Caches = append(spec.Caches, cache.Path)
		}
		specs = append(specs, spec)
	}
	return specs
}

// staleServices names the services whose inputs differ between the files that the sandbox
// holds and those that it is to have.
func (d *desired) staleServices() (names []string) {
	if len(d.Spec.Services) == 0 || !d.Contents.Differs {
		return nil
	}
	changes := workspace.Diff(d.held.Manifest, d.files.Manifest)
	changed := slices.Concat(changes.Added, changes.Changed, changes.Removed)
	for _, s := range d.Spec.Services {
		globs := s.Inputs
		if !s.HasInputs && s.Preset == "" && !s.InContainer(d.Host) {
			globs = []string{"."}
		}
		matches := func(name string) bool {
			return slices.ContainsFunc(globs, func(glob string) bool { return glob == "." || doublestar.MatchUnvalidated(glob, name) })
		}
		if slices.ContainsFunc(changed, func(name string) bool { return workspace.AtOrBelow(name, matches) }) {
			names = append(names, s.Name)
		}
	}
	return names
}
