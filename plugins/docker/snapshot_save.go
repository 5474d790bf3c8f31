package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// Where a helper has a sandbox's volumes and a snapshot's. In both, a folder is
// named by the digest of its path in the sandbox.
const (
	livePath  = ownPath + "/live"
	savedPath = ownPath + "/saved"
)

// The saver copies the volumes. It exists for as long as the sandbox is paused, which
// distinguishes that pause from one by the user. The flusher reuses the name.
func (s snapshot) saverName() string { return "sbx-snapshot-" + s.id + ".saver" }

func (s snapshot) helper(image string) helper {
	return helper{reservation: reservation{ref: s.source, image: image}, labels: map[string]string{labelSaving: s.id}}
}

func (b *backend) Snapshot(ctx context.Context, req sdk.SnapshotRequest) (sdk.Snapshot, error) {
	e, _, err := b.locate(ctx, req.Ref)
	if err != nil {
		return sdk.Snapshot{}, notFoundAsDied(err)
	}
	unlock, err := b.lockSandbox(ctx, req.Ref)
	if err != nil {
		return sdk.Snapshot{}, err
	}
	defer unlock()
	s, x, details, err := b.beginSnapshot(ctx, e, req)
	if err != nil {
		return sdk.Snapshot{}, notFoundAsDied(err)
	}
	if root, err := e.rootOf(ctx, s); err != nil || root != nil {
		return s.describe(true), err
	}
	if err = b.save(ctx, e, s, x, details, req.Durable); err == nil {
		if req.Base {
			e.trimForeignBases(ctx, req.Ref.Owner)
		}
		return s.describe(true), nil
	}
	cleanupCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	interrupted := ctx.Err() != nil || sdk.CodeOf(err) == sdk.CodeUnavailable
	if cleanupErr := b.RemoveSnapshot(cleanupCtx, sdk.RemoveSnapshotRequest{ID: s.id, Owner: req.Ref.Owner, Unsettled: interrupted}); cleanupErr != nil && !interrupted {
		return sdk.Snapshot{}, sdk.Errorf(sdk.CodeInternal, "%w\nIts parts could not be removed: %w", err, cleanupErr)
	}
	if _, now, findErr := b.locate(cleanupCtx, req.Ref); sdk.CodeOf(findErr) == sdk.CodeNotFound || findErr == nil && now.state == container.StateExited {
		err = sdk.Errorf(sdk.CodeDied, "the sandbox ended while it was being saved: %w", err)
	}
	return sdk.Snapshot{}, err
}

// beginSnapshot returns the snapshot if it is complete. Otherwise it removes what an
// earlier call left, and reserves a new one.
func (b *backend) beginSnapshot(ctx context.Context, e *engine, req sdk.SnapshotRequest) (s snapshot, x containerInfo, details container.InspectResponse, err error) {
	earlier, err := e.findSnapshot(ctx, req.ID, req.Ref.Owner)
	if earlier != nil {
		if root, err := e.rootOf(ctx, *earlier); err != nil || root != nil {
			return *earlier, x, details, err
		}
		err = e.removeSnapshot(ctx, *earlier, true)
	}
	if err = cmp.Or(err, e.abortSnapshots(ctx, req.Ref)); err != nil {
		return s, x, details, err
	}
	if _, x, err = b.locate(ctx, req.Ref); err != nil {
		return s, x, details, err
	}
	if x.state != container.StateRunning {
		return s, x, details, errNotRunning(x)
	}
	if x.labels[labelMount] != "" {
		return s, x, details, sdk.Errorf(sdk.CodeInvalid, "a sandbox whose workspace is mounted cannot be saved; copy the workspace instead")
	}
	if details, err = e.details(ctx, x); err != nil {
		return s, x, details, err
	}
	s, err = e.reserveSnapshot(ctx, snapshot{id: req.ID, source: x.ref(), serial: strings.ToLower(rand.Text()[:8]), image: details.Image, base: req.Base})
	if err == nil && s.source.Owner != req.Ref.Owner {
		err = sdk.Errorf(sdk.CodeDenied, "on this engine the snapshot id %s belongs to another owner", req.ID)
	}
	return s, x, details, err
}

func (b *backend) save(ctx context.Context, e *engine, s snapshot, x containerInfo, details container.InspectResponse, durable bool) error {
	o, err := x.origin()
	if err != nil {
		return err
	}
	// The original's guest may be too old to know the subcommands.
	program, err := e.guest(ctx)
	if err == nil {
		err = b.provideGuest(ctx, e, x.reservation(s.image), program)
	}
	if err != nil {
		return err
	}
	own := o.ownFolder()
	saver := s.helper(s.image)
	saver.mounts = []mount.Mount{plainVolume(snapshotVolume(s.id), savedPath, false)}
	var (
		folders []string
		copies  []subcommand.FolderCopy
	)
	for _, m := range details.Mounts {
		if m.Name != volumeAt(s.source.ID, m.Destination, containerInfo{labels: details.Config.Labels}.workspace()) || m.Destination == own {
			continue
		}
		c := subcommand.FolderCopy{From: path.Join(livePath, digestOf(m.Destination)), To: path.Join(savedPath, digestOf(m.Destination))}
		if rest, holdsOwn := strings.CutPrefix(own, m.Destination+"/"); holdsOwn {
			c.LeftOut = path.Join(c.From, rest)
		}
		folders, copies, saver.mounts = append(folders, m.Destination), append(copies, c), append(saver.mounts, plainVolume(m.Name, c.From, true))
	}
	if s.base {
		if saver, err = e.asMover(ctx, saver, s, copies); err != nil {
			return err
		}
	}
	saver.logs = true
	saverID, err := saver.withSubcommand(program, o, subcommand.CopyArgs(copies)).create(ctx, e, s.saverName())
	if err != nil {
		return e.Wrap(err, "making a helper container")
	}
	// The saver has nothing mounted there, so it shows what an update has committed.
	if s.image != o.Image && !s.base {
		if err := e.refuseOwnFiles(ctx, saverID, own, "replace the sandbox"); err != nil {
			return err
		}
	}

	holding, cancel := context.WithCancel(ctx)
	defer cancel()
	resume, err := b.suspend(holding, e, x, durable)
	if err != nil {
		return err
	}
	if isInWritableRoot(details, own) {
		if err := e.refuseOwnFiles(ctx, x.id, own, "delete that folder, or replace the sandbox"); err != nil {
			return err
		}
	}
	copyVolumes := func() error {
		return b.runHelper(ctx, e, saverID, x.reservation(s.image), "copying the sandbox's volumes")
	}
	var (
		work         errgroup.Group // with no context, so that a failure interrupts no request
		root, layout string
	)
	if durable { // its processes are waiting
		work.Go(copyVolumes)
	} else if err = copyVolumes(); err == nil {
		layout, err = e.readLayout(ctx, saverID, folders, details)
	}
	if err == nil {
		root, err = e.commitSnapshot(ctx, x.id, s, append(clearSettings(details.Config, folders), "LABEL "+labelLayout+"="+layout))
	}
	if err := cmp.Or(work.Wait(), err); err != nil {
		return err
	}
	if err := cmp.Or(resume(), e.removeContainer(ctx, saverID)); err != nil {
		return err
	}
	if err := e.ImageTag(ctx, root, s.tag()); err != nil {
		return e.Wrap(err, "naming the snapshot")
	}
	// The engine flushes no layer, and a container's root is on the same disk as those.
	flusher := s.helper(s.image)
	flusher.mounts = []mount.Mount{plainVolume(snapshotVolume(s.id), savedPath, false)}
	id, err := flusher.withSubcommand(program, o, subcommand.FlushArgs("/", savedPath)).create(ctx, e, s.saverName())
	if err != nil {
		return e.Wrap(err, "making a helper container")
	}
	return cmp.Or(b.runHelper(ctx, e, id, flusher.reservation, "flushing the snapshot"), e.removeContainer(ctx, id))
}

// isInWritableRoot reports whether what is written at a path goes into the container's commit.
func isInWritableRoot(details container.InspectResponse, name string) bool {
	mounted := slices.AppendSeq([]string{"/dev"}, maps.Keys(details.HostConfig.Tmpfs))
	for _, m := range details.Mounts {
		mounted = append(mounted, m.Destination)
	}
	return !details.HostConfig.ReadonlyRootfs && !slices.ContainsFunc(mounted, func(target string) bool { return within(name, target) })
}

// refuseOwnFiles fails if a container has a file in the guest's own folder. The first
// release kept that folder in the root, and nothing can take a file out of a layer.
func (e *engine) refuseOwnFiles(ctx context.Context, id, own, fix string) error {
	content, _, err := e.CopyFromContainer(ctx, id, own)
	if errdefs.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return e.Wrap(err, "reading %s", own)
	}
	defer content.Close()
	for archive := tar.NewReader(content); ; {
		switch header, err := archive.Next(); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return e.Wrap(err, "reading %s", own)
		case header.Typeflag == tar.TypeReg:
			return sdk.Errorf(sdk.CodeInvalid, "the snapshot's image would contain job logs or services' data, which an earlier release of sbx kept in %s in this sandbox's root; %s", own, fix)
		}
	}
}

// clearSettings returns the changes that keep a container's settings out of its
// commit, except those that a copy needs. A commit can only empty them.
func clearSettings(config *container.Config, folders []string) []string {
	slices.Sort(folders)
	encoded, _ := json.Marshal(folders) // strings always encode
	changes := []string{"LABEL " + labelFolders + "=" + labelEncoding.EncodeToString(encoded)}
	for _, name := range slices.Sorted(maps.Keys(config.Labels)) {
		_, ofCompose := composeLabels("", "", "")[name]
		if ofCompose || slices.Contains([]string{labelShape, labelLimits, labelCreated, labelLifetime, labelCovered}, name) {
			changes = append(changes, "LABEL "+name+"=")
		}
	}
	for _, entry := range config.Env {
		if name, value, _ := strings.Cut(entry, "="); value != "" && name != "PATH" && !strings.ContainsAny(name, " \t\n\"'\\$") {
			changes = append(changes, "ENV "+name+"=")
		}
	}
	return changes
}

// commitSnapshot leaves pausing to its caller.
func (e *engine) commitSnapshot(ctx context.Context, id string, s snapshot, changes []string) (string, error) {
	labels := s.labels()
	labels[labelID], labels[labelName], labels[labelSaving] = "", "", ""
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		changes = append(changes, "LABEL "+name+"="+labels[name])
	}
	committed, err := e.ContainerCommit(ctx, id, container.CommitOptions{
		Config: &container.Config{}, Changes: append(changes, `ENTRYPOINT ["none"]`, `CMD ["none"]`),
	})
	return committed.ID, e.Wrap(err, "saving the container's files")
}
