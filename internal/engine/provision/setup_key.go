package provision

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	backendPart   = "the backend"
	configPart    = "config"
	originPart    = "the module's repository"
	workspacePart = "the workspace block"
)

func keyPart(values ...any) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(model.JSONText(values))))
}

// RekeySetup returns a cached setup's key after a move has respelled the paths in its settings.
func RekeySetup(key model.SetupKey, before, after sdk.Settings) model.SetupKey {
	if key[configPart] == keyPart(before) {
		key = maps.Clone(key)
		key[configPart] = keyPart(after)
	}
	return key
}

// baseKey covers what a sandbox has before its first command, except the files that a sync can change.
func baseKey(ctx context.Context, d *desired, root string) (model.SetupKey, error) {
	key, _ := setupKey(d, root, 0)
	maps.DeleteFunc(key, func(part, _ string) bool {
		return !slices.Contains([]string{backendPart, configPart, originPart, workspacePart}, part)
	})
	key["the level"] = keyPart(writable(d.buildPolicy()).Level)
	if d.repository == nil {
		return key, nil
	}
	var err error
	key["the history"], err = d.identifyTags(ctx)
	return key, err
}

// identifyTags covers what a sync of new commits would leave out of date in a snapshot's history.
func (d *desired) identifyTags(ctx context.Context) (string, error) {
	if d.repository == nil {
		return "", nil
	}
	tags, boundary, err := d.repository.TagsAndBoundary(ctx)
	if d.checkout != "" {
		boundary = "" // it follows from depth
	}
	return keyPart(tags, boundary), err
}

// setupKey covers all that a sandbox's first setup steps read, except what its settings
// refer to, such as an image, which fingerprints cover. Secrets count by their names alone. It
// also names a part that is known only after apply, if there is one.
func setupKey(d *desired, root string, steps int) (key model.SetupKey, unknown string) {
	spec, w := d.Spec, d.Spec.Workspace
	key = model.SetupKey{}
	add := func(part string, values ...any) {
		if key[part] = keyPart(values...); model.IsUnknown([]byte(model.JSONText(values))) {
			unknown = part
		}
	}
	// A variable that depends on the sandbox itself is withheld from its setup.
	env := maps.Clone(spec.Env)
	if d.declared.UsesSelf {
		for _, name := range selfVariables(spec) {
			env[name] = ""
		}
	}
	var caches, links []string
	for _, cache := range spec.Caches {
		caches = append(caches, cache.Path)
	}
	for _, link := range spec.Links {
		links = append(links, fmt.Sprint(link.Name, ":", link.Port))
	}
	// Relative to the project, so that it is the same in every checkout.
	source, _ := filepath.Rel(root, w.Source) // it is empty for none

	add(backendPart, spec.Backend.Plugin, spec.Backend.Settings, d.Host.Scope)
	add(configPart, spec.Settings)
	if origin := d.declared.Origin; origin != "" { // it must not get what another's secrets made
		add(originPart, origin)
	}
	add("the policy of setup", d.setupPolicy())
	add("env", env, slices.Sorted(maps.Keys(spec.Secrets)), spec.Path, links)
	files := []any{spec.Files}
	if len(spec.HomeFiles) > 0 { // keys are stored, and those without any stay as they are
		files = append(files, spec.HomeFiles)
	}
	add("a file block", files...)
	block := []any{source, w.Git.URL, w.Git.Depth, w.History, w.Exclude, caches}
	if len(w.Include) > 0 { // keys are stored, and those without it stay as they are
		block = append(block, w.Include)
	}
	add(workspacePart, block...)
	if w.Path+spec.Workdir != "" {
		add("workspace.path or workdir", w.Path, spec.Workdir)
	}
	var order []string
	for i, step := range spec.Setup[:steps] {
		name := fmt.Sprintf("setup %q", step.Name)
		order = append(order, step.Name)
		add(name, step.Run, step.Env, slices.Sorted(maps.Keys(d.declared.Steps[i].Secrets)))
		if credentials := spec.SetupCredentials(step, d.setupPolicy().Network); len(credentials) > 0 {
			add("the credentials of "+name, model.Bindings(credentials))
		}
		if step.User != "" {
			add("the user of "+name, step.User)
		}
		if len(step.Inputs) > 0 {
			add("an input of "+name, step.InputsDigest)
		} else {
			add("the workspace (a step has no inputs)", d.files.Manifest.Digest(), w.Head)
		}
	}
	add(model.StepListPart, order)
	return key, unknown
}

// selfVariables names the variables that depend on the sandbox itself. They are the ones
// still unknown when everything else that it refers to exists.
func selfVariables(spec model.Spec) (names []string) {
	for name, value := range spec.Env {
		if value == model.Unknown && name != model.Unknown {
			names = append(names, name)
		}
	}
	return names
}

// differences names the parts in which a cached setup differs from one that is wanted.
func differences(cached model.Snapshot, key model.SetupKey, fingerprints map[string]string) (parts []string) {
	for _, part := range slices.Sorted(maps.Keys(key)) {
		if cached.Key[part] != key[part] {
			parts = append(parts, part)
		}
	}
	for _, part := range slices.Sorted(maps.Keys(cached.Key)) {
		if _, wanted := key[part]; !wanted && len(parts) == 0 {
			parts = append(parts, part)
		}
	}
	// What a setting refers to today must be known, or the cache could be stale.
	for _, setting := range slices.Sorted(maps.Keys(fingerprints)) {
		if made := cached.Of.Fingerprints[setting]; made != "" && made != fingerprints[setting] {
			parts = append(parts, "what config."+setting+" refers to")
		}
	}
	if len(parts) == 0 && len(fingerprints) == 0 && len(cached.Of.Fingerprints) > 0 {
		parts = append(parts, "what its config refers to")
	}
	return parts
}
