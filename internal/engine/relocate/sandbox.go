package relocate

import (
	"context"
	"errors"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// movingSandbox is a record whose source paths have been moved, and the spec that its
// backend must still be given.
type movingSandbox struct {
	project  *project.Project
	record   model.Record
	want     model.Spec
	rescoped bool // its backend kept it in the folder
}

// reader is a record's instance, with the configuration from the new folder.
func (r *relocation) reader(ctx context.Context, record model.Record) *project.Project {
	if r.readers[record.Instance] == nil {
		reader := r.projects[record.Folder].Sibling(record.Key)
		reader.Instance = record.Instance
		_, _, _ = reader.ConfigWithFacts(ctx) // most paths can be moved without it
		r.readers[record.Instance] = reader
	}
	return r.readers[record.Instance]
}

func (r *relocation) specs(ctx context.Context, record model.Record) (all, origins model.Spec, err error) {
	plugin, err := r.caller.Engine.Describe(ctx, record.Spec.Backend)
	if err != nil {
		return all, origins, err
	}
	var declared *model.Spec
	if cfg, err := r.reader(ctx, record).Config(ctx); err == nil {
		if member, problems := cfg.Evaluate(ctx, record.Address); !problems.HasErrors() {
			declared = &member.Spec
		}
	}
	all, origins = r.spec(record.Spec, declared, plugin)
	return all, origins, nil
}

// prepare changes nothing, and refuses if the move would interrupt somebody.
func (r *relocation) prepare(ctx context.Context, record model.Record) (*movingSandbox, error) {
	p := r.reader(ctx, record)
	all, origins, err := r.specs(ctx, record)
	if err != nil {
		return nil, err
	}
	record.Spec = origins
	s := &movingSandbox{project: p, record: record, want: all}
	if b, scope := inOtherScope(ctx, p, record); b != nil {
		if _, err := b.Inspect(ctx, record.Ref(r.store.Owner())); err == nil {
			s.record.Scope, s.rescoped = scope, true
		}
	}
	// A run knows its sandboxes by their old project, and a restart ends a job.
	user, err := sandbox.RunUsing(ctx, p.Engine, record)
	if err == nil && user == "" && (s.rescoped || s.reaches()) {
		user, err = sandbox.UsedBy(ctx, p, s.record)
	}
	if err == nil && user != "" {
		err = diag.About(record.Address, diag.CodeConflict, record.Address.String()+" is in use",
			"Nothing was changed, since that would interrupt %s. Wait for it, or end it with:\n  %s",
			user, diag.CommandLine("stop", record.Address.Dotted(), "--project", record.Project, "--instance", record.Key))
	}
	return s, err
}

// inOtherScope returns a record's backend if that is no longer in the record's scope,
// as when it keeps its sandboxes in the folder that was moved.
func inOtherScope(ctx context.Context, p *project.Project, record model.Record) (_ *engine.Backend, scope string) {
	if b, err := p.RecordedBackend(ctx, record); err == nil {
		if host, err := b.Host(ctx); err == nil && b.CheckScope(ctx, record) != nil {
			return b, host.Scope
		}
	}
	return nil, ""
}

// reaches reports whether the sandbox has been given a path that has moved.
func (s *movingSandbox) reaches() bool { return !s.want.ForBackend().Equal(s.record.Spec.ForBackend()) }

// update restarts a sandbox that reaches into the folder, with the new paths.
// If it cannot, the record keeps the old ones, so that a plan shows the change.
func (s *movingSandbox) update(ctx context.Context) error {
	if !s.rescoped && !s.reaches() || !s.record.Phase.Usable() {
		return nil
	}
	observed, err := s.project.Engine.Observe(ctx, []model.Record{s.record}, s.project.Route)
	if err != nil || observed[0].Ended() {
		return err
	}
	if observed[0].Status == model.StatusUnreachable {
		return errors.New(observed[0].Detail)
	}
	box, err := sandbox.FromRecord(ctx, s.project, s.record)
	if err != nil {
		return err
	}
	defer func() { s.record = box.Record }()
	if s.reaches() {
		review, err := box.Backend.CachedReview(ctx, sdk.ReviewRequest{Spec: s.want.ForBackend(), Current: new(s.record.Spec.ForBackend())})
		if err != nil {
			return err
		}
		if review.Impact == sdk.ImpactReplace {
			return errors.New("its backend cannot make this change in place: " + review.Reason)
		}
		if review.Settings != nil {
			s.want.Settings = review.Settings
		}
	}
	if s.rescoped {
		// Its processes know their folders by the old paths, and so may its commands.
		if err := box.Stop(ctx); err != nil {
			return err
		}
		box.Record.WorkspacePath = ""
	}
	if err := box.Update(ctx, s.want.ForBackend()); err != nil {
		return err
	}
	box.Record.Spec = s.want
	if err := box.Save(ctx, s.record.Phase, nil); err != nil {
		return err
	}
	if observed[0].Status == model.StatusStopped {
		return box.Stop(ctx)
	}
	s.project.Notice("%s of instance %q was restarted, to reach the new folder.", s.record.Address, s.record.Key)
	return box.StartServices(ctx)
}

// moveSnapshot moves a snapshot's record. A cached setup stays valid unless it could
// reach the old folder, whose path may then be in what it made.
func (r *relocation) moveSnapshot(ctx context.Context, snapshot model.Snapshot) (model.Snapshot, error) {
	of := snapshot.Of
	all, origins, err := r.specs(ctx, of)
	if err != nil {
		return snapshot, err
	}
	snapshot.Key = provision.RekeySetup(snapshot.Key, of.Spec.Settings, origins.Settings)
	of.Spec = all
	if b, scope := inOtherScope(ctx, r.reader(ctx, of), of); b != nil {
		if exists, _ := b.HasSnapshot(ctx, r.store.Owner(), snapshot.ID); exists {
			of.Scope = scope
		}
	}
	snapshot.Of = r.withNewProject(of)
	return snapshot, nil
}
