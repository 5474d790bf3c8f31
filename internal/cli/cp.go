package cli

import (
	"cmp"
	"context"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (a *app) cpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy files and folders into, out of or between sandboxes",
		Long: `Copy files and folders as cp -r does, keeping modes and links. A file copied onto
a sandbox's file changes only its content.

Either side or both are NAME:PATH, in a sandbox, where a relative path starts at
the workspace. "-" is stdin or stdout. Write ./a:b for a file on the host with a
colon in its name.`,
		Example: `  sbx cp ./fixtures box:testdata
  sbx cp box:coverage.out .
  sbx cp box:report.json - | jq .`,
		SuggestFor: []string{"copy"},
		Args:       takes(2, 2),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" || args[1] == "" {
				return usageError(cmd, "A path is empty", "Write . for the current folder.")
			}
			if parsePlace(args[0]).onHost() && parsePlace(args[1]).onHost() {
				return usageError(cmd, "Neither path is in a sandbox", "Write one of them as NAME:PATH.")
			}
			return nil
		},
		RunE: a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
			from, to := parsePlace(args[0]), parsePlace(args[1])
			if !from.onHost() && !to.onHost() {
				from, to = from.settle(ctx, p, args[0]), to.settle(ctx, p, args[1])
				if from.onHost() && to.onHost() {
					_, err := p.Find(ctx, parsePlace(args[0]).sandbox)
					return err
				}
			}
			if to.isStream() {
				return a.readFiles(ctx, p, from.sandbox, func(files sdk.Files) error { return a.cat(ctx, files, from.path) })
			}
			if err := a.transfer(ctx, p, from, to); err != nil {
				return err
			}
			a.view.Done()
			return nil
		}),
	}
	a.addEnsure(cmd.Flags())
	a.addFileUser(cmd.Flags())
	return cmd
}

// place is one side of a copy.
type place struct{ sandbox, path string }

func (at place) onHost() bool   { return at.sandbox == "" }
func (at place) isStream() bool { return at.onHost() && at.path == "-" }

// parsePlace splits at the first colon that follows a sandbox's name, since a
// quoted key may hold one too.
func parsePlace(arg string) place {
	for i, r := range arg {
		if r != ':' {
			continue
		}
		if selector, err := model.ParseSelector(arg[:i]); err == nil && (!mayBePath(arg[:i]) || selector.MayBeInModule()) {
			return place{arg[:i], cmp.Or(arg[i+1:], ".")}
		}
	}
	return place{path: arg}
}

func mayBePath(name string) bool {
	unquoted, _, _ := strings.Cut(name, "[")
	return strings.Contains(unquoted, "/")
}

// settle takes team/box:PATH for a file of the host, unless a module of the project has such a sandbox.
func (at place) settle(ctx context.Context, p *project.Project, arg string) place {
	if !mayBePath(at.sandbox) {
		return at
	}
	selector, _ := model.ParseSelector(at.sandbox) // parsePlace has
	records, _ := p.Records(ctx)                   // the other place reports a failure
	blocks := p.Declared(ctx)
	for _, record := range records {
		blocks = append(blocks, record.Address.Block)
	}
	if slices.ContainsFunc(blocks, func(block string) bool { return model.Address{Block: block}.InModule() && selector.Reaches(block) }) {
		return at
	}
	return place{path: arg}
}

func (a *app) transfer(ctx context.Context, p *project.Project, from, to place) error {
	if from.isStream() {
		return a.withFiles(ctx, p, to.sandbox, func(files sdk.Files) error {
			return files.WriteFile(ctx, sdk.WriteRequest{Path: to.path, Content: stdinUntil(ctx)})
		})
	}
	open := a.openToRead
	if from.onHost() {
		open = a.open
	}
	first, err := open(ctx, p, cmp.Or(from.sandbox, to.sandbox))
	switch {
	case err != nil:
		return err
	case from.onHost():
		return first.Files(a.flags.fileUser).CopyIn(ctx, from.path, to.path)
	case to.onHost():
		return first.Files(a.flags.fileUser).CopyOut(ctx, from.path, to.path)
	}
	second, err := a.open(ctx, p, to.sandbox)
	if err != nil {
		return err
	}
	return sandbox.CopyBetween(ctx, first.Files(a.flags.fileUser), from.path, second.Files(a.flags.fileUser), to.path)
}

// stdinUntil is stdin, except that a blocked read fails when ctx ends.
func stdinUntil(ctx context.Context) io.Reader {
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(writer, os.Stdin)
		writer.CloseWithError(err)
	}()
	return reader
}
