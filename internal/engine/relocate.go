package engine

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
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Relocated is what now belongs to the new folder.
type Relocated struct {
	From, To  string
	Records   []model.Record
	Snapshots []model.Snapshot
}

// relocation gives the projects that were in a folder to its new path.
type relocation struct {
	move
	caller *Project
	store  *state.Store

	// homes are the projects as they are now, by the Folder of their records.
	homes   map[string]*Project
	readers map[model.Instance]*Project
}

// Relocate is told that a folder was moved. Sandboxes that reach into it are
// updated one by one, and then all records change hands in one transaction. So
// if it is cut off, the hints still show and it can be run again.
func (p *Project) Relocate(ctx context.Context, from, to string) (Relocated, error) {
	store, err := p.engine.store(ctx)
	if err != nil {
		return Relocated{}, err
	}
	r := &relocation{move: move{to: hostpath.Real(to)}, caller: p, store: store, readers: map[model.Instance]*Project{}}
	if err := r.findHomes(ctx, from); err != nil {
		return Relocated{}, err
	}
	moving, unlock, err := r.lock(ctx)
	if err != nil {
		return Relocated{}, err
	}
	defer unlock()
	if err := r.checkRoom(ctx, moving); err != nil {
		return Relocated{}, err
	}
	// Before a configuration is obeyed, since a sandbox may have written it.
	watched, err := p.engine.moveWatches(ctx, r.move, moving.Records)
	if err != nil {
		return Relocated{}, err
	}
	sandboxes := make([]*movingSandbox, len(moving.Records))
	for i, record := range moving.Records {
		if sandboxes[i], err = r.prepare(ctx, record); err != nil {
			return Relocated{}, failure("relocate", record.Address, err)
		}
	}
	done := Relocated{From: r.from, To: r.to}
	for _, snapshot := range moving.Snapshots {
		if snapshot, err = r.snapshot(ctx, snapshot); err != nil {
			return Relocated{}, fmt.Errorf("relocating the snapshot %s: %w", snapshot.Label(), err)
		}
		done.Snapshots = append(done.Snapshots, snapshot)
	}
	for _, s := range sandboxes {
		if err := s.update(ctx); ctx.Err() != nil {
			return Relocated{}, ctx.Err()
		} else if err != nil {
			p.notice("%s of instance %q is left for `sbx apply` to finish: %v", s.address, s.record.Key, err)
		}
		done.Records = append(done.Records, r.rehome(s.record))
	}
	if err := store.Move(ctx, done.Records, done.Snapshots, r.renamed()); err != nil {
		return Relocated{}, err
	}
	for _, folder := range watched {
		err = errors.Join(err, p.engine.unwatchMount(ctx, folder))
	}
	return done, err
}

// folders lists those that state has anything of.
func (r *relocation) folders(ctx context.Context) ([]string, error) {
	if r.caller.engine.stateURL == "" {
		return r.store.Projects(ctx)
	}
	records, recordsErr := r.store.All(ctx)
	snapshots, snapshotsErr := r.store.AllSnapshots(ctx)
	folders := map[string]bool{}
	for _, record := range records {
		folders[record.Folder] = true
	}
	for _, snapshot := range snapshots {
		folders[snapshot.Of.Folder] = true
	}
	return slices.Sorted(maps.Keys(folders)), errors.Join(recordsErr, snapshotsErr)
}

func (r *relocation) findHomes(ctx context.Context, from string) error {
	folders, err := r.folders(ctx)
	if err != nil {
		return err
	}
	given, err := filepath.Abs(from)
	if err != nil {
		return fmt.Errorf("finding %s: %w", from, err)
	}
	// The old path itself may now be a link to the new one, so that is not followed.
	if r.from = config.ParsePlace(given, r.to).Root; !slices.ContainsFunc(folders, func(id string) bool { return atOrIn(r.from, config.ParsePlace(id, r.to).Root) }) {
		r.from = realName(r.from)
	}
	r.homes = map[string]*Project{}
	var refusals diag.List
	for _, id := range folders {
		old := config.ParsePlace(id, r.to)
		switch now, affected := r.place(old); {
		case !affected:
		case !old.Vacant():
			refusals = append(refusals, diag.Errorf(codeConflict, "The project is still in "+old.Root,
				"Its sandboxes stay with it: a copy of a folder is another project. To give them to %s, first move the old folder away.", now.Root)...)
		case now.Vacant():
			refusals = append(refusals, diag.Errorf(sdk.CodeNotFound, "The project is not in "+now.Root,
				"The configuration that was in %s is not there. Give the folder's old path, and then its new one.", old.Root)...)
		default:
			if r.homes[id], err = r.open(ctx, now); err != nil {
				return err
			}
		}
	}
	if len(r.homes) > 0 {
		for _, refusal := range refusals {
			r.caller.notice("%s, so its records stay as they are.", refusal.Summary)
		}
		return nil
	}
	return cmp.Or(refusals.Err(), error(diag.Errorf(sdk.CodeNotFound, "Nothing is recorded for "+r.from,
		"No project was there or below it.%s `sbx ls --all` shows every project's sandboxes.", diag.DidYouMean(r.from, folders))))
}

// open finds the configuration at a place. That does not say which of the root's
// own files were chosen with the others, unless the command's -f does.
func (r *relocation) open(ctx context.Context, place config.Place) (*Project, error) {
	options := r.caller.options
	options.Stateless = r.caller.engine.stateURL == ""
	if !slices.Contains(r.caller.spellings(), place.ID()) {
		options.Dir, options.Files = place.Root, place.Others
		if len(place.Others) > 0 && !slices.ContainsFunc(place.Others, func(file string) bool { return filepath.Dir(file) == place.Root }) {
			options.Files = append([]string{place.Root}, place.Others...)
		}
	}
	home, err := r.caller.engine.Project(ctx, options)
	if err != nil {
		return nil, err
	}
	if home.source.Project = place.ID(); options.Stateless {
		home.instance.Project = place.ID()
	}
	return home, nil
}

// moves reports whether a record is one of those to move. In shared state the same
// path on another machine is another folder, which may be another project's.
func (r *relocation) moves(ctx context.Context, record model.Record) bool {
	home := r.homes[record.Folder]
	if home == nil || r.caller.engine.stateURL == "" {
		return home != nil
	}
	if record.Project != home.instance.Project {
		return false
	}
	_, err := home.asRecorded(ctx, record)
	if err != nil {
		r.caller.notice("%s of instance %q cannot be reached from here, so its record stays as it is.", record.Address, record.Key)
	}
	return err == nil
}

func (r *relocation) rehome(record model.Record) model.Record {
	home := r.homes[record.Folder]
	record.Project, record.Folder = home.instance.Project, home.source.Project
	return record
}

func (r *relocation) renamed() map[string]string {
	renamed := map[string]string{}
	for id, home := range r.homes {
		if r.caller.engine.stateURL == "" {
			renamed[id] = home.instance.Project
		}
	}
	return renamed
}

// lock takes the locks of what is to move and of where it goes, and then reads it.
func (r *relocation) lock(ctx context.Context) (moving Relocated, unlock func(), err error) {
	read := func(keep func(model.Record) bool) error {
		records, recordsErr := r.store.All(ctx)
		snapshots, snapshotsErr := r.store.AllSnapshots(ctx)
		moving.Records = slices.DeleteFunc(records, func(record model.Record) bool { return !keep(record) })
		moving.Snapshots = slices.DeleteFunc(snapshots, func(s model.Snapshot) bool { return !keep(s.Of) })
		return errors.Join(recordsErr, snapshotsErr)
	}
	if err := read(func(record model.Record) bool { return r.homes[record.Folder] != nil }); err != nil {
		return moving, nil, err
	}
	var held []func()
	unlock = func() {
		for _, release := range held {
			release()
		}
	}
	// Snapshots first, as a restore takes them.
	for _, snapshot := range moving.Snapshots {
		release, err := r.caller.lockSnapshot(ctx, snapshot.ID, false)
		if err != nil {
			unlock()
			return moving, nil, err
		}
		held = append(held, release)
	}
	var instances []model.Instance
	for _, record := range moving.Records {
		instances = append(instances, record.Instance, r.rehome(record).Instance)
	}
	release, err := r.caller.lockInstances(ctx, "state relocate", instances)
	if err == nil {
		held = append(held, release)
		err = read(func(record model.Record) bool { return r.moves(ctx, record) })
	}
	if err != nil {
		unlock()
	}
	return moving, unlock, err
}

// checkRoom refuses to mix two sets of sandboxes: the next apply would destroy one.
func (r *relocation) checkRoom(ctx context.Context, moving Relocated) error {
	if r.caller.engine.stateURL != "" {
		return nil // they are one project's already
	}
	var problems diag.List
	for _, record := range slices.CompactFunc(slices.Clone(moving.Records), func(a, b model.Record) bool { return a.Instance == b.Instance }) {
		in := r.rehome(record).Instance
		there, err := r.store.Records(ctx, in)
		if err != nil {
			return err
		}
		if len(there) > 0 {
			problems = append(problems, diag.Errorf(codeConflict, fmt.Sprintf("Instance %q has sandboxes in both folders", in.Key),
				"Nothing was changed. Destroy those that were made since the move, or else the old ones, and run this again:\n  %s\n  %s",
				commandLine("destroy", "--project", in.Project, "--instance", in.Key), commandLine("destroy", "--project", record.Project, "--instance", in.Key))...)
		}
	}
	for _, snapshot := range moving.Snapshots {
		project := r.rehome(snapshot.Of).Project
		there, err := r.store.Snapshots(ctx, project)
		if err != nil {
			return err
		}
		if snapshot.Name != "" && slices.ContainsFunc(there, func(s model.Snapshot) bool { return s.Name == snapshot.Name }) {
			problems = append(problems, diag.Errorf(codeConflict, "Both folders have a snapshot "+snapshot.Name,
				"Nothing was changed. Remove the new one, or else the old one, and run this again:\n  %s\n  %s",
				commandLine("snapshot", "rm", snapshot.Name, "--project", project), commandLine("snapshot", "rm", snapshot.Name, "--project", snapshot.Of.Project))...)
		}
	}
	return problems.Err()
}
