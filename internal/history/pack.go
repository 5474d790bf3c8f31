package history

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/archive"
)

// Pack is an archive that brings a sandbox's .git up to a repository's head.
// Its file is unlinked, so it is freed when the process exits.
type Pack struct {
	file *os.File
	size int64
	refs []string
}

// Send unpacks the pack in a workspace. It is safe for concurrent use.
func (p Pack) Send(ctx context.Context, rt sdk.Runtime) error {
	upload := func() error {
		return rt.Upload(ctx, sdk.UploadRequest{Dir: ".", Archive: io.NewSectionReader(p.file, 0, p.size)})
	}
	err := upload()
	if err != nil && p.makeRoom(ctx, rt) {
		return upload()
	}
	return err
}

// makeRoom removes the folders that have a ref's name, as after the host has
// replaced fix/a with fix, and reports whether there were any. [ReadRefState] has
// checked that no branch of the sandbox's own is in one.
func (p Pack) makeRoom(ctx context.Context, rt sdk.Runtime) bool {
	var folders []string
	for _, ref := range p.refs {
		switch info, err := rt.Stat(ctx, sdk.StatRequest{Path: ".git/" + ref}); {
		case err == nil && info.Mode.IsDir():
			folders = append(folders, ".git/"+ref)
		case err != nil && !isAbsent(err):
			return false
		}
	}
	return len(folders) > 0 && rt.Remove(ctx, sdk.RemoveRequest{Paths: folders, Mode: sdk.RemoveTree}) == nil
}

// BuildPack makes the pack for a sandbox, which has the zero RefState if it is new.
// Git there treats the omitted files as unchanged, not as deleted.
func (c Cache) BuildPack(ctx context.Context, r *Repository, to RefState, omitted func(path string) bool) (pack Pack, err error) {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return pack, err
	}
	folder, err := scratch.New(ctx, c.Dir)
	if err != nil {
		return pack, err
	}
	defer folder.Remove() //nolint:errcheck // the next sweep removes what is left
	dir := folder.Path
	d := draft{Repository: r, dir: filepath.Join(dir, ".git"), to: to, files: map[string]string{}}
	if err := d.fill(ctx, omitted); err != nil {
		return pack, err
	}
	pack.refs = slices.DeleteFunc(slices.Sorted(maps.Keys(d.files)), func(name string) bool { return !strings.HasPrefix(name, "refs/") })
	root, err := os.OpenRoot(dir)
	if err != nil {
		return pack, err
	}
	defer root.Close()
	if pack.file, err = root.Create("archive"); err != nil {
		return pack, err
	}
	buffered := bufio.NewWriter(pack.file)
	if err := errors.Join(archive.Pack(buffered, root, ".git", ".git"), buffered.Flush()); err != nil {
		return pack, errors.Join(err, pack.file.Close())
	}
	pack.size, err = pack.file.Seek(0, io.SeekCurrent)
	return pack, err
}

// draft is a .git that is written from scratch, so nothing of the host's is in it.
type draft struct {
	*Repository
	dir     string
	objects string // the host's object folder
	to      RefState
	files   map[string]string
}

func (d *draft) fill(ctx context.Context, omitted func(string) bool) error {
	for _, folder := range []string{"objects/pack", "refs/heads", "refs/tags"} {
		if err := os.MkdirAll(filepath.Join(d.dir, folder), 0o755); err != nil {
			return err
		}
	}
	head := d.Head
	if !d.to.exists {
		d.files["config"] = settings(head.Commit)
	}
	if !d.to.Moved {
		d.files["HEAD"] = head.Commit
		if head.Branch != "" {
			d.files["HEAD"] = "ref: " + branchPrefix + head.Branch
		}
		if head.Branch != "" && head.Commit != "" {
			d.files[branchPrefix+head.Branch], d.files[sentPrefix+head.Branch] = head.Commit, head.Commit
		}
	}
	if head.Commit != "" {
		d.files[hostRef] = head.Commit
		if err := d.packObjects(ctx); err != nil {
			return err
		}
	}
	if err := d.addCheckout(ctx, omitted); err != nil {
		return err
	}
	if head.Commit != "" && !d.to.Moved && (!d.to.KeepIndex || d.to.base != head.Commit) {
		if err := d.writeIndex(ctx, omitted); err != nil {
			return err
		}
	}
	for name, content := range d.files {
		path := filepath.Join(d.dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content+"\n"), 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// settings name an author, without whom git refuses to commit.
func settings(commit string) string {
	format := "\trepositoryformatversion = 0\n"
	if objectFormat(commit) != "sha1" {
		format = "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = " + objectFormat(commit) + "\n"
	}
	return "[include]\n\tpath = " + configFile + "\n[core]\n\tbare = false\n" + format + "[user]\n\tname = sandbox\n\temail = sandbox@localhost"
}

// packObjects adds what the sandbox lacks of the head's history, and its tags.
func (d *draft) packObjects(ctx context.Context) error {
	shallow, err := d.path(ctx, "shallow")
	if err == nil {
		d.objects, err = d.path(ctx, "objects")
	}
	if err != nil {
		return err
	}
	boundary, err := os.ReadFile(shallow) // the commits whose parents a shallow repository lacks
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	wanted := []string{d.Head.Commit}
	listTags := []string{"for-each-ref", "--format=%(objectname) %(refname)", "--merged=" + d.Head.Commit}
	if len(boundary) > 0 {
		// The boundary of a shallow history may have moved, so all of it is sent again.
		all := objectNames(fields(string(boundary)+"\n"+d.to.shallow, '\n'))
		d.files["shallow"] = strings.Join(slices.Compact(slices.Sorted(slices.Values(all))), "\n")
	} else if d.to.base != "" {
		if base, _ := d.git.query(ctx, "rev-parse", "--quiet", "--verify", d.to.base+"^{commit}"); base != "" { // the host may have dropped it
			if wanted = append(wanted, "^"+base); !d.to.noTags {
				listTags = append(listTags, "--no-merged="+base)
			}
		}
	}
	tags, err := d.git.run(ctx, "", append(listTags, "refs/tags")...)
	if err != nil {
		return err
	}
	for _, line := range fields(tags, '\n') {
		object, ref, _ := strings.Cut(line, " ")
		wanted, d.files[ref] = append(wanted, object), object
	}
	// By default git would put its temporary files among the host's objects, which may be on another disk.
	packer := d.git.with("GIT_OBJECT_DIRECTORY="+filepath.Join(d.dir, "objects"), "GIT_ALTERNATE_OBJECT_DIRECTORIES="+quote(d.objects))
	_, err = packer.run(ctx, lineEach("", wanted), "pack-objects", "--quiet", "--revs", "--non-empty", "--delta-base-offset", filepath.Join(d.dir, "objects", "pack", "pack"))
	return err
}

// quote quotes one entry of a list of folders, which may hold a colon.
func quote(path string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(path) + `"`
}

// path finds a file of the host's repository, which may be a linked work tree.
func (r *Repository) path(ctx context.Context, name string) (string, error) {
	path, err := r.git.run(ctx, "", "rev-parse", "--git-path", name)
	return hostpath.Join(r.git.dir, path), err
}

// writeIndex stages the head's files and nothing else.
func (d *draft) writeIndex(ctx context.Context, omitted func(string) bool) error {
	// A repository of its own, since the host's settings could make an index that needs them.
	scratch := filepath.Join(filepath.Dir(d.dir), "scratch")
	indexer := git{dir: filepath.Dir(d.dir)}.isolated()
	if _, err := indexer.run(ctx, "", "init", "--template=", "--object-format="+objectFormat(d.Head.Commit), scratch); err != nil {
		return err
	}
	indexer = git{dir: scratch}.isolated().with("GIT_INDEX_FILE="+filepath.Join(d.dir, "index"), "GIT_ALTERNATE_OBJECT_DIRECTORIES="+quote(d.objects))
	if _, err := indexer.run(ctx, "", "read-tree", d.Head.Commit); err != nil {
		return err
	}
	tracked, err := indexer.run(ctx, "", "ls-files", "-z")
	if err != nil {
		return err
	}
	absent := slices.DeleteFunc(fields(tracked, 0), func(path string) bool { return !omitted(path) && !d.checkout.assumesUnchanged(path) })
	if len(absent) == 0 {
		return nil
	}
	if _, err := indexer.run(ctx, strings.Join(absent, "\x00")+"\x00", "update-index", "--skip-worktree", "-z", "--stdin"); err != nil {
		return fmt.Errorf("marking the files to treat as unchanged: %w", err)
	}
	return nil
}
