package provision

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const savedPlanFormat = 1

// SavedPlan is a plan in a file. It holds what it takes to make the plan again,
// and digests that prove the result to be the same. So it has no secret in it,
// and editing it cannot make sbx do what the configuration does not say.
type SavedPlan struct {
	Format int `json:"sbx_plan"`
	model.Instance
	Files   []string `json:"files,omitempty"`
	Destroy bool     `json:"destroy,omitempty"`
	Targets []string `json:"targets,omitempty"`
	Replace []string `json:"replace,omitempty"`

	Variables map[string]json.RawMessage `json:"variables,omitempty"`
	Withheld  []string                   `json:"withheld_variables,omitempty"`

	Digests planDigests `json:"digests"`

	path string
}

type planDigests struct {
	State    string `json:"state"`
	Contents string `json:"contents"`
	Changes  string `json:"changes"`
}

// Save writes a plan to options.File, for [Replan].
func (p *Plan) Save(ctx context.Context, options Options) error {
	path := options.File
	saved := SavedPlan{
		Format: savedPlanFormat, Instance: p.project.Instance, Files: p.project.Options.Files,
		Destroy: options.Destroy, Targets: options.Targets, Replace: options.Replace,
	}
	if p.kind != removal {
		saved.Variables, saved.Withheld = p.resolver.cfg.Variables()
	}
	var err error
	if saved.Digests, err = p.digest(ctx); err != nil {
		return err
	}
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		if _, err := ReadPlan(path); err != nil {
			return diag.Errorf(sdk.CodeInvalid, "Will not overwrite "+path, "It is not a saved plan. Choose another name for --out, or remove it.")
		}
	}
	document, err := json.MarshalIndent(saved, "", "  ")
	if err == nil {
		err = atomicfile.Write(path, append(document, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("saving the plan: %w", err)
	}
	return nil
}

// ReadPlan reads what [Plan.Save] wrote.
func ReadPlan(path string) (*SavedPlan, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, diag.Errorf(sdk.CodeNotFound, "There is no saved plan "+path, "`sbx plan --out FILE` makes one. To apply one sandbox use --target, and to choose a configuration use -f.")
	}
	document, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the saved plan: %w", err)
	}
	saved := SavedPlan{path: path}
	switch err := json.Unmarshal(document, &saved); {
	case saved.Format > savedPlanFormat:
		return nil, diag.Errorf(sdk.CodeUnsupported, path+" is from a newer sbx", "Apply it with that version, or plan again.")
	case err != nil || saved.Format == 0:
		return nil, diag.Errorf(sdk.CodeInvalid, path+" is not a saved plan", "`sbx plan --out FILE` makes one. To choose a configuration, use -f.")
	}
	return &saved, nil
}

// Replan makes a saved plan again, and refuses it if it comes out differently.
func Replan(ctx context.Context, p *project.Project, saved *SavedPlan) (*Plan, error) {
	stale := func(why string, args ...any) error {
		return diag.Errorf(diag.CodeConflict, "The saved plan is stale", why+" Nothing was changed; run `sbx plan` again.", args...)
	}
	if saved.Key != p.Instance.Key || !slices.Contains(p.IDs(), saved.Project) {
		return nil, diag.Errorf(sdk.CodeInvalid, "The saved plan is for somewhere else",
			"It is for instance %q of %s, and this is instance %q of %s.", saved.Key, saved.Project, p.Instance.Key, p.Instance.Project)
	}
	records, err := p.Records(ctx)
	if err != nil {
		return nil, err
	}
	// Checked first, since a change of state could also make planning fail.
	if now, err := (&Plan{project: p, Records: records}).digest(ctx); err != nil || now.State != saved.Digests.State {
		return nil, cmp.Or(err, stale("State has changed since it was made."))
	}
	planned, err := NewPlan(ctx, p, Options{Destroy: saved.Destroy, Targets: saved.Targets, Replace: saved.Replace, File: saved.path})
	if err != nil {
		return nil, err
	}
	switch now, err := planned.digest(ctx); {
	case err != nil:
		return nil, err
	case now.Contents != saved.Digests.Contents:
		return nil, stale("The files that it would copy in have changed.")
	case now.Changes != saved.Digests.Changes && len(saved.Withheld) > 0:
		return nil, stale("The configuration, a sandbox or a secret has changed. A plan does not hold %s, so apply needs the same values.", "var."+strings.Join(saved.Withheld, ", var."))
	case now.Changes != saved.Digests.Changes:
		return nil, stale("The configuration, a sandbox or a secret has changed.")
	}
	planned.exact = true
	return planned, nil
}

func (p *Plan) digest(ctx context.Context) (planDigests, error) {
	store, err := p.project.Engine.Store(ctx)
	if err != nil {
		return planDigests{}, err
	}
	var errs []error
	digest := func(values ...any) string {
		hash := sha256.New()
		errs = append(errs, json.NewEncoder(hash).Encode(values))
		return hex.EncodeToString(hash.Sum(nil))
	}
	var contents, changes []string
	for _, change := range p.Changes {
		changes = append(changes, digest(change.Address, change.Action, change.After))
		if want := p.desired[change.Address]; want != nil {
			changes = append(changes, digest(want.Host.Scope, want.Review.Fingerprints))
			if want.Contents.Differs {
				contents = append(contents, want.files.Manifest.Digest())
			}
		}
	}
	for _, move := range p.Moves {
		changes = append(changes, digest(move))
	}
	digests := planDigests{digest(store.Owner(), append([]model.Record{}, p.Records...)), digest(contents), digest(changes, p.Outputs)}
	return digests, errors.Join(errs...)
}
