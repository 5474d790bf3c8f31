package cli

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (a *app) fmtCommand() *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:         "fmt [PATH...]",
		Annotations: map[string]string{stateless: ""},
		Short:       "Lay the configuration out in the standard way, and list the files changed",
		Example: `  sbx fmt
  sbx fmt --check`,
		RunE: func(cmd *cobra.Command, args []string) error {
			a.flags.files = append(a.flags.files, args...)
			return a.format(cmd.Context(), check)
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "change nothing, and fail if a file needs formatting")
	return cmd
}

func (a *app) format(ctx context.Context, check bool) error {
	p, err := a.project(ctx)
	if err != nil {
		return err
	}
	if p.SourceErr != nil {
		return p.SourceErr
	}
	var (
		changed  []string
		problems diag.List
	)
	for _, file := range p.Source.Files {
		if strings.EqualFold(filepath.Ext(file), ".json") {
			continue
		}
		name := shortPath(file)
		differs, err := formatFile(file, name, check)
		if err != nil {
			problems = append(problems, diag.From(err)...)
		} else if differs {
			changed = append(changed, name)
		}
	}
	if check && len(changed) > 0 {
		problems = append(problems, diag.Errorf(sdk.CodeInvalid, "Some files are not formatted", "Run `sbx fmt` to format them.")...)
	}
	a.view.Formatted(changed, problems)
	if problems.HasErrors() {
		return exitCode(exitFailure)
	}
	return nil
}

// shortPath is the base name of a file in the current folder, and otherwise its path.
func shortPath(file string) string {
	if isCurrentFolder(filepath.Dir(file)) {
		return filepath.Base(file)
	}
	return file
}

func formatFile(file, name string, check bool) (differs bool, err error) {
	source, err := os.ReadFile(file)
	if err != nil {
		return false, err
	}
	formatted, problems := config.Format(name, source)
	if problems.HasErrors() || bytes.Equal(source, formatted) {
		return false, problems.Err()
	}
	if !check {
		if err := atomicfile.Write(file, formatted, 0o644); err != nil {
			return false, fmt.Errorf("rewriting %s: %w", name, err)
		}
	}
	return true, nil
}
