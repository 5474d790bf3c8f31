package localproc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

func (b *backend) ConnectFiles(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	x := b.box(ref.ID)
	shared, err := x.records().LockShared(ctx, ref.Owner)
	if sdk.CodeOf(err) == sdk.CodeNotFound {
		return nil, sdk.Errorf(sdk.CodeDied, "%w", err)
	} else if err != nil {
		return nil, err
	}
	defer shared.Release()
	witness, err := os.Open(x.path(specFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, sdk.Errorf(sdk.CodeDied, "%w", errIncomplete)
	} else if err != nil {
		return nil, x.records().ErrUnreadable(err)
	}
	defer witness.Close()
	spec, err := x.readSpec()
	if workspace := x.hostWorkspace(spec); isMissing(workspace) {
		return nil, sdk.Errorf(sdk.CodeDied, "the workspace of sandbox %s, %s, was removed", x.id, workspace)
	}
	if _, running, _ := x.lockHolder(); running {
		if files, err := x.guest(); err == nil {
			return files, nil
		}
	}

	var files sdk.Runtime
	if err == nil {
		files, err = b.startReader(ctx, x, b.forReading(spec), guest.Reader{}, witness)
	}
	// The spec is damaged, or the host can no longer confine the sandbox. Fall back to an unconfined
	// reader that cannot leave the workspace.
	if err != nil && spec.Mount == nil && ctx.Err() == nil {
		plain := boxSpec{Policy: sdk.Policy{Level: sdk.LevelFull}}
		files, err = b.startReader(ctx, x, plain, guest.Reader{WorkspaceOnly: true}, witness)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the files of sandbox %s: %w", x.id, err)
	}
	return files, nil
}

// forReading removes the limits, and the paths and caches that no longer exist.
func (b *backend) forReading(spec boxSpec) boxSpec {
	isGone := func(path string) bool {
		_, _, err := resolve(path)
		return err != nil
	}
	spec.Policy.Limits = sdk.Limits{}
	spec.ReadPaths, spec.WritePaths = slices.DeleteFunc(spec.ReadPaths, isGone), slices.DeleteFunc(spec.WritePaths, isGone)
	spec.Caches = slices.DeleteFunc(spec.Caches, func(cache sdk.Cache) bool { return isGone(b.caches.path(cache.Key, dataDir)) })
	return spec
}

// startReader starts a guest as start does, but writes nothing to the disk.
func (b *backend) startReader(ctx context.Context, x box, spec boxSpec, reader guest.Reader, witness *os.File) (sdk.Runtime, error) {
	var first stage
	defer first.close()
	reader.ConnFD, reader.SentinelFD = listenFD, lockFD
	if err := b.prepare(&first, x, spec, guest.Config{Reader: &reader}); err != nil {
		return nil, err
	}
	return guest.ConnectReader(func(conn *os.File) error { return first.launch(ctx, conn, witness, nil) })
}
