// Package relocate gives the records of a folder that was moved to its new path.
package relocate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Result is what now belongs to the new folder.
type Result struct {
	From, To  string
	Records   []model.Record
	Snapshots []model.Snapshot
}

// relocation gives the projects that were in a folder to its new path.
type relocation struct {
	move
	caller *project.Project
	store  *state.Store

	// projects are the projects as they are now, by the Folder of their records.
	projects map[string]*project.Project
	readers  map[model.Instance]*project.Project
}

// Folder follows a move. Sandboxes that were given paths in the folder are updated
// one by one, and then all records are moved in one transaction. So if it is
// interrupted, the hints still show and it can be run again.
func Folder(ctx context.Context, p *project.Project, from, to string) (Result, error) {
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return Result{}, err
	}
	r := &relocation{move: move{to: hostpath.Real(to)}, caller: p, store: store, readers: map[model.Instance]*project.Project{}}
	if err := r.findProjects(ctx, from); err != nil {
		return Result{}, err
	}
	moving, unlock, err := r.lock(ctx)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	if err := r.checkNoOverlap(ctx, moving); err != nil {
		return Result{}, err
	}
	// Before any configuration is loaded, since a sandbox may have written it.
	watched, err := r.moveWatches(ctx, moving.Records)
	if err != nil {
		return Result{}, err
	}
	sandboxes := make([]*movingSandbox, len(moving.Records))
	for i, record := range moving.Records {
		if sandboxes[i], err = r.prepare(ctx, record); err != nil {
			return Result{}, diag.Failed("relocate", record.Address, err)
		}
	}
	done := Result{From: r.from, To: r.to}
	for _, snap := range moving.Snapshots {
		if snap, err = r.moveSnapshot(ctx, snap); err != nil {
			return Result{}, fmt.Errorf("relocating the snapshot %s: %w", snap.Label(), err)
		}
		done.Snapshots = append(done.Snapshots, snap)
	}
	for _, s := range sandboxes {
		if err := s.update(ctx); ctx.Err() != nil {
			return Result{}, ctx.Err()
		} else if err != nil {
			p.Notice("%s of instance %q is left for `sbx apply` to finish: %v", s.record.Address, s.record.Key, err)
		}
		done.Records = append(done.Records, r.withNewProject(s.record))
	}
	if err := store.Move(ctx, done.Records, done.Snapshots, r.renamed()); err != nil {
		return Result{}, err
	}
	for _, folder := range watched {
		err = errors.Join(err, p.Engine.UnwatchMount(ctx, folder))
	}
	return done, err
}

// folders lists those that state has anything of.
func (r *relocation) folders(ctx context.Context) ([]string, error) {
	if !r.caller.Engine.Shared() {
		return r.store.Projects(ctx)
	}
	records, recordsErr := r.store.All(ctx)
	snapshots, snapshotsErr := r.store.AllSnapshots(ctx)
	folders := map[string]bool{}
	for _, record := range records {
		folders[record.Folder] = true
	}
	for _, snap := range snapshots {
		folders[snap.Of.Folder] = true
	}
	return slices.Sorted(maps.Keys(folders)), errors.Join(recordsErr, snapshotsErr)
}

func (r *relocation) findProjects(ctx context.Context, from string) error {
	folders, err := r.folders(ctx)
	if err != nil {
		return err
	}
	given, err := filepath.Abs(from)
	if err != nil {
		return fmt.Errorf("finding %s: %w", from, err)
	}
	// The old path itself may now be a link to the new one, so that is not followed.
	if r.from = config.ParsePlace(given, r.to).Root; !slices.ContainsFunc(folders, func(id string) bool { return hostpath.AtOrIn(r.from, config.ParsePlace(id, r.to).Root) }) {
		r.from = hostpath.RealDir(r.from)
	}
	r.projects = map[string]*project.Project{}
	var refusals diag.List
	for _, id := range folders {
		old := config.ParsePlace(id, r.to)
		switch now, affected := r.place(old); {
		case !affected:
		case !old.Vacant():
			refusals = append(refusals, diag.Errorf(diag.CodeConflict, "The project is still in "+old.Root,
				"Its sandboxes stay with it: a copy of a folder is another project. To give them to %s, first move the old folder away.", now.Root)...)
		case now.Vacant():
			refusals = append(refusals, diag.Errorf(sdk.CodeNotFound, "The project is not in "+now.Root,
				"The configuration that was in %s is not there. Give the folder's old path, and then its new one.", old.Root)...)
		default:
			if r.projects[id], err = r.open(ctx, now); err != nil {
				return err
			}
		}
	}
	if len(r.projects) > 0 {
		for _, refusal := range refusals {
			r.caller.Notice("%s, so its records stay as they are.", refusal.Summary)
		}
		return nil
	}
	return cmp.Or(refusals.Err(), error(diag.Errorf(sdk.CodeNotFound, "Nothing is recorded for "+r.from,
		"No project was there or below it.%s `sbx ls --all` shows every project's sandboxes.", diag.DidYouMean(r.from, folders))))
}

// open finds the configuration at a place. A place does not list the files in its root,
// so all of those are taken unless the command's -f chooses some.
func (r *relocation) open(ctx context.Context, place config.Place) (*project.Project, error) {
	options := r.caller.Options
	options.Stateless = !r.caller.Engine.Shared()
	if !slices.Contains(project.FoldersOf(r.caller.Source), place.ID()) {
		options.Dir, options.Files = place.Root, place.Others
		if len(place.Others) > 0 && !slices.ContainsFunc(place.Others, func(file string) bool { return filepath.Dir(file) == place.Root }) {
			options.Files = append([]string{place.Root}, place.Others...)
		}
	}
	moved, err := project.Open(ctx, r.caller.Engine, options)
	if err != nil {
		return nil, err
	}
	if moved.Source.Project = place.ID(); options.Stateless {
		moved.Instance.Project = place.ID()
	}
	return moved, nil
}

// moves reports whether a record is one of those to move. In shared state the same
// path on another machine is another folder, which may be another project's.
func (r *relocation) moves(ctx context.Context, record model.Record) bool {
	moved := r.projects[record.Folder]
	if moved == nil || !r.caller.Engine.Shared() {
		return moved != nil
	}
	if record.Project != moved.Instance.Project {
		return false
	}
	_, err := moved.Route(ctx, record)
	if err != nil {
		r.caller.Notice("%s of instance %q cannot be reached from here, so its record stays as it is.", record.Address, record.Key)
	}
	return err == nil
}

func (r *relocation) withNewProject(record model.Record) model.Record {
	moved := r.projects[record.Folder]
	record.Project, record.Folder = moved.Instance.Project, moved.Source.Project
	return record
}

func (r *relocation) renamed() map[string]string {
	renamed := map[string]string{}
	for id, moved := range r.projects {
		if !r.caller.Engine.Shared() {
			renamed[id] = moved.Instance.Project
		}
	}
	return renamed
}

// lock takes the locks of what is to move and of where it goes, and then reads it.
func (r *relocation) lock(ctx context.Context) (moving Result, unlock func(), err error) {
	read := func(keep func(model.Record) bool) error {
		records, recordsErr := r.store.All(ctx)
		snapshots, snapshotsErr := r.store.AllSnapshots(ctx)
		moving.Records = slices.DeleteFunc(records, func(record model.Record) bool { return !keep(record) })
		moving.Snapshots = slices.DeleteFunc(snapshots, func(s model.Snapshot) bool { return !keep(s.Of) })
		return errors.Join(recordsErr, snapshotsErr)
	}
	if err := read(func(record model.Record) bool { return r.projects[record.Folder] != nil }); err != nil {
		return moving, nil, err
	}
	var held project.Locks
	// Snapshots first, in the order that a restore takes its locks.
	for _, snap := range moving.Snapshots {
		release, err := snapshot.Lock(ctx, r.caller, snap.ID)
		if err != nil {
			held.Release()
			return moving, nil, err
		}
		held = append(held, release)
	}
	var instances []model.Instance
	for _, record := range moving.Records {
		instances = append(instances, record.Instance, r.withNewProject(record).Instance)
	}
	release, err := r.caller.LockInstances(ctx, "state relocate", instances)
	if err == nil {
		held = append(held, release)
		err = read(func(record model.Record) bool { return r.moves(ctx, record) })
	}
	if err != nil {
		held.Release()
	}
	return moving, held.Release, err
}

// checkNoOverlap refuses to mix two sets of sandboxes: the next apply would destroy one.
func (r *relocation) checkNoOverlap(ctx context.Context, moving Result) error {
	if r.caller.Engine.Shared() {
		return nil // the project keeps its name
	}
	var problems diag.List
	for _, record := range slices.CompactFunc(slices.Clone(moving.Records), func(a, b model.Record) bool { return a.Instance == b.Instance }) {
		in := r.withNewProject(record).Instance
		there, err := r.store.Records(ctx, in)
		if err != nil {
			return err
		}
		if len(there) > 0 {
			problems = append(problems, diag.Errorf(diag.CodeConflict, fmt.Sprintf("Instance %q has sandboxes in both folders", in.Key),
				"Nothing was changed. Destroy those that were made since the move, or else the old ones, and run this again:\n  %s\n  %s",
				diag.CommandLine("destroy", "--project", in.Project, "--instance", in.Key), diag.CommandLine("destroy", "--project", record.Project, "--instance", in.Key))...)
		}
	}
	for _, snap := range moving.Snapshots {
		id := r.withNewProject(snap.Of).Project
		there, err := r.store.Snapshots(ctx, id)
		if err != nil {
			return err
		}
		if snap.Name != "" && slices.ContainsFunc(there, func(s model.Snapshot) bool { return s.Name == snap.Name }) {
			problems = append(problems, diag.Errorf(diag.CodeConflict, "Both folders have a snapshot "+snap.Name,
				"Nothing was changed. Remove the new one, or else the old one, and run this again:\n  %s\n  %s",
				diag.CommandLine("snapshot", "rm", snap.Name, "--project", id), diag.CommandLine("snapshot", "rm", snap.Name, "--project", snap.Of.Project))...)
		}
	}
	return problems.Err()
}

// moveWatches gives the watches of mounted folders their new paths, and returns the old ones.
func (r *relocation) moveWatches(ctx context.Context, records []model.Record) (left []string, err error) {
	err = r.caller.Engine.WithWatches(ctx, func(watches []state.MountedFolder) error {
		for _, w := range watches {
			old := w.Folder
			if w.Folder = r.path(old); hostpath.AtOrIn(r.from, old) {
				w.Folder = r.rebase(old)
			} else if w.Folder == old || !slices.ContainsFunc(records, func(record model.Record) bool { return record.Spec.Workspace.Source == old }) {
				continue
			}
			if err := w.Save(r.caller.Engine.Home); err != nil {
				return err
			}
			left = append(left, old)
		}
		return nil
	})
	return left, err
}
