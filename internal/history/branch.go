package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Branch is a branch that was made in the host's repository, or would be.
type Branch struct {
	Name   string `json:"name"`
	Commit string `json:"commit"`

	// Commits counts its commits that were not yet reachable in the repository.
	Commits int `json:"commits"`
}

// BranchRequest asks for a sandbox's commits as a branch of the host's.
type BranchRequest struct {
	Dir  string // a folder in the repository
	Name string

	// Others also makes a branch of each other tip, named Name-TIP.
	Others bool

	// Uncommitted, if set, writes the files of a last commit into an empty folder, and
	// returns their paths and those of deleted ones. Without it there is no branch
	// of the commit that was checked out.
	Uncommitted func(dir string) ([]string, error)
	Message     string

	// Unfiltered accepts commits for which an [UnfilteredError] would be returned.
	Unfiltered bool

	DryRun bool
}

// Branched is the outcome of a [BranchRequest].
type Branched struct {
	Branches []Branch

	// InSubmodules are uncommitted files that were left out because they are in submodules.
	InSubmodules []string
}

// CheckBranch checks that a new branch of this name can be made in a repository.
func CheckBranch(ctx context.Context, dir, name string) error {
	h, err := openHost(ctx, dir)
	if _, refused := errors.AsType[*gitError](err); refused {
		return sdk.Errorf(sdk.CodeInvalid, "a branch needs a git repository, and %s is not in one that git can use (%w)", dir, err)
	}
	if err != nil {
		return err
	}
	return h.checkBranch(ctx, name)
}

// ErrBranchExists means that the name is already in use.
var ErrBranchExists = errors.New("a pull never moves a branch, so choose another name, or delete that one")

func (h *hostRepository) checkBranch(ctx context.Context, name string) error {
	if _, err := h.git.run(ctx, "", "check-ref-format", branchPrefix+name); err != nil || name == headName || strings.HasPrefix(name, "-") {
		return cmp.Or(ctx.Err(), sdk.Errorf(sdk.CodeInvalid, "%q is not a valid name for a branch", name))
	}
	at, err := h.git.query(ctx, "rev-parse", "--quiet", "--verify", branchPrefix+name)
	if err != nil {
		return err
	}
	// A branch with no commit yet has no ref, and making one would change what is checked out.
	current, err := h.git.query(ctx, "symbolic-ref", "--quiet", headName)
	if at != "" || current == branchPrefix+name {
		return fmt.Errorf("the branch %s exists; %w", name, ErrBranchExists)
	}
	return err
}

// Init makes an empty repository that can receive these commits.
func Init(ctx context.Context, dir string, of []Summary) error {
	var object, shallow string
	for _, s := range of {
		object, shallow = cmp.Or(object, s.Head), shallow+"\n"+s.Shallow
	}
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	g := git{dir: dir}
	if _, err := g.run(ctx, "", "init", "--quiet", "--object-format="+objectFormat(object)); err != nil {
		return err
	}
	if _, err := g.run(ctx, "", "symbolic-ref", headName, branchPrefix+"unborn"); err != nil {
		return err
	}
	if roots := objectNames(fields(shallow, '\n')); len(roots) > 0 {
		return os.WriteFile(filepath.Join(dir, ".git", "shallow"), []byte(lineEach("", roots)), 0o666)
	}
	return nil
}

// Branch adds checked objects and new branches to a repository of the host, and
// touches nothing else there. With no commit of the sandbox's to build on, the last
// commit follows the host's HEAD.
func (c *Commits) Branch(ctx context.Context, req BranchRequest) (result Branched, _ error) {
	target, err := openHost(ctx, req.Dir)
	if err != nil {
		return result, err
	}
	emptyTree, err := target.git.run(ctx, "", "hash-object", "-t", "tree", "--stdin")
	if err != nil {
		return result, err
	}
	if err := c.open(ctx, emptyTree); err != nil {
		return result, err
	}
	if err := c.quarantine.addAlternate(target); err != nil {
		return result, err
	}
	settings, err := hostgit.ReadSettings(ctx, target.workTree)
	if err != nil {
		return result, err
	}
	if settings.HasFilters() && !req.Unfiltered {
		if err := c.checkFiltered(ctx, target, settings, req); err != nil {
			return result, err
		}
	}
	if req.Uncommitted != nil {
		var tip string
		if tip, result.InSubmodules, err = c.commitOnTop(ctx, target, req); err != nil {
			return result, err
		}
		result.Branches = append(result.Branches, Branch{Name: req.Name, Commit: tip})
	}
	if req.Others {
		result.Branches = append(result.Branches, c.others(req)...)
	}
	var tips []string
	var creations strings.Builder
	for i, b := range result.Branches {
		if err := target.checkBranch(ctx, b.Name); err != nil {
			return result, err
		}
		added, err := c.quarantine.list(ctx, []string{b.Commit}, target.tips)
		if err != nil {
			return result, fmt.Errorf("the repository lacks the history that %s builds on: %w", b.Name, err)
		}
		result.Branches[i].Commits, tips = len(fields(added, '\n')), append(tips, b.Commit)
		fmt.Fprintf(&creations, "create %s%s %s\n", branchPrefix, b.Name, b.Commit)
	}
	if len(tips) == 0 {
		return result, nil
	}
	if err := c.send(ctx, target, tips, req.DryRun); err != nil || req.DryRun {
		return result, err
	}
	if err := c.sendLFS(ctx, target, settings); err != nil {
		return result, err
	}
	_, err = target.git.run(ctx, creations.String(), "update-ref", "-m", "sbx pull", "--stdin")
	return result, err
}

// others makes a branch for each tip that the first branch does not cover. Their names have no
// slash, which could clash with another branch, and nothing that git refuses.
func (c *Commits) others(req BranchRequest) (branches []Branch) {
	for _, name := range slices.Sorted(maps.Keys(c.Tips)) {
		if c.Tips[name] == c.Head && req.Uncommitted != nil {
			continue
		}
		plain := req.Name + "-" + strings.Map(func(r rune) rune {
			if r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) {
				return r
			}
			return '-'
		}, fmt.Sprintf("%.50s", path.Join(c.Dir, shortName(name))))
		for slices.ContainsFunc(branches, func(b Branch) bool { return strings.EqualFold(b.Name, plain) }) {
			plain += "_"
		}
		branches = append(branches, Branch{Name: plain, Commit: c.Tips[name]})
	}
	return branches
}

// commitOnTop returns the commit that was checked out, or one that adds to it what
// was uncommitted. The host's own settings convert line ends and run filters.
func (c *Commits) commitOnTop(ctx context.Context, target *hostRepository, req BranchRequest) (tip string, inSubmodules []string, _ error) {
	q := c.quarantine
	found, err := q.commits(ctx, []string{cmp.Or(c.Head, "none")})
	if err != nil {
		return "", nil, err
	}
	var prefix string
	if tip = found[0]; tip == "" {
		prefix = target.prefix
		tip, err = target.git.query(ctx, "rev-parse", "--quiet", "--verify", "HEAD^{commit}")
	}
	files := filepath.Join(q.folder.Path, "files")
	if err := errors.Join(err, os.MkdirAll(filepath.Join(files, prefix), 0o700)); err != nil {
		return "", nil, err
	}
	paths, err := req.Uncommitted(filepath.Join(files, prefix))
	if err != nil || len(paths) == 0 && tip != "" {
		return tip, nil, err
	}

	index := "GIT_INDEX_FILE=" + filepath.Join(q.folder.Path, "index")
	own := q.git.with(index)
	if _, err := own.run(ctx, "", "read-tree", cmp.Or(tip, "--empty")); err != nil {
		return "", nil, refused(ctx, err)
	}
	staged, err := own.run(ctx, "", "ls-files", "--stage", "-z")
	if err != nil {
		return "", nil, err
	}
	var submodules []string
	for _, line := range fields(staged, 0) {
		if _, name, _ := strings.Cut(line, "\t"); strings.HasPrefix(line, "160000 ") {
			submodules = append(submodules, name+"/")
		}
	}
	var list strings.Builder
	for _, name := range paths {
		if slices.ContainsFunc(submodules, func(folder string) bool { return strings.HasPrefix(prefix+name, folder) }) {
			inSubmodules = append(inSubmodules, name)
		} else {
			list.WriteString(prefix + name + "\x00")
		}
	}
	adder := git{dir: files}.with(index, "GIT_DIR="+target.gitDir, "GIT_WORK_TREE="+files, "GIT_OBJECT_DIRECTORY="+q.path("objects")).setting(
		"core.hooksPath="+os.DevNull, "core.fsmonitor=", "core.splitIndex=false", "core.sparseCheckout=false",
		"core.fileMode=true", "core.symlinks=true", "core.safecrlf=false")
	if _, err := adder.run(ctx, list.String(), "update-index", "--add", "--remove", "--replace", "-z", "--stdin"); err != nil {
		return "", nil, err
	}
	tree, err := own.run(ctx, "", "write-tree", "--missing-ok")
	if err != nil {
		return "", nil, err
	}
	args := []string{"commit-tree", tree}
	if tip != "" {
		if before, err := own.run(ctx, "", "rev-parse", tip+"^{tree}"); err != nil || before == tree {
			return tip, inSubmodules, err
		}
		args = append(args, "-p", tip)
	}
	tip, err = own.setting("user.name=sandbox", "user.email=sandbox@localhost").run(ctx, req.Message+"\n", args...)
	return tip, inSubmodules, err
}

// send checks the objects as git checks untrusted ones, and only then adds them to
// the repository. The check also rehashes each, and finds any that is missing.
func (c *Commits) send(ctx context.Context, target *hostRepository, tips []string, dryRun bool) error {
	q := c.quarantine
	pack, err := os.CreateTemp(q.folder.Path, "pack")
	if err != nil {
		return err
	}
	defer pack.Close()
	if err := q.pack(ctx, pack, tips, target.tips); err != nil {
		return refused(ctx, err)
	}
	size, err := pack.Seek(0, io.SeekCurrent)
	checkDir := filepath.Join(q.folder.Path, "check")
	if err := errors.Join(err, os.MkdirAll(filepath.Join(checkDir, "pack"), 0o700)); err != nil {
		return err
	}
	checker := target.git.with("GIT_OBJECT_DIRECTORY="+checkDir, "GIT_ALTERNATE_OBJECT_DIRECTORIES="+quote(target.objects))
	err = checker.stream(ctx, io.NewSectionReader(pack, 0, size), io.Discard, "index-pack", "--stdin", "--strict")
	if err == nil {
		_, err = checker.run(ctx, lineEach("", tips)+lineEach("^", target.tips), "rev-list", "--objects", "--quiet", "--stdin")
	}
	const emptyPack = 12 + sha256Digits/2 // a header and a checksum
	switch {
	case err != nil:
		return refused(ctx, err)
	case dryRun || size <= emptyPack:
		return nil
	default:
		return target.git.stream(ctx, io.NewSectionReader(pack, 0, size), io.Discard, "index-pack", "--stdin")
	}
}

func refused(ctx context.Context, err error) error {
	return cmp.Or(ctx.Err(), sdk.Errorf(sdk.CodeInvalid, "git refuses its commits, so nothing was changed: %w", err))
}
