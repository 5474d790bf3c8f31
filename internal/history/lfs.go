package history

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

// Git LFS commits a pointer, and keeps the content in .git/lfs under its SHA-256, the oid.
// A sandbox's commits are whole only with that content, so it travels with them as a blob.
const maxPointerSize = 1024

func isOID(text string) bool { return len(text) == sha256Digits && isObjectName(text) }

func lfsPath(oid string) string { return path.Join("objects", oid[:2], oid[2:4], oid) }

// fetchLFS copies the content that the tips' new pointers name, if the sandbox has it intact.
func (c *Commits) fetchLFS(ctx context.Context, rt sdk.Runtime, tips []string) error {
	store := path.Join(c.Dir, ".git/lfs")
	if _, err := rt.Stat(ctx, sdk.StatRequest{Path: store}); isAbsent(err) {
		return nil
	}
	oids, err := c.quarantine.addedPointers(ctx, tips, slices.Concat(c.onHost(), c.onRemotes))
	if err != nil {
		return fmt.Errorf("looking for Git LFS files: %w", err)
	}
	c.LFS = map[string]string{}
	left := c.limit
	for _, oid := range oids {
		hash := sha256.New()
		blob, err := c.quarantine.hashObject(ctx, c.quarantine.git, func(to io.Writer) error {
			limited := &bounded.Writer{To: io.MultiWriter(to, hash), Left: left}
			err := rt.ReadFile(ctx, sdk.ReadRequest{Path: path.Join(store, lfsPath(oid)), To: limited})
			if left = limited.Left; left < 0 {
				return ErrTooLarge
			}
			return err
		}, "-w", "--no-filters")
		if err != nil && !isAbsent(err) {
			return fmt.Errorf("fetching its Git LFS files: %w", err)
		}
		if err == nil && hex.EncodeToString(hash.Sum(nil)) == oid {
			c.LFS[oid] = blob
		}
	}
	return nil
}

// addedPointers returns the oids in the pointers that the tips lead to and the others do not.
func (q *quarantine) addedPointers(ctx context.Context, tips, others []string) ([]string, error) {
	files, err := q.addedFiles(ctx, tips, others, "--missing=allow-any", fmt.Sprint("--filter=blob:limit=", maxPointerSize))
	if err != nil || len(files) == 0 {
		return nil, err
	}
	var names strings.Builder
	for _, file := range files {
		names.WriteString(file.blob + "\n")
	}
	listed, err := q.git.run(ctx, names.String(), "cat-file", "--batch")
	// Another file with such a line does no harm, since only content with that digest is fetched.
	var oids []string
	for line := range strings.Lines(listed) {
		if oid, found := strings.CutPrefix(strings.TrimSpace(line), "oid sha256:"); found && isOID(oid) {
			oids = append(oids, oid)
		}
	}
	slices.Sort(oids)
	return slices.Compact(oids), err
}

// sendLFS adds to a repository of the host the content that it lacks.
func (c *Commits) sendLFS(ctx context.Context, target *hostRepository, settings hostgit.Settings) error {
	store := hostpath.Join(filepath.Dir(target.objects), cmp.Or(settings.Value("lfs.storage"), "lfs"))
	for _, oid := range slices.Sorted(maps.Keys(c.LFS)) {
		if !isOID(oid) || !isObjectName(c.LFS[oid]) {
			return fmt.Errorf("%q is not the name of a Git LFS file", oid)
		}
		name := filepath.Join(store, lfsPath(oid))
		if _, err := os.Lstat(name); err == nil {
			continue
		}
		err := os.MkdirAll(filepath.Dir(name), 0o777)
		if err == nil {
			err = atomicfile.Create(name, 0o644, c.quarantine.blobWriter(ctx, c.LFS[oid]))
		}
		if err != nil {
			return fmt.Errorf("storing the Git LFS file %s: %w", oid, err)
		}
	}
	return nil
}
