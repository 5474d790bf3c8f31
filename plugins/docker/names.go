package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// The engine writes a container's names into its /etc/hosts at each start, and services share
// that file. Names that have changed since are the sandbox's notes, and a helper edits them in.

// names leaves to extra_hosts the names that it has.
func (s spec) names() []sdk.Name {
	return slices.DeleteFunc(append([]sdk.Name{}, s.given.Names...), func(n sdk.Name) bool { return s.ExtraHosts[n.Name] != "" })
}

func encodeNames(names []sdk.Name) string {
	encoded, _ := json.Marshal(names) // strings always encode
	return string(encoded)
}

// decodeNames finds none in a label that is missing.
func decodeNames(encoded string) (names []sdk.Name) {
	_ = json.Unmarshal([]byte(encoded), &names)
	return names
}

// sharedHosts is for a container that joins the sandbox's network. Podman gives that a hosts file
// of its own, if the network is closed.
func (e *engine) sharedHosts(sandbox container.InspectResponse, readOnly bool) []mount.Mount {
	if !e.Podman || !sandbox.HostConfig.NetworkMode.IsNone() || sandbox.HostsPath == "" {
		return nil
	}
	return []mount.Mount{bindMount(sandbox.HostsPath, subcommand.HostsFile, readOnly)}
}

// setNames gives a running container these names, and returns the notes for its next start.
func (b *backend) setNames(ctx context.Context, x containerInfo, names []sdk.Name, oldNotes string) (notes string, err error) {
	edit := subcommand.HostsEdit{Given: decodeNames(x.labels[labelNames]), Wanted: names}
	if !slices.Equal(edit.Given, edit.Wanted) {
		notes = encodeNames(names)
	}
	if notes+oldNotes == "" {
		return "", nil
	}
	guest, err := b.guest(ctx, x.ref())
	if err != nil {
		return "", err
	}
	defer guest.Close()
	var file strings.Builder
	err = guest.ReadFile(ctx, sdk.ReadRequest{Path: subcommand.HostsFile, To: &bounded.Writer{To: &file, Left: 1 << 20}})
	if err == nil && edit.Apply(file.String()) == file.String() {
		return notes, nil
	}
	if err := b.runInNetwork(ctx, x.ref(), subcommand.HostsArgs(edit), "editing "+subcommand.HostsFile); err != nil {
		return "", fmt.Errorf("naming its services and links: %w", err)
	}
	return notes, nil
}
