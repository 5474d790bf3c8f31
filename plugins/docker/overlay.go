package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// The volumes of a short-lived copy are overlays on its snapshot's, so nothing is copied. Each has
// its own folder as the upper layer, and one more volume as the overlay's work folder.
//
// The engine prunes a volume that no container has, so the container also mounts the snapshot and
// the work folders, in heldPath. That is masked, since a snapshot has files that a sync removes.
const heldPath = ownPath + "/held"

// layout is what an overlay needs to know of a snapshot.
type layout struct {
	Folders map[string]subcommand.Saved // by their path in the sandbox

	// Masked has the paths that this Version of the engine masks by default. Masking one more means naming them all.
	Masked  []string
	Version string
}

// overlays says how a copy's volumes start.
type overlays struct {
	layout
	snapshot snapshot
}

// overlaySupport needs an engine that is the machine's root, since only such an overlay can rename folders.
func (e *engine) overlaySupport(info *system.Info) sdk.Support {
	const fix = "nothing is lost but speed: each run copies its workspace"
	switch {
	case e.Podman || hasSecurityOption(info, "rootless") || hasSecurityOption(info, "userns") || hasSecurityOption(info, "selinux"):
		return sdk.Unsupported("it needs Docker as root, without userns-remap or SELinux", fix)
	case info.Driver != "overlay2" && info.Driver != "overlayfs" || info.DefaultRuntime != "runc" || strings.ContainsAny(info.DockerRootDir, `,:\`):
		return sdk.Unsupported("it needs an engine that uses overlayfs and runc", fix)
	default:
		return sdk.Supported("volumes that are overlays")
	}
}

// readLayout returns the layoutLabel of the snapshot that a saver has just filled, or "" if it is to have no overlays.
func (e *engine) readLayout(ctx context.Context, saverID string, folders []string, source container.InspectResponse) (string, error) {
	info, err := e.CachedInfo(ctx, false)
	if err != nil || !e.overlaySupport(info).Available {
		return "", err
	}
	logs, err := e.ContainerLogs(ctx, saverID, container.LogsOptions{ShowStdout: true})
	if err != nil {
		return "", e.Wrap(err, "reading what was saved")
	}
	defer logs.Close()
	var (
		output bytes.Buffer
		saved  []subcommand.Saved
	)
	_, err = stdcopy.StdCopy(&output, &output, logs)
	if err = cmp.Or(err, json.Unmarshal(output.Bytes(), &saved)); err != nil || len(saved) != len(folders) {
		return "", fmt.Errorf("reading what was saved, %.200q: %w", output.String(), err)
	}
	l := layout{Folders: map[string]subcommand.Saved{}, Masked: source.HostConfig.MaskedPaths, Version: info.ServerVersion}
	for i, folder := range folders {
		l.Folders[folder] = saved[i]
	}
	encoded, _ := json.Marshal(l) // strings and numbers always encode
	return labelEncoding.EncodeToString(encoded), nil
}

// overlaysOn returns nil unless a sandbox can be an overlay on the snapshot, whose commit has that label.
func (e *engine) overlaysOn(ctx context.Context, s snapshot, label string, copied spec) *overlays {
	o := &overlays{snapshot: s}
	encoded, err := labelEncoding.DecodeString(label)
	if cmp.Or(err, json.Unmarshal(encoded, &o.layout)) != nil || len(o.Masked) == 0 || !copied.keepsMasks() {
		return nil
	}
	if info, err := e.CachedInfo(ctx, false); err != nil || info.ServerVersion != o.Version || !e.overlaySupport(info).Available {
		return nil
	}
	return o
}

// keepsMasks reports whether a sandbox can neither remove a mask nor get past it.
func (s spec) keepsMasks() bool {
	return (s.Runtime == "" || s.Runtime == "runc") &&
		!slices.ContainsFunc(s.CapAdd, func(name string) bool { return slices.Contains([]string{"ALL", "SYS_ADMIN", "DAC_READ_SEARCH"}, name) })
}

func workVolume(name string) string { return name + "_work" }

// options are those of the volume at target. An empty folder needs no overlay, and has none.
func (o *overlays) options(name, target string) map[string]string {
	if o == nil {
		return nil
	}
	saved, found := o.Folders[target]
	if !found || saved.Empty {
		return nil
	}
	index := "off" // with it on, the volume cannot be mounted again while any mount namespace still has it
	if saved.Linked {
		index = "on" // or a write would break a hard link
	}
	return map[string]string{"type": "overlay", "device": "overlay", "o": fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=on,index=%s",
		path.Join(o.snapshot.dir, digestOf(target)), o.snapshot.beside(name), o.snapshot.beside(workVolume(name)), index)}
}

// beside returns where the engine keeps another volume's files.
func (s snapshot) beside(volume string) string {
	return path.Join(s.volumesDir(), volume, path.Base(s.dir))
}

func (s snapshot) volumesDir() string { return path.Dir(path.Dir(s.dir)) }

// fills reports whether the volume at target needs no copy.
func (o *overlays) fills(target string) bool {
	if o == nil {
		return false
	}
	_, found := o.Folders[target]
	return found
}

// tops has the owners and modes that the volumes themselves are yet to get, since an overlay has its upper layer's.
func (p blueprint) tops(readOnly bool) map[string]subcommand.Top {
	tops := map[string]subcommand.Top{}
	for target, writable := range p.folders() {
		if p.overlays.fills(target) && writable != readOnly && !p.overlays.Folders[target].Top.IsNew() {
			tops[target] = p.overlays.Folders[target].Top
		}
	}
	return tops
}

// held returns the mounts in heldPath. A helper that has the volumes needs them too, to have them made.
func (p blueprint) held() (mounts []mount.Mount) {
	var names []string
	for _, m := range p.previous.mounts {
		if within(m.Destination, heldPath) {
			names = append(names, m.Name)
		}
	}
	for _, target := range slices.Sorted(maps.Keys(p.folders())) {
		if name := volumeAt(p.reservation.ref.ID, target, p.workspace()); p.overlays.options(name, target) != nil {
			names = append(names, workVolume(name), snapshotVolume(p.overlays.snapshot.id))
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		m := plainVolume(name, path.Join(heldPath, name), true)
		if strings.HasSuffix(name, workVolume("")) {
			m.VolumeOptions.Labels = p.reservation.labels(roleFolder)
			m.VolumeOptions.Labels[labelLower] = p.reservation.snapshot
		} else if !p.keepsMasks() { // after an update
			continue
		}
		mounts = append(mounts, m)
	}
	return mounts
}

// checkNoOverlay is [sdk.CodeDenied] while a sandbox is an overlay on the snapshot.
func (e *engine) checkNoOverlay(ctx context.Context, s snapshot) error {
	users, err := e.volumes(ctx, selector{labelLower: s.id, labelOwner: s.source.Owner})
	if len(users) > 0 {
		return sdk.Errorf(sdk.CodeDenied, "sandbox %s is an overlay on snapshot %s; destroy it first", users[0].Labels[labelID], s.id)
	}
	return err
}
