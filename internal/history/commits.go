package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Summary describes what only a sandbox's repository has. It is stored with saved work.
type Summary struct {
	Dir     string `json:"dir"`
	Head    string `json:"head,omitempty"` // the commit that was checked out, even if the host has it too
	Shallow string `json:"shallow,omitempty"`

	// Tips are the branches, tags and stashes that lead to a commit which only the
	// sandbox has. Count is the number of those commits; a stash counts as one.
	Tips  map[string]string `json:"tips,omitempty"`
	Count int               `json:"count"`

	// LFS names the blob that has the content of each Git LFS file of those commits, by its oid.
	LFS map[string]string `json:"lfs,omitempty"`
}

// Names lists the tips as git shows them.
func (s Summary) Names() (names []string) {
	for _, name := range slices.Sorted(maps.Keys(s.Tips)) {
		if number, stashed := strings.CutPrefix(name, stashName); stashed {
			name = "stash@{" + number + "}"
		}
		names = append(names, path.Join(s.Dir, shortName(name)))
	}
	return names
}

// WithoutHead is the summary without the tips of the commit that is checked out.
func (s Summary) WithoutHead() Summary {
	s.Tips = without(s.Tips, []string{s.Head})
	return s
}

func shortName(ref string) string {
	return strings.TrimPrefix(strings.TrimPrefix(ref, branchPrefix), "refs/")
}

// Commits are those that only a sandbox has, copied to this machine until Close.
type Commits struct {
	Summary
	origin     *hostRepository // nil if there is none
	quarantine *quarantine     // nil until there is an object to keep

	onRemotes []string // what the sandbox's remote-tracking branches lead to
	limit     int64    // the [Origin]'s, which Save needs too
}

// Origin says which commits exist outside a sandbox.
type Origin struct {
	Dir   string   // a folder of the host that may be in a repository, if any
	Known []string // what sbx sent, and the [Refs.Targets] of when setup ended

	// Limit bounds the bytes of objects that are fetched.
	Limit int64
}

// Find fetches the commits that only this repository has. If there are none, it
// usually runs no git and fetches nothing.
func Find(ctx context.Context, rt sdk.Runtime, refs Refs, origin Origin) (*Commits, error) {
	c := &Commits{Summary: Summary{Dir: refs.Dir, Head: refs.head, Shallow: refs.shallow}, onRemotes: refs.shared, limit: origin.Limit}
	if refs.reftable != "" && !slices.Contains(origin.Known, refs.reftable) {
		return nil, sdk.Errorf(sdk.CodeUnsupported, "it keeps its refs in a reftable, which sbx cannot read; run `git refs migrate --ref-format=files` there")
	}
	elsewhere := objectNames(slices.Concat(origin.Known, refs.shared))
	tips := without(refs.local, elsewhere)
	if len(tips) == 0 {
		return c, nil
	}
	c.openOrigin(ctx, origin.Dir)
	elsewhere = append(elsewhere, c.onHost()...)
	if tips = without(tips, c.onHost()); len(tips) == 0 {
		return c, nil
	}
	err := c.fetch(ctx, rt, slices.Collect(maps.Values(tips)))
	if err == nil {
		err = c.count(ctx, tips, elsewhere)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func without(tips map[string]string, objects []string) map[string]string {
	objects = slices.Sorted(slices.Values(objects))
	left := maps.Clone(tips)
	maps.DeleteFunc(left, func(_, object string) bool {
		_, found := slices.BinarySearch(objects, object)
		return found
	})
	return left
}

func (c *Commits) openOrigin(ctx context.Context, dir string) {
	if c.origin == nil && dir != "" {
		if h, err := openHost(ctx, dir); err == nil { // without it, more counts as the sandbox's own
			c.origin = h
		}
	}
}

func (c *Commits) onHost() []string {
	if c.origin == nil {
		return nil
	}
	return c.origin.tips
}

// open makes the quarantine, in the hash format of this object's name.
func (c *Commits) open(ctx context.Context, object string) (err error) {
	if c.quarantine != nil {
		return nil
	}
	if c.quarantine, err = newQuarantine(ctx, objectFormat(object), c.Shallow); err != nil {
		return err
	}
	if tips := c.onHost(); len(tips) == 0 || len(tips[0]) != len(object) {
		c.origin = nil
		return nil
	}
	return c.quarantine.addAlternate(c.origin)
}

// FetchHead fetches the commit that is checked out, which setup may have made.
func (c *Commits) FetchHead(ctx context.Context, rt sdk.Runtime, origin Origin) error {
	if c.Head == "" {
		return nil
	}
	c.openOrigin(ctx, origin.Dir)
	c.limit = origin.Limit
	if err := c.fetch(ctx, rt, []string{c.Head}); err != nil {
		return err
	}
	return c.fetchLFS(ctx, rt, []string{c.Head})
}

// fetch copies no more than the tips need. New commits are mostly loose, and the
// packs mostly what sbx sent.
func (c *Commits) fetch(ctx context.Context, rt sdk.Runtime, tips []string) error {
	if err := c.open(ctx, tips[0]); err != nil {
		return err
	}
	left := c.limit
	for _, packs := range []bool{false, true} {
		if _, err := c.quarantine.list(ctx, tips, c.onHost(), "--objects", "--quiet"); err == nil {
			return nil
		}
		if err := c.quarantine.fetch(ctx, rt, c.Dir, packs, &left); err != nil {
			return fmt.Errorf("fetching its objects: %w", err)
		}
	}
	return nil
}

// count keeps the tips that lead to a commit which is nowhere else.
func (c *Commits) count(ctx context.Context, tips map[string]string, elsewhere []string) error {
	names := slices.Sorted(maps.Keys(tips))
	objects := make([]string, len(names))
	for i, name := range names {
		objects[i] = tips[name]
	}
	commits, err := c.quarantine.commits(ctx, objects)
	if err != nil {
		return err
	}
	var all, committed []string
	for i, commit := range commits {
		if commit == "" {
			continue
		}
		if all = append(all, commit); strings.HasPrefix(names[i], stashName) {
			commit += "^" // a stash is made of several
		}
		committed = append(committed, commit)
	}
	if len(all) == 0 {
		return nil
	}
	own, err := c.quarantine.list(ctx, all, elsewhere)
	if err != nil {
		return err
	}
	counted, err := c.quarantine.list(ctx, committed, elsewhere, "--ignore-missing")
	c.Tips, c.Count = map[string]string{}, len(fields(counted, '\n'))
	for i, commit := range commits {
		if commit != "" && strings.Contains(own, commit) {
			if c.Tips[names[i]] = commit; strings.HasPrefix(names[i], stashName) {
				c.Count++
			}
		}
	}
	return err
}

// Touched lists the files that differ between the commit that is checked out and the
// first of the known ones that is available, or else all of its files.
func (c *Commits) Touched(ctx context.Context, known []string) ([]string, error) {
	if c.quarantine == nil || c.Head == "" {
		return nil, nil
	}
	found, err := c.quarantine.commits(ctx, append([]string{c.Head}, objectNames(known)...))
	if err != nil || found[0] == "" {
		return nil, err
	}
	args := []string{"ls-tree", "-r", "--name-only", "-z", found[0]}
	if base := cmp.Or(found[1:]...); base != "" {
		args = []string{"diff-tree", "-r", "--name-only", "-z", base, found[0]}
	}
	names, err := c.quarantine.git.run(ctx, "", args...)
	return fields(names, 0), err
}

// Save writes a pack of what the host lacks, for [OpenSaved]. There must be Tips.
func (c *Commits) Save(ctx context.Context, rt sdk.Runtime, to io.Writer) error {
	tips := slices.Collect(maps.Values(c.Tips))
	if err := c.fetchLFS(ctx, rt, tips); err != nil {
		return err
	}
	return c.quarantine.pack(ctx, to, slices.AppendSeq(tips, maps.Values(c.LFS)), c.onHost())
}

// OpenSaved reads what [Commits.Save] wrote, if it wrote anything. The history
// below those commits is in the repository that originDir is in.
func OpenSaved(ctx context.Context, summary Summary, from fs.FS, name, originDir string) (*Commits, error) {
	c := &Commits{Summary: summary}
	if c.openOrigin(ctx, originDir); len(summary.Tips) == 0 {
		return c, nil
	}
	pack, err := from.Open(name)
	if err == nil {
		defer pack.Close()
		err = c.open(ctx, slices.Collect(maps.Values(summary.Tips))[0])
	}
	if err == nil {
		err = c.quarantine.addPack(ctx, pack)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("reading the saved commits: %w", err), c.Close())
	}
	return c, nil
}

// Close removes the temporary files.
func (c *Commits) Close() error {
	if c.quarantine == nil {
		return nil
	}
	return c.quarantine.folder.Remove()
}
