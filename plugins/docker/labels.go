package docker

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	labelID    = "sbx.id"
	labelOwner = "sbx.owner"
	labelRole  = "sbx.role"

	labelName       = "sbx.name"       // of the sandbox's first container
	labelImage      = "sbx.image"      // on the workspace: the id of that container's image
	labelGeneration = "sbx.generation" // counts a sandbox's containers, from 1
	labelOrigin     = "sbx.origin"     // see origin
	labelShape      = "sbx.shape"      // see spec.shape
	labelLimits     = "sbx.limits"     // a digest of those that the container was made with
	labelHome       = "sbx.home"       // the home, once it is a volume
	labelCovered    = "sbx.covered"    // see blueprint.covered
	labelCreated    = "sbx.created"    // when the sandbox's first container was asked for
	labelLifetime   = "sbx.lifetime"   // what this container's guest was given; only its exit says that it expired
	labelMount      = "sbx.mount"      // the folder that is the workspace, if one is
	labelWorkspace  = "sbx.workspace"  // its path, unless that is the default
	labelNames      = "sbx.names"      // those that the engine writes into /etc/hosts
	labelPorts      = "sbx.ports"      // those that the engine publishes, with their numbers
	labelNumbers    = "sbx.numbers"    // those to prefer, by name, for ports that a later update adds
	labelBinding    = "sbx.binding"    // with labelMount: a digest of the binding
	labelSpec       = "sbx.spec"       // with labelMount: what a start needs to bind it anew
	labelBuild      = "sbx.build"      // on a built image: the digest of what went into it

	labelSnapshot = "sbx.snapshot" // its id; on a workspace, that of the one that it was made from
	labelSource   = "sbx.source"   // on a snapshot: the id of the sandbox that was saved
	labelSerial   = "sbx.serial"   // see snapshot
	labelFolders  = "sbx.folders"  // on a snapshot's commit: the paths that were volumes
	labelLayout   = "sbx.layout"   // on a snapshot's commit, if copies can be overlays: see layout
	labelBase     = "sbx.base"     // on a snapshot: whether it is one
	labelLower    = "sbx.lower"    // on an overlay's work folder: the id of the snapshot below it
	labelSaving   = "sbx.saving"   // on a helper: the id of the snapshot that it works on

	labelReading = "sbx.reading" // on a reader, and on an image that was made for one
)

// The values of labelRole.
const (
	roleSandbox   = "sandbox"   // a container that runs the guest
	roleHelper    = "helper"    // see helper
	roleWorkspace = "workspace" // the workspace's volume, or at reservationPath
	roleFolder    = "folder"    // any other volume of one sandbox
	roleRoot      = "root"      // an image of the container before an update
	roleSnapshot  = "snapshot"  // the volume and the commits of one
	roleGuest     = "guest"     // the volume with the guest, which all sandboxes share
)

// selector holds the labels that something must all have.
type selector map[string]string

func (s selector) filters() filters.Args {
	args := filters.NewArgs()
	for name, value := range s {
		args.Add("label", name+"="+value)
	}
	return args
}

// matches checks what a listing returned, since Podman takes some filters to
// mean "any of these".
func (s selector) matches(labels map[string]string) bool {
	for name, value := range s {
		if labels[name] != value {
			return false
		}
	}
	return true
}

// A reservation gives a sandbox's id to one owner. It is stored as the labels of the
// workspace's volume, which is made first and removed last, so it also names the
// containers that an interrupted request may still be creating.
type reservation struct {
	ref   sdk.Ref
	name  string
	image string

	snapshot string // that the sandbox was made from, if any
}

func (res reservation) labels(role string) map[string]string {
	labels := map[string]string{labelID: res.ref.ID, labelOwner: res.ref.Owner, labelRole: role, labelName: res.name}
	if role == roleHelper {
		labels[labelGeneration] = "0" // or it would inherit one from a commit
	}
	return labels
}

func (res reservation) containerName(generation int) string {
	if generation == 1 {
		return res.name
	}
	return fmt.Sprintf("%s.%d", res.name, generation)
}

func (res reservation) helperName() string { return res.name + ".helper" }

// An id has no underscore, so no two sandboxes share a volume's name.
func workspaceVolume(id string) string { return "sbx_" + id + "_workspace" }

func folderVolume(id, target string) string { return "sbx_" + id + "_" + digestOf(target) }

func volumeAt(id, target, workspace string) string {
	if target == workspace {
		return workspaceVolume(id)
	}
	return folderVolume(id, target)
}

// readableName makes a name that the engine takes, such as sbx-shop-web-ID.
func readableName(name, id string) string {
	words := regexp.MustCompile(`[^A-Za-z0-9_.]+`).ReplaceAllString(name, "-")
	if words = strings.Trim(words[:min(len(words), 48)], "-."); words == "" {
		return "sbx-" + id
	}
	return "sbx-" + words + "-" + id
}

// reserve makes the reservation, or returns the existing one. The options are the volume's.
func (e *engine) reserve(ctx context.Context, want reservation, options map[string]string) (reservation, error) {
	labels := want.labels(roleWorkspace)
	labels[labelImage], labels[labelSnapshot] = want.image, want.snapshot
	made, err := e.ownVolume(ctx, volume.CreateOptions{Name: workspaceVolume(want.ref.ID), Labels: labels, DriverOpts: options})
	if err != nil {
		return want, e.Wrap(err, "making the workspace's volume")
	}
	return reservationOf(want.ref, made.Labels), checkOwner(want.ref, made.Labels)
}

func reservationOf(ref sdk.Ref, labels map[string]string) reservation {
	return reservation{ref: ref, name: labels[labelName], image: labels[labelImage], snapshot: labels[labelSnapshot]}
}

func checkOwner(ref sdk.Ref, labels map[string]string) error {
	if labels[labelOwner] != ref.Owner {
		return sdk.Errorf(sdk.CodeDenied, "on this engine the id %s belongs to another owner", ref.ID)
	}
	return nil
}
