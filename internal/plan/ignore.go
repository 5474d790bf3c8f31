package plan

import (
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// KeepIgnored returns want with the recorded value of all that ignore_changes
// names. It applies to a sandbox that stays: a new one gets what is declared.
func KeepIgnored(want, have model.Spec, ignored []model.Ignored) model.Spec {
	if want.Backend.Plugin != have.Backend.Plugin {
		// The sandbox is replaced, and the new plugin may refuse the old one's settings or level.
		return want
	}
	for _, entry := range ignored {
		switch entry.Field {
		case model.FieldAll:
			// As in Terraform, "all" does not cover the backend, depends_on or the
			// lifecycle block. Nor can it cover secrets and credentials, whose old values are not
			// stored, or links, which would dangle once their targets were replaced.
			have.Secrets, have.Credentials, have.Links = want.Secrets, want.Credentials, want.Links
			have.Backend, have.DependsOn, have.Lifecycle = want.Backend, want.DependsOn, want.Lifecycle
			return have
		case model.FieldConfig:
			want.Settings = keepKey(want.Settings, have.Settings, entry.Key)
		case model.FieldPolicy:
			want.Policy = have.Policy
		case model.FieldCommand:
			want.Command = have.Command
		case model.FieldPath:
			want.Path = have.Path
		case model.FieldEnv:
			want.Env = keepKey(want.Env, have.Env, entry.Key)
		case model.FieldLabels:
			want.Labels = keepKey(want.Labels, have.Labels, entry.Key)
		case model.FieldWorkspace:
			want.Workspace = have.Workspace
		case model.FieldFile:
			want.Files = keepKey(want.Files, have.Files, entry.Key)
			want.HomeFiles = keepKey(want.HomeFiles, have.HomeFiles, entry.Key)
		case model.FieldSetup:
			want.Setup = keepStep(want.Setup, have.Setup, entry.Key)
		}
	}
	return want
}

// Ignores reports whether ignore_changes covers one key of a field.
func Ignores(ignored []model.Ignored, field model.Field, key string) bool {
	return slices.ContainsFunc(ignored, func(entry model.Ignored) bool {
		return entry.Field == model.FieldAll || entry.Field == field && (entry.Key == "" || entry.Key == key)
	})
}

// keepKey keeps one key as it is in have, or with no key the whole map.
func keepKey[Map ~map[string]Value, Value any](want, have Map, key string) Map {
	if key == "" {
		return have
	}
	kept := model.Merge(want) // a copy that is never nil
	if value, ok := have[key]; ok {
		kept[key] = value
	} else {
		delete(kept, key)
	}
	return kept
}

func keepStep(want, have []model.Step, name string) []model.Step {
	if name == "" {
		return have
	}
	named := func(step model.Step) bool { return step.Name == name }
	kept := slices.DeleteFunc(slices.Clone(want), named)
	if i := slices.IndexFunc(have, named); i >= 0 {
		kept = slices.Insert(kept, min(i, len(kept)), have[i])
	}
	return kept
}
