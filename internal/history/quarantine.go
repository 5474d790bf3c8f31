package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/sdk"
)

// hostRepository is a repository of the user's, or one of sbx's clones.
type hostRepository struct {
	git      git
	gitDir   string
	workTree string
	objects  string
	shallow  string
	prefix   string   // from its top to the folder that it was opened in
	tips     []string // what its refs and HEAD lead to
}

func openHost(ctx context.Context, dir string) (*hostRepository, error) {
	var answers [4]string
	for i, args := range [][]string{{"--git-dir"}, {"--git-path", "objects"}, {"--git-path", "shallow"}, {"--show-prefix"}} {
		var err error
		if answers[i], err = (git{dir: dir}).run(ctx, "", append([]string{"rev-parse"}, args...)...); err != nil {
			return nil, err
		}
	}
	absolute := func(name string) string { return hostpath.Join(hostpath.Real(dir), name) }
	shallow, _ := os.ReadFile(absolute(answers[2])) // most have none
	h := &hostRepository{gitDir: absolute(answers[0]), objects: absolute(answers[1]), shallow: string(shallow), prefix: answers[3]}
	h.workTree = absolute(strings.Repeat("../", strings.Count(h.prefix, "/")) + ".")
	// In a subfolder, index-pack would otherwise write to a .git there.
	h.git = git{dir: dir}.with("GIT_DIR=" + h.gitDir)
	tips, err := h.git.query(ctx, "show-ref", "--head", "--hash")
	h.tips = fields(tips, '\n')
	return h, err
}

// quarantine is a temporary repository that gets a sandbox's
// objects and nothing else of its .git. Git there has none of the user's settings.
type quarantine struct {
	git    git
	folder *scratch.Folder

	alternates, shallow []string
}

func newQuarantine(ctx context.Context, format, shallow string) (*quarantine, error) {
	folder, err := scratch.New(ctx, os.TempDir())
	if err != nil {
		return nil, fmt.Errorf("making a temporary folder: %w", err)
	}
	q := &quarantine{folder: folder, git: git{dir: folder.Path}.isolated().with("GIT_DIR=" + filepath.Join(folder.Path, "repository"))}
	if _, err = q.git.run(ctx, "", "init", "--bare", "--template=", "--object-format="+format); err == nil {
		err = q.addShallow(shallow)
	}
	if err != nil {
		return nil, errors.Join(err, folder.Remove())
	}
	return q, nil
}

func (q *quarantine) path(name string) string {
	return filepath.Join(q.folder.Path, "repository", name)
}

func (q *quarantine) addShallow(lines string) error {
	q.shallow = append(q.shallow, objectNames(fields(lines, '\n'))...)
	if len(q.shallow) == 0 {
		return nil
	}
	return os.WriteFile(q.path("shallow"), []byte(lineEach("", q.shallow)), 0o600)
}

// addAlternate lets git in the quarantine read a repository's objects.
func (q *quarantine) addAlternate(h *hostRepository) error {
	q.alternates = append(q.alternates, quote(h.objects))
	return errors.Join(q.addShallow(h.shallow), os.WriteFile(q.path("objects/info/alternates"), []byte(lineEach("", q.alternates)), 0o600))
}

func lineEach(prefix string, items []string) string {
	var text strings.Builder
	for _, item := range items {
		text.WriteString(prefix + item + "\n")
	}
	return text.String()
}

// fetch copies a sandbox's loose objects, or else its packs, and subtracts their size
// from left. Indexes are rebuilt, and all other files are skipped.
func (q *quarantine) fetch(ctx context.Context, rt sdk.Runtime, dir string, packs bool, left *int64) error {
	objects := path.Join(dir, ".git/objects")
	folders, wanted := []string{"pack"}, regexp.MustCompile(`^pack/[\w-]+\.pack$`)
	if !packs {
		listed, err := rt.ReadDir(ctx, sdk.PathRequest{Path: objects})
		if err != nil && !isAbsent(err) {
			return err
		}
		folders, wanted = nil, regexp.MustCompile(`^[0-9a-f]{2}/([0-9a-f]{38}|[0-9a-f]{62})$`)
		for _, folder := range listed {
			if wanted.MatchString(folder.Name + "/" + strings.Repeat("0", sha1Digits-2)) {
				folders = append(folders, folder.Name)
			}
		}
	}
	for _, folder := range folders {
		err := download(ctx, rt, path.Join(objects, folder), *left, func(name string, content io.Reader) error {
			if !wanted.MatchString(name) {
				return nil
			}
			counted := &io.LimitedReader{R: content, N: *left}
			defer func() { *left = counted.N }()
			if packs {
				return q.addPack(ctx, counted)
			}
			return writeNew(q.path("objects/"+name), counted)
		})
		if err != nil && !isAbsent(err) {
			return err
		}
	}
	return nil
}

func (q *quarantine) addPack(ctx context.Context, pack io.Reader) error {
	return q.git.stream(ctx, pack, io.Discard, "index-pack", "--stdin")
}

func writeNew(name string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// commits returns the commit that each object leads to, or "" if it is missing or
// leads to none.
func (q *quarantine) commits(ctx context.Context, objects []string) ([]string, error) {
	queries := strings.ReplaceAll(lineEach("", objects), "\n", "^{commit}\n")
	text, err := q.git.run(ctx, queries, "cat-file", "--batch-check=%(objectname)")
	answers := fields(text, '\n')
	if err != nil || len(answers) != len(objects) {
		return nil, cmp.Or(err, errors.New("git cat-file gave too few answers"))
	}
	for i, answer := range answers {
		if !isObjectName(answer) {
			answers[i] = ""
		}
	}
	return answers, nil
}

// list runs rev-list for what the tips lead to and the others do not.
func (q *quarantine) list(ctx context.Context, tips, others []string, flags ...string) (string, error) {
	others, err := q.commits(ctx, others)
	if err != nil {
		return "", err
	}
	others = slices.DeleteFunc(others, func(commit string) bool { return commit == "" })
	return q.git.run(ctx, lineEach("", tips)+lineEach("^", others), slices.Concat([]string{"rev-list"}, flags, []string{"--stdin"})...)
}

// pack writes all that the tips lead to and the others do not, skipping missing objects.
func (q *quarantine) pack(ctx context.Context, to io.Writer, tips, others []string) error {
	objects, err := q.list(ctx, tips, others, "--objects", "--missing=allow-any")
	if err != nil {
		return err
	}
	if objects != "" {
		objects += "\n"
	}
	return q.git.stream(ctx, strings.NewReader(objects), to, "pack-objects", "--quiet", "--stdout", "--delta-base-offset")
}

// blobWriter returns a function that writes out a blob's content.
func (q *quarantine) blobWriter(ctx context.Context, blob string) func(io.Writer) error {
	return func(to io.Writer) error { return q.git.stream(ctx, nil, to, "cat-file", "blob", blob) }
}

// hashObject has g name what write writes. It goes through a file, which git need not hold in memory.
func (q *quarantine) hashObject(ctx context.Context, g git, write func(io.Writer) error, flags ...string) (string, error) {
	file, err := os.CreateTemp(q.folder.Path, "blob")
	if err != nil {
		return "", err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // it goes with the folder
	if err := cmp.Or(write(file), file.Close()); err != nil {
		return "", err
	}
	return g.run(ctx, "", slices.Concat([]string{"hash-object"}, flags, []string{"--", file.Name()})...)
}
