package provision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/exported"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/internal/workspace/mount"
	"github.com/sbx-provisioner/sbx/sdk"
)

// desired is a declaration with all that it takes to compare it and to make it.
type desired struct {
	plan.Desired
	declared config.Sandbox
	backend  *engine.Backend

	home map[string]homeFile // keyed as Spec.HomeFiles

	// files is what sbx should have copied into the workspace, and held is what it has.
	files, held *engine.Contents

	// source is files without the file blocks.
	source *engine.Contents

	// setupSettings are the plugin's, if it has chosen others for a setup with an open network.
	setupSettings sdk.Settings

	// inputs are those of each setup step.
	inputs []workspace.Inputs

	// offered is files as it would be if the sandbox had no branch of its own.
	offered *engine.Contents

	// drifted are the files that changed on the host between the plan and the sync.
	drifted []string

	// checkout is the folder that the files of a git workspace come from.
	checkout string

	// repository has the history that the workspace should have, and sent is
	// what it does have.
	repository *history.Repository
	sent       model.Head
	keepsIndex bool // the index that it was sent is still right

	// keys are set if the setup of a new sandbox is to be cached. Each covers one more step.
	keys []model.SetupKey
	tags string // for [model.Snapshot.Tags]

	// from is the snapshot that it starts from, if any, which takes the place of stepsDone setup steps.
	from      *model.Snapshot
	stepsDone int

	// base is set if it starts from one, in place of an empty workspace.
	base *model.Snapshot

	// imported is set if from is in the backend's folder of exports, and not in state.
	imported *exported.Setup

	// dataSeed is set if a preset's data is in a cache. See [model.Seeds].
	dataSeed string

	// exposed are paths of a mount that exclude matches but no guard hides.
	exposed []string
}

func (d *desired) warn(warning string) {
	d.Review.Warnings = append(slices.Clip(d.Review.Warnings), warning)
}

func (d *desired) sync() work.Sync { return work.Sync{From: d.held, To: d.files, Offered: d.offered} }

// existing is the sandbox that a declaration updates or replaces, if any.
type existing struct{ updated, replaced *model.Observed }

// specFor is what a backend's review should take as existing already. For a sandbox
// that is replaced, that tells it which host ports will be free by then.
func (e existing) specFor(d *desired) *sdk.Spec {
	switch have := cmp.Or(e.updated, e.replaced); {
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

// resolver does the I/O between a declaration and the pure planner: it asks the
// backend and reads the host's files, once for all sandboxes that share them.
type resolver struct {
	project *project.Project
	store   *state.Store
	cfg     *project.Config
	from    *Origin
	omit    string // a file that no workspace gets
	holders cacheHolders

	repaired memo.Map[string, struct{}]
	inputs   memo.Map[string, workspace.Inputs]
	scans    memo.Map[string, *engine.Contents]
	mounts   memo.Map[string, mount.Protected]
	overlaid memo.Map[string, *engine.Contents]
	stored   memo.Map[string, *engine.Contents]
	diffs    memo.Map[[2]*engine.Contents, plan.Contents]

	repositories memo.Map[repositoryKey, *history.Repository]
	exposures    memo.Map[packKey, []string]
	packs        memo.Map[packKey, history.Pack]
	setups       memo.Map[string, plan.SetupCache]
	setupsTried  sync.Map
	portableIDs  memo.Map[struct{}, string]

	serviceFiles  memo.Map[serviceFileKey, model.File]
	cachePrefixes memo.Map[struct{}, string]
}

func (r *resolver) evaluate(ctx context.Context, address model.Address) (config.Sandbox, error) {
	declared, problems := r.cfg.Evaluate(ctx, address)
	return declared, problems.Err()
}

// resolveAgain evaluates a sandbox anew, after facts that it reads have changed.
func (r *resolver) resolveAgain(ctx context.Context, address model.Address, old existing) (*desired, error) {
	declared, err := r.evaluate(ctx, address)
	if err != nil {
		return nil, err
	}
	return r.resolve(ctx, declared, old)
}

// resolve completes a declaration, and checks that its backend can make it.
func (r *resolver) resolve(ctx context.Context, declared config.Sandbox, old existing) (*desired, error) {
	have := old.updated
	d := &desired{Desired: plan.Desired{Address: declared.Address, Spec: declared.Spec}, declared: declared}
	if err := r.probe(ctx, d); err != nil {
		return nil, r.locate(d, "backend", fmt.Sprintf("Backend %q is not usable", d.Spec.Backend.Name), err)
	}
	d.Spec.Policy.Level = cmp.Or(d.Spec.Policy.Level, d.Host.DefaultLevel)
	if declared.Spec.SetupPolicy != nil {
		d.Spec.SetupPolicy = new(*declared.Spec.SetupPolicy)
		d.Spec.SetupPolicy.Level = cmp.Or(d.Spec.SetupPolicy.Level, d.Host.DefaultLevel)
	}
	digests, err := sandbox.DigestSecrets(r.store, declared.Secrets)
	if err != nil {
		return nil, err
	}
	d.Spec.Secrets = digests
	if d.Spec.Credentials, err = sandbox.DigestCredentials(r.store, declared); err != nil {
		return nil, err
	}
	if err := r.resolveServices(ctx, d); err != nil {
		return nil, err
	}
	if r.from != nil && r.from.Address == d.Address {
		if err := r.useSnapshot(ctx, d, r.from.Snapshot); err != nil {
			return nil, r.locate(d, "backend", "Cannot use the snapshot "+r.from.Snapshot.Label(), err)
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
	if err := d.Host.Require(sdk.CapWorkspacePath); err != nil && d.Spec.Workspace.Path != "" {
		return nil, r.locate(d, "workspace", fmt.Sprintf("Backend %q cannot choose the workspace's path", d.Spec.Backend.Name), err)
	}
	if err := d.Host.Require(sdk.CapUser); err != nil && slices.ContainsFunc(d.Spec.Setup, func(step model.Step) bool { return step.User != "" }) {
		return nil, r.locate(d, "setup", fmt.Sprintf("Backend %q cannot run a step as another user", d.Spec.Backend.Name), err)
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
	if err := r.checkCredentials(d, have == nil); err != nil {
		return nil, r.locate(d, "credential", d.Address.String()+" cannot have its credentials", err)
	}
	if err := r.review(ctx, d, old); err != nil {
		return nil, r.locate(d, "config", fmt.Sprintf("Backend %q refuses %s", d.Spec.Backend.Name, d.Address), err)
	}
	if r.store.Shared() {
		d.warnOfLocalPorts()
	}
	if err := d.checkNames(); err != nil {
		return nil, r.locate(d, "backend", fmt.Sprintf("%s cannot have host names on backend %q", d.Address, d.Spec.Backend.Name), err)
	}
	if have == nil {
		for _, warning := range d.uncopiedInputs() {
			d.warn(warning)
		}
		if err := d.reviewSealing(ctx, old); err != nil {
			return nil, r.locate(d, "setup_policy", fmt.Sprintf("%s cannot be set up and sealed", d.Address), err)
		}
		if err := d.reviewStepCredentials(ctx); err != nil {
			return nil, r.locate(d, "setup", d.Address.String()+" cannot have its credentials", err)
		}
		if err := r.planSetupCache(ctx, d); err != nil {
			return nil, r.locate(d, "lifecycle", "Cannot look for the cached setup of "+d.Address.String(), err)
		}
	} else if err := d.reviewUpdateHook(); err != nil {
		return nil, r.locate(d, "policy", fmt.Sprintf("%s cannot be updated", d.Address), err)
	}
	if err := r.reviewHistory(ctx, d, have); err != nil {
		return nil, r.locate(d, "workspace", "Cannot read the git history for "+d.Address.String(), err)
	}
	if r.planOwnBranch(ctx, d, have); have != nil {
		d.StaleServices = d.staleServices()
	}
	return d, nil
}

// readHost reads the inputs, the files and the history that a sandbox is to get.
func (r *resolver) readHost(ctx context.Context, d *desired, have *model.Observed) error {
	source := d.Spec.Workspace.Source
	if _, err := r.repaired.Get(source, func() (struct{}, error) { return struct{}{}, work.RepairSource(ctx, r.project, source) }); err != nil {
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
func (r *resolver) locate(d *desired, attribute, summary string, err error) diag.List {
	problems := diag.About(d.Address, sdk.CodeOf(err), summary, "%s", diag.Sentence(err.Error()))
	problems[0].Location = r.cfg.Locate(d.Address.Block, attribute)
	return problems
}

func (r *resolver) probe(ctx context.Context, d *desired) (err error) {
	if d.Plugin, err = r.project.Engine.Describe(ctx, d.Spec.Backend); err != nil {
		return err
	}
	if d.backend, err = r.project.Engine.Backend(ctx, d.Spec.Backend, d.declared.BackendSecrets); err != nil {
		return err
	}
	d.Host, err = d.backend.Host(ctx)
	return err
}

func (d *desired) needsOwnLoopback() bool { return len(d.Spec.Services)+len(d.Spec.Links) > 0 }

func (r *resolver) review(ctx context.Context, d *desired, old existing) (err error) {
	have := old.updated
	if d.declared.Pending && model.HasUnknown(d.Spec.Settings) {
		return nil // it is reviewed at apply
	}
	req := sdk.ReviewRequest{Spec: d.Spec.ForBackend(), Current: old.specFor(d), Credentials: model.Bindings(d.Spec.Credentials)}
	req.Services = d.containers()
	req.NeedsOwnLoopback = d.needsOwnLoopback() && (have == nil || have.Spec.Policy.Network.Mode != sdk.NetworkOpen)
	if d.Review, err = d.backend.CachedReview(ctx, req); err != nil {
		return err
	}
	if d.Review.Settings != nil {
		d.Spec.Settings = d.Review.Settings
	}
	if have == nil || !plan.Ignores(d.declared.Ignore, model.FieldAll, "") {
		for i, s := range d.Spec.Services {
			d.Spec.Services[i].Fingerprint = d.Review.ServiceFingerprints[s.Name]
		}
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

// useSnapshot takes the place of readHost for a sandbox with a snapshot's files. The
// settings that produced those are recorded as they were, so that the next plan shows
// how the configuration has changed since. The rest, above all the policy, is current.
func (r *resolver) useSnapshot(ctx context.Context, d *desired, from model.Snapshot) (err error) {
	saved := from.Of.Spec
	if saved.Backend.Plugin != d.Spec.Backend.Plugin || d.backend.CheckScope(ctx, from.Of) != nil {
		return sdk.Errorf(sdk.CodeInvalid, "it is kept by backend %q in %s, and the sandbox would be made by %q in %s",
			saved.Backend.Name, from.Of.Scope, d.Spec.Backend.Name, d.Host.Scope)
	}
	switch exists, err := d.backend.HasSnapshot(ctx, r.store.Owner(), from.ID); {
	case err != nil:
		return err
	case !exists:
		return sdk.Errorf(sdk.CodeNotFound, "its backend no longer has it; `sbx snapshot rm %s` forgets it", from.Label())
	}
	fixed := []model.Ignored{{Field: model.FieldSetup}, {Field: model.FieldWorkspace}, {Field: model.FieldFile}}
	for _, setting := range d.Plugin.SandboxSchema {
		if setting.Replaces {
			fixed = append(fixed, model.Ignored{Field: model.FieldConfig, Key: setting.Name})
		}
	}
	d.Spec = plan.KeepIgnored(d.Spec, saved, fixed)
	d.Spec.SetupPolicy, d.from, d.stepsDone = saved.SetupPolicy, &from, len(d.Spec.Setup)
	d.held, err = r.storedContents(ctx, from.Of.Manifest)
	d.files = d.held
	return err
}
