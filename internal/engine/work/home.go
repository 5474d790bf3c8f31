package work

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// HomeDigests hashes the files of some file blocks in a home. It leaves out those that are gone
// or cannot be read.
func HomeDigests(ctx context.Context, files sdk.Files, home model.Home, names []string) (map[string]string, error) {
	digests := map[string]string{}
	for _, name := range names {
		hash := sha256.New()
		err := files.ReadFile(ctx, sdk.ReadRequest{Path: home.Of(name), To: hash})
		if err == nil {
			digests[name] = fmt.Sprintf("%x", hash.Sum(nil))
		} else if !slices.Contains([]sdk.Code{sdk.CodeNotFound, sdk.CodeDenied, sdk.CodeInvalid}, sdk.CodeOf(err)) {
			return nil, fmt.Errorf("reading %s: %w", name, err)
		}
	}
	return digests, nil
}

// EditedHomeFiles returns those of some file blocks in the home that the sandbox has changed.
// Only a running sandbox shows its home.
func EditedHomeFiles(ctx context.Context, box *sandbox.Sandbox, names []string) (edited []string, _ error) {
	home := box.Record.Home
	if len(names) == 0 || home.Path == "" {
		return nil, nil
	}
	err := box.Peek(ctx, sandbox.NeverStart, func(runtime sdk.Runtime) error {
		now, err := HomeDigests(ctx, runtime, home, names)
		edited = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return now[name] == "" || now[name] == home.Digests[name] })
		return err
	})
	return edited, err
}
