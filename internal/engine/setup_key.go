package engine

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
)

const configPart = "config"

func keyPart(values ...any) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(jsonText(values))))
}

// setupKey covers all that a sandbox's setup reads, but for what its settings
// refer to, which fingerprints tell. Secrets count by their names alone. If a
// part is known only after apply, that is named too.
func setupKey(d *desire, root string) (key model.SetupKey, unknown string) {
	spec, w := d.Spec, d.Spec.Workspace
	key = model.SetupKey{}
	add := func(part string, values ...any) {
		if key[part] = keyPart(values...); model.IsUnknown([]byte(jsonText(values))) {
			unknown = part
		}
	}
	// A variable that depends on the sandbox itself is withheld from its setup.
	env := maps.Clone(spec.Env)
	if d.declared.UsesSelf {
		for _, name := range ownVariables(spec) {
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
	// By its place in the project, which is the same in every checkout.
	source, _ := filepath.Rel(root, w.Source) // it is empty for none

	add("the backend", spec.Backend.Plugin, spec.Backend.Settings, d.Host.Scope)
	add(configPart, spec.Settings)
	add("the policy of setup", d.setupPolicy())
	add("env", env, slices.Sorted(maps.Keys(spec.Secrets)), spec.Path, links)
	add("a file block", spec.Files)
	block := []any{source, w.Git.URL, w.Git.Depth, w.History, w.Exclude, caches}
	if len(w.Include) > 0 { // keys are stored, and those without it stay as they are
		block = append(block, w.Include)
	}
	add("the workspace block", block...)
	var order []string
	for i, step := range spec.Setup {
		name := fmt.Sprintf("setup %q", step.Name)
		order = append(order, step.Name)
		add(name, step.Run, step.Env, slices.Sorted(maps.Keys(d.declared.Steps[i].Secrets)))
		if len(step.Inputs) > 0 {
			add("an input of "+name, step.InputsDigest)
		} else {
			add("the workspace (a step has no inputs)", d.files.manifest.Digest(), w.Head)
		}
	}
	add("the list of steps", order)
	return key, unknown
}

// ownVariables names those that are still unknown when all else that a sandbox
// refers to exists.
func ownVariables(spec model.Spec) (names []string) {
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
