package history

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostgit"
)

// findFiltered keeps the files that go through one of a work tree's filters, and names those filters.
func findFiltered(ctx context.Context, workTree string, settings hostgit.Settings, files []staged) (filtered []staged, drivers []string, _ error) {
	if len(files) == 0 {
		return nil, nil, nil
	}
	var paths strings.Builder
	for _, file := range files {
		paths.WriteString(file.path + "\x00")
	}
	answers, err := hostgit.Query(ctx, workTree, paths.String(), "check-attr", "-z", "--stdin", "filter")
	if err != nil {
		return nil, nil, err
	}
	if len(answers) != 3*len(files) { // PATH ATTRIBUTE VALUE
		return nil, nil, fmt.Errorf("git gave %d fields for the attributes of %d files", len(answers), len(files))
	}
	used := map[string]bool{}
	for i, file := range files {
		if driver := answers[3*i+2]; settings.HasFilter(driver) {
			filtered, used[driver] = append(filtered, file), true
		}
	}
	return filtered, slices.Sorted(maps.Keys(used)), nil
}

// UnfilteredError lists the files that a sandbox committed without the host's filter, which may be what encrypts them.
type UnfilteredError struct{ Paths []string }

func (e *UnfilteredError) Error() string {
	return "its commits have files that the host's filters would convert: " + strings.Join(e.Paths, ", ")
}

// checkFiltered returns an [UnfilteredError] if the host's filters would change a file that the tips add to its repository.
func (q *quarantine) checkFiltered(ctx context.Context, host *hostRepository, tips []string) error {
	settings, err := hostgit.ReadSettings(ctx, host.workTree)
	if err != nil || !settings.HasFilters() {
		return err
	}
	files, err := q.addedFiles(ctx, tips, host.tips)
	if err != nil {
		return refused(ctx, err)
	}
	if files, _, err = findFiltered(ctx, host.workTree, settings, files); err != nil {
		return err
	}
	var paths []string
	for _, file := range files {
		converted, err := q.hashFiltered(ctx, host, file)
		if err != nil {
			return fmt.Errorf("running the host's filter on %q: %w", file.path, err)
		}
		if converted != file.blob {
			paths = append(paths, file.path)
		}
	}
	if len(paths) == 0 {
		return nil
	}
	slices.Sort(paths)
	return &UnfilteredError{slices.Compact(paths)}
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

// hashFiltered names the object that the host would commit for a file.
func (q *quarantine) hashFiltered(ctx context.Context, host *hostRepository, file staged) (string, error) {
	content, err := os.CreateTemp(q.folder.Path, "blob")
	if err != nil {
		return "", err
	}
	defer content.Close()
	if err := errors.Join(os.Remove(content.Name()), q.git.stream(ctx, nil, content, "cat-file", "blob", file.blob)); err != nil {
		return "", err
	}
	if _, err := content.Seek(0, io.SeekStart); err != nil {
		return "", err
	}
	var name strings.Builder
	err = git{dir: host.workTree}.stream(ctx, content, &name, "hash-object", "--stdin", "--path="+file.path)
	return strings.TrimSpace(name.String()), err
}
