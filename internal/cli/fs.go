package cli

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/sdk"
)

// fileCall is the work of one fs command.
type fileCall func(ctx context.Context, files sdk.Files, paths []string) error

func (a *app) fsCommand() *cobra.Command {
	var (
		mode      modeFlag
		recursive bool
	)
	ls := a.fileCommand(a.readFiles, a.listFiles, &cobra.Command{
		Use: "ls NAME [PATH...]", Short: "List folders", Example: "  sbx fs ls box src", Args: takes(1, many),
	})
	stat := a.fileCommand(a.readFiles, a.statFiles, &cobra.Command{
		Use: "stat NAME PATH...", Short: "Describe files", Example: "  sbx fs stat box go.mod --json", Args: takes(2, many),
	})
	cat := a.fileCommand(a.readFiles, func(ctx context.Context, files sdk.Files, paths []string) error {
		return a.cat(ctx, files, paths...)
	}, &cobra.Command{
		Use: "cat NAME PATH...", Short: "Print files", Example: "  sbx fs cat box go.mod", Args: takes(2, many),
	})
	write := a.fileCommand(a.withFiles, a.silent(func(ctx context.Context, files sdk.Files, paths []string) error {
		return files.WriteFile(ctx, sdk.WriteRequest{Path: paths[0], Mode: fs.FileMode(mode), Content: stdinUntil(ctx)})
	}), &cobra.Command{
		Use: "write NAME PATH", Short: "Write stdin to a file", Example: "  sbx fs write box bin/check --mode 755 < check.sh", Args: takes(2, 2),
	})
	write.Flags().Var(&mode, "mode", "permissions in octal (default: those of the old file, or 644)")
	mkdir := a.fileCommand(a.withFiles, a.silent(makeDirs), &cobra.Command{
		Use: "mkdir NAME PATH...", Short: "Make folders, with their parents", Example: "  sbx fs mkdir box out/logs", Args: takes(2, many),
	})
	mv := a.fileCommand(a.withFiles, a.silent(func(ctx context.Context, files sdk.Files, paths []string) error {
		return files.Move(ctx, sdk.MoveRequest{From: paths[0], To: paths[1]})
	}), &cobra.Command{
		Use: "mv NAME FROM TO", Short: "Rename a file or folder", Example: "  sbx fs mv box out old/out", Args: takes(3, 3),
	})
	rm := a.fileCommand(a.withFiles, a.silent(func(ctx context.Context, files sdk.Files, paths []string) error {
		request := sdk.RemoveRequest{Paths: paths, Mode: sdk.RemoveSingle}
		if recursive {
			request.Mode = sdk.RemoveTree
		}
		return files.Remove(ctx, request)
	}), &cobra.Command{
		Use: "rm NAME PATH...", Short: "Remove files and folders", Example: "  sbx fs rm box -r out", Args: takes(2, many),
	})
	rm.Flags().BoolVarP(&recursive, "recursive", "r", false, "remove folders with their contents")

	cmd := family(&cobra.Command{
		Use:   "fs",
		Short: "Read and write a sandbox's files",
		Long: `Read and write a sandbox's files.

A relative path stays inside the workspace. An absolute one is the sandbox's own
view, subject to its policy.`,
		Example: ls.Example + "\n" + cat.Example,
	}, ls, stat, cat, write, mkdir, mv, rm)
	a.addEnsure(cmd.PersistentFlags())
	a.addFileUser(cmd.PersistentFlags())
	return cmd
}

func (a *app) addFileUser(flags *pflag.FlagSet) {
	flags.StringVar(&a.flags.fileUser, "user", "", "read and write the sandbox's files as `USER`, where the backend can")
}

// fileCommand adds the action of a command whose arguments are a sandbox and paths.
func (a *app) fileCommand(with fileAccess, call fileCall, cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = a.completeFirst(recordedNames)
	cmd.RunE = a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
		return with(ctx, p, args[0], func(files sdk.Files) error { return call(ctx, files, args[1:]) })
	})
	return cmd
}

// silent reports the success of a call that has no result.
func (a *app) silent(call fileCall) fileCall {
	return func(ctx context.Context, files sdk.Files, paths []string) error {
		err := call(ctx, files, paths)
		if err == nil {
			a.view.Done()
		}
		return err
	}
}

// fileAccess calls use with the files of the sandbox that a name means.
type fileAccess func(ctx context.Context, p *project.Project, name string, use func(sdk.Files) error) error

func (a *app) readFiles(ctx context.Context, p *project.Project, name string, use func(sdk.Files) error) error {
	box, err := a.openToRead(ctx, p, name)
	if err != nil {
		return err
	}
	return diag.NotFound(diag.MissingFile, box.Files(a.flags.fileUser).Read(ctx, use))
}

func (a *app) withFiles(ctx context.Context, p *project.Project, name string, use func(sdk.Files) error) error {
	box, err := a.open(ctx, p, name)
	if err != nil {
		return err
	}
	return diag.NotFound(diag.MissingFile, box.Files(a.flags.fileUser).Use(ctx, use))
}

func (a *app) listFiles(ctx context.Context, files sdk.Files, paths []string) error {
	if len(paths) == 0 {
		paths = []string{"."}
	}
	var listed []view.File
	for _, name := range paths {
		info, err := files.Stat(ctx, sdk.StatRequest{Path: name, FollowLink: true})
		if sdk.CodeOf(err) == sdk.CodeNotFound { // it may be a link to nothing
			info, err = files.Stat(ctx, sdk.StatRequest{Path: name})
		}
		if err != nil {
			return err
		}
		if !info.Mode.IsDir() {
			listed = append(listed, view.File{FileInfo: info, Path: name})
			continue
		}
		entries, err := files.ReadDir(ctx, sdk.PathRequest{Path: name})
		if err != nil {
			return err
		}
		for _, entry := range entries {
			listed = append(listed, view.File{FileInfo: entry, Path: path.Join(name, entry.Name)})
		}
	}
	a.view.Files(listed)
	return nil
}

func (a *app) statFiles(ctx context.Context, files sdk.Files, paths []string) error {
	listed := make([]view.File, len(paths))
	for i, name := range paths {
		info, err := files.Stat(ctx, sdk.StatRequest{Path: name})
		if err != nil {
			return err
		}
		listed[i] = view.File{FileInfo: info, Path: name}
	}
	a.view.Files(listed)
	return nil
}

func (a *app) cat(ctx context.Context, files sdk.Files, paths ...string) error {
	for _, name := range paths {
		read := func(to io.Writer) error { return files.ReadFile(ctx, sdk.ReadRequest{Path: name, To: to}) }
		if err := a.view.Content(name, read); err != nil {
			return err
		}
	}
	return nil
}

func makeDirs(ctx context.Context, files sdk.Files, paths []string) error {
	for _, name := range paths {
		if err := files.MakeDir(ctx, sdk.PathRequest{Path: name}); err != nil {
			return err
		}
	}
	return nil
}

// modeFlag is a file's permissions.
type modeFlag fs.FileMode

func (m *modeFlag) Type() string   { return "MODE" }
func (m *modeFlag) String() string { return strconv.FormatUint(uint64(*m), 8) }

func (m *modeFlag) Set(text string) error {
	bits, err := strconv.ParseUint(text, 8, 9)
	if err != nil || bits == 0 {
		return errors.New("write permissions in octal, from 001 to 777")
	}
	*m = modeFlag(bits)
	return nil
}
