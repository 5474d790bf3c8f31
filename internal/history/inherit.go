package history

import (
	"context"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Inherit is [ReadRefState] for a .git that was copied from another sandbox. Unless the
// head that was sent there is an ancestor of this one, it removes that sandbox's
// commits and refs. Settings and hooks stay.
func (r *Repository) Inherit(ctx context.Context, rt sdk.Runtime, sent model.Head) (RefState, error) {
	state, err := ReadRefState(ctx, rt, sent, r.Head)
	if err != nil || !state.exists || r.follows(ctx, sent) {
		return state, err
	}
	for _, name := range []string{"objects", "refs", "packed-refs", "logs", "shallow", "index", "ORIG_HEAD", "FETCH_HEAD", storedFolder} {
		err := rt.Remove(ctx, sdk.RemoveRequest{Paths: []string{".git/" + name}, Mode: sdk.RemoveTree})
		if err != nil && sdk.CodeOf(err) != sdk.CodeNotFound {
			return state, err
		}
	}
	return RefState{exists: true}, nil
}

// HeadUnchanged reports whether a sandbox's HEAD is still the one that it was sent.
func HeadUnchanged(ctx context.Context, rt sdk.Runtime, sent model.Head) (bool, error) {
	state, err := ReadRefState(ctx, rt, sent, sent)
	return state.exists && !state.Moved, err
}

// follows reports whether the head is further along the same branch.
func (r *Repository) follows(ctx context.Context, earlier model.Head) bool {
	if earlier.Branch != r.Head.Branch || !isObjectName(earlier.Commit) {
		return false
	}
	_, err := r.git.run(ctx, "", "merge-base", "--is-ancestor", earlier.Commit, r.Head.Commit)
	return err == nil // it also fails for a commit that the host has dropped
}
