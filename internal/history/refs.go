package history

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/archive"
)

// Refs are what a repository in a sandbox points at. sbx reads them as files, so
// the sandbox needs no git and its git settings have no effect.
type Refs struct {
	Dir string // in the workspace, with "." for the top

	head    string
	local   map[string]string // by name: HEAD, branches, tags, stashes and other work trees' heads
	shared  []string          // what a remote has, or sbx sent
	shallow string

	// reftable identifies the refs of a repository that keeps them in that format.
	reftable string
}

const (
	headName   = "HEAD"
	stashRef   = "refs/stash"
	stashName  = "stash-"
	maxRefs    = 100_000
	maxRefSize = 4096
)

// ReadRefs reads the repository whose work tree is dir.
func ReadRefs(ctx context.Context, rt sdk.Runtime, dir string) (Refs, error) {
	r := &refReader{rt: rt, dir: dir}
	refs, values := Refs{Dir: dir, local: map[string]string{}}, map[string]string{}
	for line := range strings.Lines(r.read(ctx, "packed-refs")) {
		if object, name, found := strings.Cut(strings.TrimSpace(line), " "); found {
			values[name] = object
		}
	}
	r.record(download(ctx, rt, path.Join(dir, ".git/refs"), maxRefs*1024, func(name string, content io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(content, maxRefSize))
		values[name] = strings.TrimSpace(string(text))
		return err
	}))
	values[headName] = strings.TrimSpace(r.read(ctx, headName))
	if values[headName] == "ref: "+branchPrefix+".invalid" {
		refs.reftable = fmt.Sprintf("reftable %x", sha256.Sum256([]byte(r.read(ctx, "reftable/tables.list"))))
	}
	trees, err := rt.ReadDir(ctx, sdk.PathRequest{Path: path.Join(dir, ".git/worktrees")})
	r.record(err)
	for _, tree := range trees[:min(len(trees), maxRefs)] {
		values["worktree-"+tree.Name] = strings.TrimSpace(r.read(ctx, path.Join("worktrees", tree.Name, headName)))
	}
	if top := values[stashRef]; top != "" {
		values[stashName+"0"] = top
		log := fields(r.read(ctx, "logs/"+stashRef), '\n')
		for i, line := range log {
			if words := strings.Fields(line); len(words) > 1 && i < len(log)-1 {
				values[fmt.Sprint(stashName, len(log)-1-i)] = words[1]
			}
		}
		delete(values, stashRef)
	}
	for name, object := range values {
		switch {
		case !isObjectName(object):
		case strings.HasPrefix(name, "refs/remotes/") || strings.HasPrefix(name, sentPrefix):
			refs.shared = append(refs.shared, object)
		default:
			refs.local[name] = object
		}
	}
	if refs.head = values[strings.TrimPrefix(values[headName], "ref: ")]; isObjectName(values[headName]) {
		refs.head = values[headName]
	} else if !isObjectName(refs.head) {
		refs.head = ""
	}
	refs.shallow = r.read(ctx, "shallow")
	if r.err != nil {
		return refs, fmt.Errorf("reading the git repository %s: %w", path.Join(dir, ".git"), r.err)
	}
	return refs, nil
}

// Targets lists what the refs lead to, so that a later [Find] can skip those.
func (r Refs) Targets() []string {
	targets := slices.Collect(maps.Values(r.local))
	if r.reftable != "" {
		targets = append(targets, r.reftable)
	}
	return slices.Compact(slices.Sorted(slices.Values(targets)))
}

// ErrTooLarge means that fetching would exceed [Origin.Limit].
var ErrTooLarge = sdk.Errorf(sdk.CodeQuota, "it is too large")

// download visits the regular files of a folder of the sandbox, by their paths from
// the folder above it. The archive may have at most limit bytes.
func download(ctx context.Context, rt sdk.Runtime, folder string, limit int64, visit func(name string, content io.Reader) error) error {
	reader, writer := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		err := rt.Download(ctx, sdk.ReadRequest{Path: folder, To: writer})
		writer.CloseWithError(err)
		sent <- err
	}()
	limited := &io.LimitedReader{R: reader, N: limit}
	err := archive.Walk(limited, func(header *tar.Header, content io.Reader) error {
		if header.Typeflag != tar.TypeReg {
			return nil
		}
		return visit(path.Clean(header.Name), content)
	})
	if err == nil {
		_, err = io.Copy(io.Discard, limited)
	}
	_ = reader.Close()
	switch sendErr := <-sent; {
	case limited.N <= 0:
		return ErrTooLarge
	case slices.Contains([]sdk.Code{sdk.CodeNotFound, sdk.CodeDenied, sdk.CodeDied, sdk.CodeExpired, sdk.CodeUnavailable}, sdk.CodeOf(sendErr)):
		return sendErr
	case err != nil:
		// Not the archive's own code, which would be mistaken for a missing folder.
		return sdk.Errorf(sdk.CodeInternal, "%w", err)
	default:
		return nil
	}
}
