package localproc

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/treecopy"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/hostfs/owned"
)

const (
	// snapshotsDir, in the root, cannot be an id.
	snapshotsDir = "_snapshots"

	contentsFile = "contents" // a snapshot's treecopy.Result
	scratchDir   = "scratch"  // exists while files are being copied in
	bootLink     = "boot"     // of a base: a link to the bootID for which it is valid, since it is not flushed
)

var _ sdk.Snapshotter = (*backend)(nil)

// snapshot has the same layout, owner link and lock as a sandbox. It is complete once it has a
// spec: its sandbox's, with the snapshot's creation time.
type snapshot struct{ box }

func (s snapshot) records() owned.Folder {
	return owned.Folder{Dir: s.private(), Name: "snapshot " + s.id}
}

func (b *backend) snapshotsRoot() string { return filepath.Join(b.root, snapshotsDir) }

func (b *backend) snapshot(id string) snapshot {
	return snapshot{box{root: b.snapshotsRoot(), id: id}}
}

func (b *backend) Snapshot(ctx context.Context, req sdk.SnapshotRequest) (sdk.Snapshot, error) {
	x, s := b.box(req.Ref.ID), b.snapshot(req.ID)
	if made, err := s.describe(); err == nil && !made.Partial && s.records().Check(req.Ref.Owner) == nil {
		return made, s.export(ctx, req)
	}
	_, err := b.change(ctx, req.Ref, func(x box, _ hostfs.Hold) (sdk.Sandbox, error) {
		sandbox, err := x.inspect(ctx)
		switch {
		case err != nil:
			return sandbox, err
		case sandbox.Status != sdk.StatusRunning:
			return sandbox, x.records().ErrMissing()
		}
		return sandbox, s.take(ctx, x, req)
	})
	if sdk.CodeOf(err) == sdk.CodeNotFound {
		return sdk.Snapshot{}, sdk.Errorf(sdk.CodeDied, "sandbox %s is not running", x.id)
	}
	if err == nil {
		err = s.export(ctx, req)
	}
	if err != nil {
		return sdk.Snapshot{}, err
	}
	return s.describe()
}

// take saves a sandbox. The caller has the sandbox's lock.
func (s snapshot) take(ctx context.Context, x box, req sdk.SnapshotRequest) error {
	spec, err := x.readSpec()
	if err != nil {
		return err
	}
	if spec.Mount != nil {
		return sdk.Errorf(sdk.CodeInvalid, "a snapshot cannot hold a mounted workspace; copy the workspace in instead")
	}
	folderLock, err := s.records().Create(ctx, req.Ref.Owner, s.workspace())
	if err != nil {
		return err
	}
	defer folderLock.Release()
	if found, err := s.describe(); err != nil || !found.Partial {
		return err
	}
	spec.CreatedAt = time.Now().UTC()
	switch {
	case req.Base:
		err = s.moveFrom(ctx, x)
	case req.Durable:
		err = s.fillFrozen(ctx, x)
	default:
		if spec.Reverts {
			s.index(ctx, x, !spec.ShortLived)
		}
		err = s.fill(ctx, x)
	}
	if err == nil && !req.Base {
		// A cached setup too, or after a power cut sandboxes would start from empty files.
		err = hostfs.FlushAll(s.private())
	}
	if err == nil {
		err = s.writeSpec(spec, !req.Base)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("saving the sandbox's files: %w", err), s.removeFiles())
	}
	return nil
}

// moveFrom takes the folders of a sandbox that has run no command, and so has nothing that a copy would leave out.
func (s snapshot) moveFrom(ctx context.Context, x box) error {
	if err := cmp.Or(x.stop(ctx), s.clear()); err != nil {
		return err
	}
	_, size, err := treecopy.NewIndex(ctx, s.copyRequest(x, treecopy.Result{}))
	if err != nil {
		return err
	}
	if !hasRoom(x.root, size) {
		return sdk.Errorf(sdk.CodeQuota, "%s has too little room for a base", x.root)
	}
	for _, tree := range trees(x, s.box) {
		if err := os.Rename(tree.From, tree.To); err != nil {
			return err
		}
	}
	return cmp.Or(os.Symlink(bootID(), s.path(bootLink)), s.writeContents(treecopy.Result{Size: size}))
}

// fillFrozen freezes the sandbox's processes during the copy.
func (s snapshot) fillFrozen(ctx context.Context, x box) error {
	inside, err := x.guest()
	if err != nil {
		return sdk.Errorf(sdk.CodeDied, "connecting to sandbox %s: %w", x.id, err)
	}
	defer inside.Close()
	frozen, thaw := context.WithCancel(ctx)
	defer thaw()
	if err := inside.Freeze(frozen); err != nil && sdk.CodeOf(err) != sdk.CodeUnsupported {
		return err
	}
	return s.fill(ctx, x)
}

func (s snapshot) fill(ctx context.Context, x box) error {
	if err := s.clear(); err != nil {
		return err
	}
	for _, dir := range s.folders() {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	contents, err := treecopy.Copy(ctx, treecopy.Request{Trees: trees(x, s.box), Scratch: s.path(scratchDir), Archive: true})
	if err != nil {
		return err
	}
	return s.writeContents(contents)
}

func (s snapshot) writeContents(contents treecopy.Result) error {
	var encoded bytes.Buffer // not JSON, since file names need not be text
	if err := gob.NewEncoder(&encoded).Encode(contents); err != nil {
		return err
	}
	return os.WriteFile(s.path(contentsFile), encoded.Bytes(), 0o600)
}

func trees(from, to box) []treecopy.Tree {
	var all []treecopy.Tree
	for i, dir := range from.folders() {
		tree := treecopy.Tree{From: dir, To: to.folders()[i]}
		if dir == from.path(tmpDir) {
			tree.Omit = sdk.OwnFolder
		}
		all = append(all, tree)
	}
	return all
}

// clear removes what an interrupted copy has left.
func (x box) clear() error {
	for _, path := range slices.Concat([]string{x.path(specFile), x.path(scratchDir), x.path(bootLink), x.path(indexFile), x.path(spareDir), x.path(sparesDir)}, x.folders()) {
		if err := hostfs.RemoveTree(path); err != nil {
			return err
		}
	}
	return nil
}

func (s snapshot) contents() (contents treecopy.Result, err error) {
	if boot, err := os.Readlink(s.path(bootLink)); err == nil && boot != bootID() {
		return contents, errors.New("the machine has restarted since")
	}
	encoded, err := os.ReadFile(s.path(contentsFile))
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&contents)
	}
	return contents, err
}

func (s snapshot) describe() (sdk.Snapshot, error) {
	found := sdk.Snapshot{ID: s.id, BackendID: s.workspace()}
	spec, err := s.readSpec()
	if err != nil && !errors.Is(err, errIncomplete) {
		return sdk.Snapshot{}, err
	}
	if contents, unreadable := s.contents(); err == nil && unreadable == nil {
		found.Size, found.CreatedAt = contents.Size, spec.CreatedAt
		return found, nil
	}
	found.Partial = true
	if info, err := os.Lstat(s.path(owned.Link)); err == nil {
		found.CreatedAt = info.ModTime()
	}
	return found, nil
}

func (b *backend) Snapshots(_ context.Context, req sdk.ListRequest) ([]sdk.Snapshot, error) {
	boxes, err := boxesIn(b.snapshotsRoot())
	if err != nil {
		return nil, err
	}
	var snapshots []sdk.Snapshot
	for _, x := range boxes {
		if err := x.records().Check(req.Owner); sdk.CodeOf(err) == sdk.CodeNotFound {
			continue
		} else if err != nil {
			return nil, err
		}
		found, err := snapshot{x}.describe()
		if err != nil {
			return nil, err
		}
		snapshots = append(snapshots, found)
	}
	return snapshots, nil
}

func (b *backend) RemoveSnapshot(ctx context.Context, req sdk.RemoveSnapshotRequest) error {
	s := b.snapshot(req.ID)
	folderLock, err := s.records().LockToRemove(ctx, req.Owner) // waits for whoever is making or copying it
	if code := sdk.CodeOf(err); code == sdk.CodeNotFound || code == sdk.CodeDenied {
		return nil
	}
	if err != nil {
		return err
	}
	defer folderLock.Release()
	return s.removeFiles()
}

// restore fills a sandbox from a snapshot, and returns its spec. The caller has the sandbox's lock.
func (b *backend) restore(ctx context.Context, x box, spec boxSpec, req sdk.CreateRequest) (boxSpec, error) {
	s := b.snapshot(req.Snapshot)
	folderLock, err := s.records().LockShared(ctx, req.Ref.Owner)
	var original boxSpec
	if err == nil {
		defer folderLock.Release()
		original, err = s.readSpec()
	}
	contents, unreadable := s.contents()
	if sdk.CodeOf(err) == sdk.CodeNotFound || errors.Is(err, errIncomplete) || err == nil && unreadable != nil {
		return spec, sdk.Errorf(sdk.CodeNotFound, "there is no complete snapshot %s in %s", s.id, s.root)
	}
	if err != nil {
		return spec, err
	}
	if spec.confined() && original.confined() && spec.Isolation.Landlock != original.Isolation.Landlock {
		spec.Isolation = original.Isolation // which decides its paths and its fingerprint
		if err := b.check(ctx, spec); err != nil {
			return spec, err
		}
	}
	spec.Reverts = spec.Reverts && spec.namespaced()
	if spec.Reverts && x.clear() == nil && s.takeSpare(ctx, x, contents, !spec.ShortLived) == nil {
		return spec, nil
	}
	if err = x.clear(); err == nil {
		err = x.makeFolders(spec)
	}
	if err == nil {
		_, err = treecopy.Copy(ctx, s.copyRequest(x, contents))
	}
	if err != nil {
		return spec, fmt.Errorf("copying snapshot %s: %w", s.id, err)
	}
	if spec.Reverts {
		s.index(ctx, x, !spec.ShortLived)
	}
	return spec, nil
}
