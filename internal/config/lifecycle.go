package config

import (
	"context"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
)

func (s scope) decodeLifecycle(b *block) (lifecycle model.Lifecycle, ignored []model.Ignored) {
	if b == nil {
		return lifecycle, nil
	}
	lifecycle.PreventDestroy, _ = decode(s, b.attributes["prevent_destroy"], field.boolean)
	lifecycle.TTL, _ = decode(s, b.attributes["ttl"], positive(field.duration))
	lifecycle.KeepAlive, _ = decode(s, b.attributes["keep_alive"], positive(field.duration))
	if reuse, _ := decode(s, b.attributes["reuse"], choice("none", model.ReuseInstance)); reuse == model.ReuseInstance {
		lifecycle.Reuse = reuse
	}
	if destroy, given := decode(s, b.attributes["destroy_on_complete"], field.boolean); given {
		lifecycle.DestroyOnComplete = &destroy
	}
	if when, _ := decode(s, b.attributes["snapshot"], choice("none", model.AfterSetup)); when == model.AfterSetup {
		lifecycle.Snapshot = when
	}
	if e := b.attributes["ignore_changes"]; e != nil {
		ignored = s.ignoredFields(e)
	}
	return lifecycle, ignored
}

// PreventDestroy returns the prevent_destroy that any member of a block would have.
// It is not uniform if that depends on the member, or if there is no such block.
func (c *Config) PreventDestroy(ctx context.Context, block string) (prevent, uniform bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[nodeID{kindSandbox, block}]
	if n == nil {
		return false, false
	}
	lifecycle := n.block.child("lifecycle")
	if lifecycle == nil {
		return false, true
	}
	e := lifecycle.attributes["prevent_destroy"]
	if e != nil && len(e.bound) > 0 {
		return false, false
	}
	r := &run{Config: c, ctx: ctx}
	prevent, _ = decode(r.scopeOf(n), e, field.boolean)
	return prevent, r.failures == 0
}

var (
	keyedFields = []string{
		string(model.FieldConfig), string(model.FieldEnv),
		string(model.FieldLabels), string(model.FieldFile), string(model.FieldSetup),
	}
	wholeFields = []string{
		string(model.FieldPolicy), string(model.FieldCommand), string(model.FieldPath),
		string(model.FieldWorkspace), string(model.FieldAll),
	}
)

func (s scope) ignoredFields(e *expr) (ignored []model.Ignored) {
	const summary = "Invalid ignore_changes"
	if hcl.ExprAsKeyword(e.Expression) == string(model.FieldAll) {
		return []model.Ignored{{Field: model.FieldAll}}
	}
	items, problems := hcl.ExprList(e.Expression)
	if problems.HasErrors() {
		s.errorf(e.Range(), summary, "Write all, or a list such as [env.DEBUG, workspace].")
	}
	for _, item := range items {
		reference, problems := hcl.AbsTraversalForExpr(item)
		if problems.HasErrors() {
			s.errorf(item.Range(), summary, `Name a setting without quotes, as in env, env.DEBUG or file["a.txt"].`)
			continue
		}
		name, key := reference.RootName(), stepName(reference, 1)
		switch all := slices.Concat(keyedFields, wholeFields); {
		case name == "secrets":
			s.errorf(item.Range(), summary, "sbx does not store secrets, so it cannot keep an old one. Changing one restarts nothing.")
		case !slices.Contains(all, name):
			s.errorf(item.Range(), summary, "It can name %s.%s", oneOf(all), diag.DidYouMean(name, all))
		case len(reference) > 1 && slices.Contains(wholeFields, name):
			s.errorf(item.Range(), summary, "%s can be ignored only as a whole.", name)
		case len(reference) > 2 || len(reference) == 2 && key == "":
			s.errorf(item.Range(), summary, `Name at most one key, as in %s["KEY"].`, name)
		default:
			if model.Field(name) == model.FieldFile && key != "" {
				key, _ = workspacePath(key)
			}
			ignored = append(ignored, model.Ignored{Field: model.Field(name), Key: key})
		}
	}
	return ignored
}
