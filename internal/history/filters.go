package history

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostgit"
)

// findFiltered maps the paths of the files that go through one of a work tree's filters to those filters.
func findFiltered(ctx context.Context, workTree string, settings hostgit.Settings, files []staged) (map[string]string, error) {
	if len(files) == 0 {
		return map[string]string{}, nil
	}
	answers, err := hostgit.Query(ctx, workTree, pathList(files), "check-attr", "-z", "--stdin", "filter")
	if err != nil {
		return nil, err
	}
	return filtersIn(answers, files, settings)
}

func pathList(files []staged) string {
	var paths strings.Builder
	for _, file := range files {
		paths.WriteString(file.path + "\x00")
	}
	return paths.String()
}

// filtersIn reads the answers of check-attr for the files, and keeps the filters that are configured.
func filtersIn(answers []string, files []staged, settings hostgit.Settings) (map[string]string, error) {
	if len(answers) != 3*len(files) {
		return nil, fmt.Errorf("git gave %d fields for the attributes of %d files", len(answers), len(files))
	}
	filters := map[string]string{}
	for answer := range slices.Chunk(answers, 3) { // PATH ATTRIBUTE VALUE
		if settings.HasFilter(answer[2]) {
			filters[answer[0]] = answer[2]
		}
	}
	return filters, nil
}

// UnfilteredError lists the files that a sandbox committed without the host's filter, which may be what encrypts them.
type UnfilteredError struct{ Paths []string }

func (e *UnfilteredError) Error() string {
	return "its commits have files that the host's filters would convert: " + strings.Join(e.Paths, ", ")
}

// checkFiltered returns an [UnfilteredError] if the host's filters would change a file that the request
// adds to its repository. A file has a filter if the host's attributes say so, or those of a tip.
func (c *Commits) checkFiltered(ctx context.Context, host *hostRepository, settings hostgit.Settings, req BranchRequest) error {
	q, tips := c.quarantine, []string{cmp.Or(c.Head, "none")}
	if req.Others {
		tips = slices.AppendSeq(tips, maps.Values(c.Tips))
	}
	tips, err := q.commits(ctx, tips)
	if tips = objectNames(tips); err != nil || len(tips) == 0 {
		return err
	}
	files, err := q.addedFiles(ctx, tips, host.tips)
	if err != nil {
		return refused(ctx, err)
	}
	if len(files) == 0 {
		return nil
	}
	filters, err := q.findFilteredIn(ctx, tips, settings, files)
	if err != nil {
		return refused(ctx, err)
	}
	onHost, err := findFiltered(ctx, host.workTree, settings, files)
	if err != nil {
		return err
	}
	maps.Copy(filters, onHost)
	unfiltered := map[string]bool{}
	for _, file := range files {
		if filter := filters[file.path]; filter != "" {
			converted, err := q.hashFiltered(ctx, host, file, filter)
			if err != nil {
				return fmt.Errorf("running the host's filter on %q: %w", file.path, err)
			}
			if converted != file.blob {
				unfiltered[file.path] = true
			}
		}
	}
	if len(unfiltered) == 0 {
		return nil
	}
	return &UnfilteredError{slices.Sorted(maps.Keys(unfiltered))}
}

// addedFiles lists every version of a file that the tips lead to and the others do not.
func (q *quarantine) addedFiles(ctx context.Context, tips, others []string, flags ...string) (files []staged, _ error) {
	objects, err := q.list(ctx, tips, others, append(flags, "--objects")...)
	if err != nil || objects == "" {
		return nil, err
	}
	typed, err := q.git.run(ctx, objects+"\n", "cat-file", "--batch-check=%(objecttype) %(objectname) %(rest)")
	for _, line := range fields(typed, '\n') {
		if parts := strings.SplitN(line, " ", 3); len(parts) == 3 && parts[0] == "blob" && parts[2] != "" {
			files = append(files, staged{path: parts[2], blob: parts[1]})
		}
	}
	return files, err
}

// findFilteredIn is [findFiltered] by the attributes that commits have.
func (q *quarantine) findFilteredIn(ctx context.Context, commits []string, settings hostgit.Settings, files []staged) (map[string]string, error) {
	g, filters := q.git.with("GIT_INDEX_FILE="+filepath.Join(q.folder.Path, "index")), map[string]string{}
	for _, commit := range commits {
		if _, err := g.run(ctx, "", "read-tree", commit); err != nil {
			return nil, err
		}
		answers, err := g.run(ctx, pathList(files), "check-attr", "--cached", "-z", "--stdin", "filter")
		if err != nil {
			return nil, err
		}
		found, err := filtersIn(strings.Split(strings.TrimSuffix(answers, "\x00"), "\x00"), files, settings)
		if err != nil {
			return nil, err
		}
		maps.Copy(filters, found)
	}
	return filters, nil
}

// hashFiltered names the object that the host would commit for a file with a filter.
func (q *quarantine) hashFiltered(ctx context.Context, host *hostRepository, file staged, filter string) (string, error) {
	attributes := filepath.Join(q.folder.Path, "attributes")
	if err := os.WriteFile(attributes, []byte("* filter="+filter+"\n"), 0o600); err != nil {
		return "", err
	}
	return q.hashObject(ctx, git{dir: host.workTree}.setting("core.attributesFile="+attributes), q.blobWriter(ctx, file.blob), "--path="+file.path)
}
