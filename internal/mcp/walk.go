package mcp

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/sdk"
)

// walker visits a sandbox's files through the file calls, so the image needs no program.
type walker struct {
	runtime        engine.Runtime
	includeIgnored bool
	unreadable     int // folders
}

type folder struct {
	path   string
	filter gitignore.Filter
}

// walk passes visit the entries below top, a folder at a time and the top levels
// first, until it returns false. It follows no link, and does not enter .git.
func (w *walker) walk(ctx context.Context, top string, visit func(folder string, entries []sdk.FileInfo) (bool, error)) error {
	const atOnce = 64
	filter, err := w.filterAbove(ctx, top)
	if err != nil {
		return err
	}
	for queue := []folder{{top, filter}}; len(queue) > 0; {
		batch := queue[:min(len(queue), atOnce)]
		queue = queue[len(batch):]
		var req sdk.SurveyRequest
		for _, f := range batch {
			req.Folders = append(req.Folders, f.path)
		}
		survey, err := w.runtime.Survey(ctx, req)
		if err != nil {
			return err
		}
		w.unreadable += len(survey.Denied)
		for _, f := range batch {
			entries := survey.Folders[f.path]
			if slices.ContainsFunc(entries, func(e sdk.FileInfo) bool { return e.Name == gitignore.FileName && e.Mode.IsRegular() }) {
				if f.filter, err = w.withRules(ctx, f); err != nil {
					return err
				}
			}
			var wanted []sdk.FileInfo
			for _, entry := range entries {
				verdict := f.filter.Match(entry.Name, entry.Mode.IsDir())
				if !verdict.Wanted || entry.Name == ".git" {
					continue
				}
				if wanted = append(wanted, entry); entry.Mode.IsDir() {
					queue = append(queue, folder{path.Join(f.path, entry.Name), f.filter.Below(entry.Name, verdict)})
				}
			}
			if more, err := visit(f.path, wanted); !more || err != nil {
				return err
			}
		}
	}
	return nil
}

// filterAbove has the rules of the workspace's folders that lead to top. A folder
// that they ignore is searched all the same, since it was asked for by name.
func (w *walker) filterAbove(ctx context.Context, top string) (gitignore.Filter, error) {
	none, err := gitignore.New(ctx, "", nil, nil)
	if err != nil || top == "." || path.IsAbs(top) {
		return none, err
	}
	above := folder{".", none}
	for name := range strings.SplitSeq(top, "/") {
		filter, err := w.withRules(ctx, above)
		verdict := filter.Match(name, true)
		if err != nil || !verdict.Wanted {
			return none, err
		}
		above = folder{path.Join(above.path, name), filter.Below(name, verdict)}
	}
	return above.filter, nil
}

func (w *walker) withRules(ctx context.Context, f folder) (gitignore.Filter, error) {
	if w.includeIgnored {
		return f.filter, nil
	}
	rules, err := load(ctx, w.runtime, path.Join(f.path, gitignore.FileName))
	if aboutOneFile(err) {
		return f.filter, nil
	}
	return f.filter.WithIgnoreText(string(rules)), err
}

// aboutOneFile reports whether an error leaves other files worth trying.
func aboutOneFile(err error) bool {
	code := sdk.CodeOf(err)
	return code == sdk.CodeNotFound || code == sdk.CodeDenied || code == sdk.CodeInvalid
}
