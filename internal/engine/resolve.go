package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/internal/workspace/mount"
	"github.com/sbx-provisioner/sbx/sdk"
)

// desire is a declaration with all that it takes to compare it and to make it.
type desire struct {
	plan.Desired
	declared config.Sandbox
	backend  *backend

	// files is what the workspace should hold of sbx's copying, and held is
	// what it does hold.
	files, held *contents

	// inputs are those of each setup step.
	inputs []workspace.Inputs

	// offered is files as it would be if the sandbox had no branch of its own.
	offered *contents

	// drifted are the files that changed on the host between the plan and the sync.
	drifted []string

	// checkout is the folder that the files of a git workspace come from.
	checkout string

	// repository has the history that the workspace should have, and sent is
	// what it does have.
	repository *history.Repository
	sent       model.Head
	keepsIndex bool // the index that it was sent is still right

	// key is set if the setup of a new sandbox is to be cached, and from if a
	// snapshot takes its place.
	key  model.SetupKey
	from *model.Snapshot

	// exposed are paths of a mount that exclude matches but no guard hides.
	exposed []string
}

// resolver does the I/O between a declaration and the pure planner: it asks the
// backend and reads the host's files, once for all sandboxes that share them.
type resolver struct {
	project *Project
	store   *state.Store
	cfg     loaded

	// outgoing is set while the planner resolves that sandbox's replacement.
	outgoing *model.Observed

	omit string

	mended   memo.Map[string, struct{}]
	inputs   memo.Map[string, workspace.Inputs]
	scans    memo.Map[string, workspace.Manifest]
	surveys  memo.Map[string, mount.Protected]
	overlaid memo.Map[string, *contents]
	stored   memo.Map[string, *contents]
	diffs    memo.Map[[2]*contents, plan.Contents]

	repositories memo.Map[repositoryKey, *history.Repository]
	exposures    memo.Map[parcelKey, []string]
	parcels      memo.Map[parcelKey, history.Pack]
	setups       memo.Map[string, plan.SetupCache]
	setupsTried  sync.Map

	cachePrefixes memo.Map[struct{}, string]
}

// resolveAgain evaluates a sandbox afresh, after facts that it reads have changed.
func (r *resolver) resolveAgain(ctx context.Context, address model.Address, have *model.Observed) (*desire, error) {
	declared, problems := r.cfg.Evaluate(ctx, address)
	if problems.HasErrors() {
		return nil, problems
	}
	return r.resolve(ctx, declared, have)
}

// resolve completes a declaration, as an update of have if that is not nil.
func (r *resolver) resolve(ctx context.Context, declared config.Sandbox, have *model.Observed) (*desire, error) {
	d := &desire{Desired: plan.Desired{Address: declared.Address, Spec: declared.Spec}, declared: declared}
	if err := r.probe(ctx, d); err != nil {
		return nil, r.locate(d, "backend", fmt.Sprintf("Backend %q is not usable", d.Spec.Backend.Name), err)
	}
	d.Spec.Policy.Level = cmp.Or(d.Spec.Policy.Level, d.Host.DefaultLevel)
	if declared.Spec.SetupPolicy != nil {
		d.Spec.SetupPolicy = new(*declared.Spec.SetupPolicy)
		d.Spec.SetupPolicy.Level = cmp.Or(d.Spec.SetupPolicy.Level, d.Host.DefaultLevel)
	}
	digests, err := digestSecrets(r.store, declared.Secrets)
	if err != nil {
		return nil, err
	}
	d.Spec.Secrets = digests
	if from := r.project.origin; from != nil && from.address == d.Address {
		if err := r.resume(ctx, d, from.snapshot); err != nil {
			return nil, r.locate(d, "backend", "Cannot use the snapshot "+from.snapshot.Label(), err)
		}
	} else if err := r.readHost(ctx, d, have); err != nil {
		return nil, err
	}
	if have != nil {
		d.Spec = plan.KeepIgnored(d.Spec, have.Spec, declared.Ignore)
	}
	if err := d.Host.Require(d.Spec.Policy.Requires()...); err != nil {
		return nil, r.locate(d, "policy", fmt.Sprintf("Backend %q cannot enforce the policy of %s", d.Spec.Backend.Name, d.Address), err)
	}
	if err := d.Host.Require(d.Spec.Lifecycle.Requires()...); err != nil {
		return nil, r.locate(d, "lifecycle", fmt.Sprintf("Backend %q cannot enforce the lifecycle of %s", d.Spec.Backend.Name, d.Address), err)
	}
	if err := r.checkAttachments(ctx, d); err != nil {
		return nil, err
	}
	if d.Spec.Workspace.Mount {
		err := d.Host.Require(sdk.CapMount)
		if err == nil {
			err = r.guardMount(ctx, d, have)
		}
		if err != nil {
			return nil, r.locate(d, "workspace", "Cannot mount the workspace of "+d.Address.String(), err)
		}
	}
	if err := r.review(ctx, d, have); err != nil {
		return nil, r.locate(d, "config", fmt.Sprintf("Backend %q refuses %s", d.Spec.Backend.Name, d.Address), err)
	}
	if have == nil {
		for _, warning := range d.uncopiedInputs() {
			d.warn(warning)
		}
		if err := r.reviewSealing(ctx, d); err != nil {
			return nil, r.locate(d, "setup_policy", fmt.Sprintf("%s cannot be set up and sealed", d.Address), err)
		}
		if err := r.planSetupCache(ctx, d); err != nil {
			return nil, r.locate(d, "lifecycle", "Cannot look for the cached setup of "+d.Address.String(), err)
		}
	}
	if err := r.reviewHistory(ctx, d, have); err != nil {
		return nil, r.locate(d, "workspace", "Cannot read the git history for "+d.Address.String(), err)
	}
	r.planOwnBranch(ctx, d, have)
	return d, nil
}

// readHost reads the inputs, the files and the history that a sandbox is to get.
func (r *resolver) readHost(ctx context.Context, d *desire, have *model.Observed) error {
	source := d.Spec.Workspace.Source
	if _, err := r.mended.Get(source, func() (struct{}, error) { return struct{}{}, r.project.mendSource(ctx, source) }); err != nil {
		return r.locate(d, "workspace", "Cannot read the files for "+d.Address.String(), err)
	}
	excludeCaches(&d.Spec)
	if err := r.openRepository(ctx, d, have); err != nil {
		return r.locate(d, "workspace", "Cannot read the git history for "+d.Address.String(), err)
	}
	if err := r.readContents(ctx, d, have); err != nil {
		return r.locate(d, "workspace", "Cannot read the files for "+d.Address.String(), err)
	}
	if err := r.readInputs(ctx, d); err != nil {
		return err
	}
	var had model.Workspace
	if have != nil {
		had = have.Spec.Workspace
	}
	d.compareHistory(had)
	return nil
}

// locate makes an error a diagnostic that points at an attribute.
func (r *resolver) locate(d *desire, attribute, summary string, err error) diag.List {
	problems := problemWith(d.Address, sdk.CodeOf(err), summary, "%s", sentence(err.Error()))
	problems[0].Location = r.cfg.Locate(d.Address.Block, attribute)
	return problems
}

func (r *resolver) probe(ctx context.Context, d *desire) (err error) {
	if d.Plugin, err = r.project.engine.plugins.Describe(ctx, d.Spec.Backend.Plugin); err != nil {
		return err
	}
	if d.backend, err = r.project.engine.backend(ctx, d.Spec.Backend, d.declared.BackendSecrets); err != nil {
		return err
	}
	d.Host, err = d.backend.host(ctx)
	return err
}

// current is what a backend should take as there already: the sandbox to update,
// or at plan time the one to replace, whose host ports will be free by then.
func (r *resolver) current(d *desire, have *model.Observed) *sdk.Spec {
	switch have = cmp.Or(have, r.outgoing); {
	case have == nil:
		return nil
	case have.Spec.Backend.Plugin != d.Spec.Backend.Plugin:
		other := d.Spec.ForBackend()
		other.Ports = have.Spec.Ports
		return &other
	default:
		return new(have.Spec.ForBackend())
	}
}

func (r *resolver) review(ctx context.Context, d *desire, have *model.Observed) (err error) {
	if d.declared.Pending && model.HasUnknown(d.Spec.Settings) {
		return nil // it is reviewed at apply
	}
	req := sdk.ReviewRequest{Spec: d.Spec.ForBackend(), Current: r.current(d, have)}
	if d.Review, err = d.backend.review(ctx, req); err != nil {
		return err
	}
	if d.Review.Settings != nil {
		d.Spec.Settings = d.Review.Settings
	}
	if ttl := d.Spec.Lifecycle.TTL; have != nil && ttl > 0 && ttl != have.Spec.Lifecycle.TTL && time.Since(have.CreatedAt) >= ttl {
		d.Review.Impact, d.Review.Reason = sdk.ImpactReplace, "it is already older than its new ttl"
	}
	if have != nil && len(d.declared.Ignore) > 0 {
		d.Review.Fingerprints = maps.Clone(d.Review.Fingerprints)
		maps.DeleteFunc(d.Review.Fingerprints, func(setting, _ string) bool {
			return plan.Ignores(d.declared.Ignore, model.FieldConfig, setting)
		})
	}
	return nil
}
