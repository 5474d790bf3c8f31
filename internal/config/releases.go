package config

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Releases gives the plugins that backend blocks name by their source.
type Releases interface {
	// Pinned is the lock file's release, or zero if that has none.
	Pinned(plugin, source string) (model.Release, error)

	// Open starts nothing. A release that is not installed is an error.
	Open(release model.Release) (Catalog, error)
}

// SourceSetting says where a plugin is installed from. A plugin that was installed by
// hand may have a setting of that name, and keeps it, so it is not in backendShape.
const SourceSetting = "source"

// Requirement is a plugin that backend blocks ask to have installed.
type Requirement struct {
	Plugin, Source string
	Constraints    []string
	Location       *diag.Location
}

// Requirements needs only what the backend blocks' plugin and version refer to. It starts
// no plugin, except to ask one that was installed by hand whether source is its own setting.
func Requirements(ctx context.Context, source Source, inputs Inputs) ([]Requirement, diag.List) {
	r := &run{Config: newConfig(source, inputs), ctx: ctx, loading: true, validating: true}
	if !r.declareAll() {
		return nil, r.diagnostics()
	}
	var all []Requirement
	for _, n := range r.declared[kindBackend] {
		if sourceOf(n) == nil {
			continue
		}
		s := r.scopeOf(n)
		name, _ := s.pluginName()
		if name == "" {
			s.requireKnown("plugin")
		} else if from, _ := r.originOf(name); from.node == n {
			all = append(all, Requirement{name, from.source, r.constraintsOn(name), r.locate(n.at)})
		}
	}
	return all, r.diagnostics()
}

func (r *run) constraintsOn(plugin string) (constraints []string) {
	for _, n := range r.declared[kindBackend] {
		e, s := n.block.attributes["version"], r.scopeOf(n)
		if name, _ := s.pluginName(); e == nil || name != plugin {
			continue
		}
		if text, ok := decode(s, e, field.word); ok {
			constraints = append(constraints, text)
		}
		s.requireKnown("version")
	}
	return constraints
}

// requireKnown reports an attribute that depends on a variable with no value.
func (s scope) requireKnown(attribute string) {
	if e := s.node.block.attributes[attribute]; s.failures == 0 && s.isUnresolved(e) {
		s.errorf(e.Range(), "Cannot tell which plugin to pin", "Give the variables that %s refers to their values, as with --var.", attribute)
	}
}

func sourceOf(backend *node) *hcl.Attribute {
	// Other problems have been reported by the block's reader.
	content, _, _ := backend.block.syntax.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: SourceSetting}}})
	return content.Attributes[SourceSetting]
}

// origin is where a plugin comes from. It is zero for one that is found by its name.
type origin struct {
	node    *node // the first backend block that says so
	source  string
	release model.Release // zero if the lock file has none
}

// sourcedBackends returns the blocks that give a plugin a source.
func (r *run) sourcedBackends(plugin string) []*node {
	return slices.DeleteFunc(slices.Clone(r.declared[kindBackend]), func(n *node) bool {
		if sourceOf(n) == nil {
			return true
		}
		name, _ := r.scopeOf(n).pluginName()
		return name != plugin
	})
}

// originOf returns false after reporting an error. It never shows a source, which
// could be a sensitive setting of a plugin that is missing.
func (r *run) originOf(plugin string) (origin, bool) {
	blocks := r.sourcedBackends(plugin)
	if len(blocks) == 0 {
		return origin{}, true
	}
	from, failures := origin{node: blocks[0]}, r.failures
	from.source, _ = plainString(sourceOf(from.node).Expr)
	if r.inputs.Releases != nil {
		var err error
		if from.release, err = r.inputs.Releases.Pinned(plugin, from.source); err != nil {
			r.reportList(diag.From(err))
			return origin{}, false
		}
	}
	if from.release.IsZero() && r.ownsSource(plugin) {
		return origin{}, true
	}
	for _, n := range blocks {
		switch source, _ := plainString(sourceOf(n).Expr); {
		case !n.in.isRoot():
			r.refusePinInModule(n.at, SourceSetting)
		case source == "":
			r.errorf(n.at, "Invalid source", "A plugin's source is a plain string, with no variable or function.")
		case source != from.source:
			r.errorf(n.at, fmt.Sprintf("Plugin %q has two sources", plugin), "The block at %s gives it another. A project has one release of each plugin.", position(from.node.at))
		}
	}
	if r.failures > failures {
		return origin{}, false
	}
	return from, true
}

// ownsSource reports whether a plugin that is found by its name has a setting named source.
func (r *run) ownsSource(plugin string) bool {
	if !slices.Contains(r.installedPlugins(), plugin) || !r.verifyPlugin(plugin, r.inputs.Plugins, false) {
		return false
	}
	description, _ := r.inputs.Plugins.Describe(r.ctx, plugin) // one that does not start has no settings
	_, found := findSetting(description.BackendSchema, SourceSetting)
	return found
}

// catalogOf returns the catalog that has a plugin, or nil after reporting an error.
func (r *run) catalogOf(plugin string) (Catalog, model.Release) {
	from, ok := r.originOf(plugin)
	if !ok {
		return nil, model.Release{}
	}
	if from.node == nil {
		return r.inputs.Plugins, model.Release{}
	}
	err := sdk.Errorf(sdk.CodeNotFound, "%s does not pin its source. Run `sbx plugin install`, which first shows what it would install", LockFile)
	if !from.release.IsZero() {
		var catalog Catalog
		if catalog, err = r.inputs.Releases.Open(from.release); err == nil {
			return catalog, from.release
		}
	}
	r.report(from.node.at, diag.Errorf(sdk.CodeOf(err), fmt.Sprintf("Plugin %q needs to be installed", plugin), "%s", diag.Sentence(err.Error()))[0])
	return nil, model.Release{}
}

// hasRelease reports whether a plugin is pinned and installed.
func (r *run) hasRelease(plugin string) bool {
	blocks := r.sourcedBackends(plugin)
	if len(blocks) == 0 || r.inputs.Releases == nil {
		return false
	}
	source, _ := plainString(sourceOf(blocks[0]).Expr)
	release, err := r.inputs.Releases.Pinned(plugin, source)
	if err != nil || release.IsZero() {
		return false
	}
	_, err = r.inputs.Releases.Open(release)
	return err == nil
}
