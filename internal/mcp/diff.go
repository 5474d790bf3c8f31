package mcp

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	maxNames = 8 << 10 // bytes of a result, for the changes that do not fit
	maxPatch = 1 << 20 // of one file, which comes in pages
)

type diffArguments struct {
	target
	Path      string `json:"path,omitempty" jsonschema:"Only this file or folder of the workspace."`
	StartLine uint   `json:"start_line,omitempty" jsonschema:"If path is one file, the first line of its patch to return."`
}

func (s *server) addDiffTool() error {
	// A mounted folder has no copy to differ from.
	offers := slices.DeleteFunc(slices.Clone(s.session.Offers), func(o run.Offer) bool { return o.Spec.Workspace.Mount })
	return tool[diffArguments]{
		name: "get_diff", offers: offers, readOnly: true, call: s.getDiff,
		description: "Get what has changed in a sandbox's workspace since it was copied in, committed or not, as a git patch. Ignored files are left out.",
	}.addTo(s)
}

func (s *server) getDiff(ctx context.Context, address model.Address, in diffArguments) (result *mcp.CallToolResult, err error) {
	box, err := s.session.Open(ctx, address)
	if err != nil {
		return nil, err
	}
	only, err := inWorkspace(box.Record.WorkspacePath, in.Path)
	if err != nil {
		return nil, err
	}
	within := func(name string) bool { return only == "." || name == only || strings.HasPrefix(name, only+"/") }
	err = work.Diff(ctx, box, nil, func(files *changes.Work, warnings diag.List) error {
		var whole strings.Builder
		var leftOut []string
		for _, change := range files.Changes {
			if !within(change.Path()) && !within(change.OldPath()) {
				continue
			}
			// Each file's patch is there whole or not at all.
			one := capped{limit: maxText - maxNames - whole.Len(), full: change.Large() || len(leftOut) >= maxEntries}
			alone := change.Path() == only && len(leftOut)+whole.Len() == 0
			if alone {
				one.limit = maxPatch
			}
			var err error
			if !one.full {
				_, err = files.WritePatch(ctx, &one, change, true)
			}
			switch {
			case one.full && alone:
				return sdk.Errorf(sdk.CodeInvalid, "the patch of %s is too large to return; use read_file", in.Path)
			case one.full:
				leftOut = append(leftOut, fmt.Sprint(change.Type(), " ", spell(change.Path())))
			case err != nil:
				return err
			case alone && (in.StartLine > 1 || one.held.Len() > maxText-maxNames):
				result, err = someLines(one.held.Bytes(), "the patch of "+in.Path, in.StartLine, 0)
				return err
			default:
				whole.Write(one.held.Bytes())
			}
		}
		result = &mcp.CallToolResult{}
		if whole.Len() > 0 || len(leftOut) == 0 {
			result = text(cmp.Or(whole.String(), "Nothing has changed."))
		}
		if len(leftOut) > 0 {
			note := fmt.Sprintf("%d more changes did not fit. Ask for them by path:\n%s", len(leftOut), abridge(strings.Join(leftOut, "\n"), maxNames))
			result.Content = append(result.Content, &mcp.TextContent{Text: note})
		}
		if len(warnings) > 0 {
			result.Content = append(result.Content, &mcp.TextContent{Text: warnings.Error()})
		}
		return nil
	})
	return result, err
}

// inWorkspace makes a path relative to the workspace. It refuses one outside, which
// would otherwise seem unchanged.
func inWorkspace(root, name string) (string, error) {
	relative, err := filepath.Clean(name), error(nil)
	if filepath.IsAbs(name) {
		relative, err = filepath.Rel(root, name)
	}
	if err != nil || !filepath.IsLocal(relative) {
		return "", sdk.Errorf(sdk.CodeInvalid, "%s is outside the workspace, %s, and only that has a diff", name, root)
	}
	return relative, nil
}
