package main

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// A kubelet deletes a pod's volumes when its last container ends. The keeper is an idle
// container that outlives the guest, so that the work of a sandbox which has expired or
// crashed can still be read.

// keepFilesFor is as long as sbx keeps saved work. It is bounded since the pod holds its requests meanwhile.
const keepFilesFor = 7 * 24 * time.Hour

var _ sdk.FileKeeper = (*backend)(nil)

// keeper has a reader's configuration in its variables, which each exec inherits.
func (s spec) keeper() corev1.Container {
	volume, workspace := s.workspace()
	// The main container's root ends with it, so other paths would show the image's files.
	config := guest.Config{Workspace: workspace, User: s.User, Reader: &guest.Reader{WorkspaceOnly: true}}
	if s.wantsImageUser() {
		config.Container = &guest.Container{UserFile: userPath}
	}
	c := s.sidecar(keeperContainer, subcommand.OutliveArgs(lifeline, keepFilesFor))
	c.Env = variablesOf(config)
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: "workspace", MountPath: volume, ReadOnly: true})
	return c
}

// ConnectFiles prefers the guest, which sees more than the workspace.
func (b *backend) ConnectFiles(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	c, x, err := b.find(ctx, ref)
	if sdk.CodeOf(err) == sdk.CodeNotFound {
		return nil, sdk.Errorf(sdk.CodeDied, "%w", err)
	}
	if err != nil {
		return nil, err
	}
	ended := x.errUnlessRunning()
	kept := x.ready() && x.DeletionTimestamp == nil && !x.finished() && containerNamed(x.Pod, keeperContainer) != nil && x.state(keeperContainer).Terminated == nil
	if ended != nil && !kept {
		return nil, ended
	}
	if ended == nil {
		var running sdk.Runtime
		if running, err = b.guestOf(ctx, c, x); err == nil {
			return running, nil
		}
	}
	if kept {
		reader, readerErr := c.execGuest(ctx, x, keeperContainer, guest.Config{}.Args())
		if readerErr == nil {
			return reader, nil
		}
		err = cmp.Or(err, readerErr)
	}
	if sdk.CodeOf(err) == sdk.CodeDied { // only the pod's status shows that the files are gone
		err = sdk.Errorf(sdk.CodeUnavailable, "%w", err)
	}
	return nil, err
}
