package engine

import (
	"context"
	"errors"
	"maps"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// movingSandbox is a record whose origins have been moved, and what else must follow.
type movingSandbox struct {
	*task
	want     model.Spec
	rescoped bool // its own files were in the folder
}

// reader is a record's instance, with the configuration from the new folder.
func (r *relocation) reader(ctx context.Context, record model.Record) *Project {
	if r.readers[record.Instance] == nil {
		reader := r.homes[record.Folder].sibling(record.Key)
		reader.instance = record.Instance
		_, _, _ = reader.configWithFacts(ctx) // most paths follow without it
		r.readers[record.Instance] = reader
	}
	return r.readers[record.Instance]
}

func (r *relocation) specs(ctx context.Context, record model.Record) (all, origins model.Spec, err error) {
	plugin, err := r.caller.engine.plugins.Describe(ctx, record.Spec.Backend.Plugin)
	if err != nil {
		return all, origins, err
	}
	var declared *model.Spec
	if cfg, err := r.reader(ctx, record).config(ctx); err == nil {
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
	t, err := p.taskOn(ctx, record)
	if err != nil {
		return nil, err
	}
	s := &movingSandbox{task: t, want: all}
	if b, scope := elsewhere(ctx, p, record); b != nil {
		if _, err := b.Inspect(ctx, t.ref()); err == nil {
			s.record.Scope, s.rescoped = scope, true
		}
	}
	// A run knows its sandboxes by their old project, and a restart ends a job.
	user, err := p.engine.userOf(ctx, record)
	if err == nil && user == "" && (s.rescoped || s.reaches()) {
		user, err = p.workerIn(ctx, s.record)
	}
	if err == nil && user != "" {
		err = problemWith(record.Address, codeConflict, record.Address.String()+" is in use",
			"Nothing was changed, since that would interrupt %s. Wait for it, or end it with:\n  %s",
			user, commandLine("stop", record.Address.Dotted(), "--project", record.Project, "--instance", record.Key))
	}
	return s, err
}

// elsewhere returns a record's backend if that is no longer in the record's scope,
// as when it keeps its sandboxes in the folder that was moved.
func elsewhere(ctx context.Context, p *Project, record model.Record) (_ *backend, scope string) {
	if b, err := p.recordedBackend(ctx, record); err == nil {
		if host, err := b.host(ctx); err == nil && b.inScope(ctx, record) != nil {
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
	if !s.rescoped && !s.reaches() || !s.record.Phase.Provisioned() {
		return nil
	}
	observed, err := s.project.engine.observe(ctx, []model.Record{s.record}, s.project.asRecorded)
	if err != nil || observed[0].Ended() {
		return err
	}
	if observed[0].Status == model.StatusUnreachable {
		return errors.New(observed[0].Detail)
	}
	b, err := s.project.asRecorded(ctx, s.record)
	if err != nil {
		return err
	}
	if s.reaches() {
		review, err := b.review(ctx, sdk.ReviewRequest{Spec: s.want.ForBackend(), Current: new(s.record.Spec.ForBackend())})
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
		if _, err := b.Stop(ctx, s.ref()); err != nil {
			return err
		}
		s.record.WorkspacePath = ""
	}
	if err := s.reshape(ctx, b, s.want.ForBackend()); err != nil {
		return err
	}
	s.record.Spec = s.want
	if err := s.save(ctx, s.record.Phase, nil); err != nil {
		return err
	}
	if observed[0].Status == model.StatusStopped {
		_, err := b.Stop(ctx, s.ref())
		return err
	}
	s.project.notice("%s of instance %q was restarted, to reach the new folder.", s.address, s.record.Key)
	if services := wanted(s.record); len(services) > 0 {
		box := s.sandbox(b)
		err = box.withServices(ctx, func(string) {}, nil, func(m *serviceManager) error { return m.start(ctx, services) })
		s.record = box.record
	}
	return err
}

// snapshot moves a snapshot's record. A cached setup stays of use unless it could
// reach the old folder, whose path may then be in what it made.
func (r *relocation) snapshot(ctx context.Context, snapshot model.Snapshot) (model.Snapshot, error) {
	of := snapshot.Of
	all, origins, err := r.specs(ctx, of)
	if err != nil {
		return snapshot, err
	}
	if snapshot.Key[configPart] == keyPart(of.Spec.Settings) {
		snapshot.Key = maps.Clone(snapshot.Key)
		snapshot.Key[configPart] = keyPart(origins.Settings)
	}
	of.Spec = all
	if b, scope := elsewhere(ctx, r.reader(ctx, of), of); b != nil {
		if exists, _ := b.snapshotExists(ctx, r.store.Owner(), snapshot.ID); exists {
			of.Scope = scope
		}
	}
	snapshot.Of = r.rehome(of)
	return snapshot, nil
}
