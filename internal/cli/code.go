package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (a *app) codeCommand() *cobra.Command {
	var (
		flags   commandFlags
		snippet sandbox.Snippet
		remove  bool
	)
	cmd := &cobra.Command{
		Use:   "code NAME [FILE]",
		Short: "Run a snippet of code in a sandbox",
		Long: `Run a snippet of code, from a file or stdin, and show its output and results.

A backend with its own interpreter keeps variables between snippets and gives
rich results. Any other runs the language's program in the sandbox. The exit
code is 1 if the snippet raised an error, and otherwise as for exec.`,
		Example: `  echo '6 * 7' | sbx code box
  sbx code box plot.py --rm --out images`,
		Annotations: map[string]string{runsCommand: "", takesNoArgv: ""},
		Args:        takes(1, 2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) == 1 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.completeFirst(declaredNames)(cmd, args, typed)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if remove && a.flags.ensure {
				return usageError(cmd, "--rm and --ensure exclude each other", "--rm makes a private sandbox; --ensure uses the instance's.")
			}
			if err := flags.resolve(cmd, nil); err != nil {
				return err
			}
			if err := completeSnippet(cmd, &snippet, append(args, "-")[1]); err != nil {
				return err
			}
			flags.command.Snippet = &snippet
			if remove {
				return a.run(cmd.Context(), run.Options{Name: args[0], Private: true}, &flags)
			}
			return a.exec(cmd.Context(), args[0], &flags)
		},
	}
	set := cmd.Flags()
	set.StringVarP(&snippet.Language, "language", "l", "", "the snippet is in `LANGUAGE` (default: by the file's extension, or python)")
	set.StringVar(&snippet.OutDir, "out", "", "save the images among the results in `DIR`")
	set.BoolVar(&remove, "rm", false, "run in a new private sandbox, and always destroy it")
	flags.addEnv(cmd)
	set.Var(durationFlag{&flags.command.Timeout}, "timeout", "stop the snippet after this long, such as 90s")
	set.Var(sizeFlag{&flags.command.OutputLimit}, "output-limit", "stop the snippet after this much output, such as 1MiB")
	a.addEnsure(set)
	return cmd
}

// completeSnippet does all that can fail before a sandbox is made.
func completeSnippet(cmd *cobra.Command, snippet *sandbox.Snippet, file string) (err error) {
	given := cmd.Flags().Changed("language")
	if !given {
		snippet.Language = strings.TrimPrefix(filepath.Ext(file), ".")
	}
	switch language, known := sandbox.LanguageOf(snippet.Language); {
	case known:
		snippet.Language = language
	case given:
		return usageError(cmd, fmt.Sprintf("Unknown language %q", snippet.Language), "Use one of "+strings.Join(sandbox.Languages(), ", ")+".")
	default:
		snippet.Language = "python"
	}
	if snippet.Source, err = readSnippet(cmd, file); err != nil || !cmd.Flags().Changed("out") {
		return err
	}
	if err := os.MkdirAll(snippet.OutDir, 0o777); err != nil {
		return diag.Errorf(sdk.CodeInvalid, "Cannot make the folder given with --out", "%v", err)
	}
	return nil
}

func readSnippet(cmd *cobra.Command, file string) (string, error) {
	from := os.Stdin
	if file != "-" {
		var err error
		if from, err = os.Open(file); err != nil {
			return "", diag.Errorf(sdk.CodeInvalid, "Cannot read the snippet", "%v", err)
		}
		defer from.Close()
	} else if stdinIsTerminal() {
		return "", usageError(cmd, "No code was given", "Name a file, or pipe the code in.")
	}
	var source []byte
	read := make(chan error, 1)
	go func() {
		var err error
		source, err = io.ReadAll(io.LimitReader(from, sandbox.MaxSnippet+1))
		read <- err
	}()
	select {
	case <-cmd.Context().Done(): // a pipe's writer may never finish
		return "", cmd.Context().Err()
	case err := <-read:
		switch {
		case err != nil:
			return "", diag.Errorf(sdk.CodeInvalid, "Cannot read the snippet", "%v", err)
		case len(source) > sandbox.MaxSnippet:
			return "", diag.Errorf(sdk.CodeInvalid, "The snippet is larger than 2 MiB", "Copy it in with `sbx cp`, and run it with `sbx exec`.")
		case !utf8.Valid(source) || bytes.IndexByte(source, 0) >= 0:
			return "", diag.Errorf(sdk.CodeInvalid, "The snippet is not text", "Save it as UTF-8.")
		case len(bytes.TrimSpace(source)) == 0:
			return "", usageError(cmd, "No code was given", "Name a file that has some, or pipe the code in.")
		}
		return strings.TrimPrefix(string(source), "\ufeff"), nil
	}
}
