package history

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

const (
	branchPrefix = "refs/heads/"

	// hostRef is always the commit that sbx last sent. Git knows it as "host".
	hostRef = "refs/remotes/host/HEAD"
)

// RefState is how a sandbox's repository relates to what sbx last sent it.
type RefState struct {
	// Moved says that the sandbox has commits or a branch of its own, so a new
	// commit from the host must not take the place of its HEAD.
	Moved bool

	// KeepIndex is set by the caller if the index that was last sent is still valid.
	KeepIndex bool

	exists  bool
	base    string // a commit whose whole history it has, if any
	noTags  bool   // it lacks the tags of that history
	shallow string
}

// ReadRefState reads a sandbox's repository, given the head that sbx last sent
// it and the one that it is about to send.
func ReadRefState(ctx context.Context, rt sdk.Runtime, sent, next model.Head) (RefState, error) {
	r := &refReader{rt: rt}
	head := strings.TrimSpace(r.read(ctx, "HEAD"))
	if head == "" {
		return RefState{}, r.err
	}
	s := RefState{exists: true, shallow: r.read(ctx, "shallow")}
	last := r.resolve(ctx, hostRef)
	if last == sent.Commit {
		s.base = last
	}
	// An interrupted update may have left any of these.
	ours := func(commit string) bool {
		return commit == "" || commit == sent.Commit || commit == last || commit == next.Commit
	}
	branch, onBranch := strings.CutPrefix(head, "ref: "+branchPrefix)
	switch {
	case !onBranch:
		s.Moved = !ours(head)
	case branch != sent.Branch && branch != next.Branch:
		s.Moved = true
	default:
		s.Moved = !ours(r.resolve(ctx, branchPrefix+branch))
	}
	if next.Branch != "" && next.Branch != branch && !s.Moved {
		// A branch that the switch displaces may hold work, unless sbx itself left it there.
		s.Moved = slices.ContainsFunc(r.displacedBy(ctx, next.Branch), func(name string) bool {
			at := r.resolve(ctx, branchPrefix+name)
			return !ours(at) && at != r.resolve(ctx, sentPrefix+name)
		})
	}
	return s, r.err
}

// sentPrefix begins the refs that remember where sbx last put each branch.
const sentPrefix = "refs/sbx/"

// refReader reads a sandbox's .git, and keeps the first error.
type refReader struct {
	rt  sdk.Runtime
	dir string // of its work tree; empty for the top
	err error
}

// read returns "" for a missing file.
func (r *refReader) read(ctx context.Context, name string) string {
	var content strings.Builder
	limited := &bounded.Writer{To: &content, Left: 32 << 20}
	err := r.rt.ReadFile(ctx, sdk.ReadRequest{Path: path.Join(r.dir, ".git", name), To: limited})
	if limited.Left < 0 {
		err = errors.New("a file of the sandbox's .git is too large")
	}
	r.record(err)
	return content.String()
}

func (r *refReader) record(err error) {
	if r.err == nil && !isAbsent(err) {
		r.err = err
	}
}

// isAbsent reports whether a call found nothing, or a file for a folder or the reverse.
func isAbsent(err error) bool {
	code := sdk.CodeOf(err)
	return code == sdk.CodeNotFound || code == sdk.CodeInvalid
}

// displacedBy names the branches whose files cannot stay once a branch is
// written: its own, and for fix/a also fix and fix/a/b. Some may not exist.
func (r *refReader) displacedBy(ctx context.Context, branch string) []string {
	const limit = 10_000
	names := []string{branch}
	for i := 0; i < len(names) && r.err == nil; i++ {
		entries, err := r.rt.ReadDir(ctx, sdk.PathRequest{Path: ".git/" + branchPrefix + names[i]})
		r.record(err)
		for _, entry := range entries {
			names = append(names, names[i]+"/"+entry.Name)
		}
		if len(names) > limit {
			r.record(fmt.Errorf("it has over %d branches below %s", limit, branch))
			return nil
		}
	}
	for above := path.Dir(branch); above != "."; above = path.Dir(above) {
		names = append(names, above)
	}
	return names
}

func (r *refReader) resolve(ctx context.Context, ref string) string {
	if loose := r.read(ctx, ref); loose != "" {
		return strings.TrimSpace(loose)
	}
	for line := range strings.Lines(r.read(ctx, "packed-refs")) {
		if object, found := strings.CutSuffix(line, " "+ref+"\n"); found {
			return object
		}
	}
	return ""
}

// Inherit is [ReadRefState] for a .git that was copied from another sandbox. Unless the
// head that was sent there is an ancestor of this one, it removes that sandbox's
// commits and refs. Settings and hooks stay. staleTags says that [Repository.TagsAndBoundary] has changed.
func (r *Repository) Inherit(ctx context.Context, rt sdk.Runtime, sent model.Head, staleTags bool) (RefState, error) {
	state, err := ReadRefState(ctx, rt, sent, r.Head)
	if err != nil || !state.exists {
		return state, err
	}
	if r.follows(ctx, sent) {
		if !staleTags {
			return state, nil
		}
		refs := &refReader{rt: rt}
		if state.noTags = true; state.shallow == "" && refs.read(ctx, "packed-refs") == "" {
			return state, errors.Join(refs.err, removeFromGit(ctx, rt, "refs/tags"))
		}
	}
	return RefState{exists: true}, removeFromGit(ctx, rt, "objects", "refs", "packed-refs", "logs", "shallow", "index", "ORIG_HEAD", "FETCH_HEAD", storedFolder)
}

func removeFromGit(ctx context.Context, rt sdk.Runtime, names ...string) error {
	for _, name := range names {
		err := rt.Remove(ctx, sdk.RemoveRequest{Paths: []string{".git/" + name}, Mode: sdk.RemoveTree})
		if err != nil && sdk.CodeOf(err) != sdk.CodeNotFound {
			return err
		}
	}
	return nil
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
