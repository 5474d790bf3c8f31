package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/convert"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/starter"
	"github.com/sbx-provisioner/sbx/sdk"
)

const starterName = "sbx.hcl"

func (a *app) initCommand() *cobra.Command {
	var from []string
	cmd := &cobra.Command{
		Use:         "init",
		Annotations: map[string]string{stateless: ""},
		Short:       "Write a commented sbx.hcl for this project",
		Long: `Write a commented sbx.hcl that works on this host. For a project in Go, Node,
Python, Rust or Java it installs the dependencies, and runs the tests with no
network. A folder that has a configuration already is refused.

--from converts a Compose file or a devcontainer.json instead. What it leaves
out is named in the file, and on stderr.`,
		Example: `  sbx init && sbx run dev
  sbx init --from compose.yaml
  sbx init --from .devcontainer/devcontainer.json`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(a.flags.files) > 0 {
				return usageError(cmd, "init does not take -f", "It writes "+starterName+" in the current folder; choose another folder with -C.")
			}
			p, err := a.project(cmd.Context())
			if err != nil {
				return err
			}
			// A configuration in a parent folder does not count.
			if files := p.Source.Files; len(files) > 0 && isCurrentFolder(filepath.Dir(files[0])) {
				return alreadyConfigured(filepath.Base(files[0]))
			}
			if len(from) > 0 {
				return a.writeConversion(from)
			}
			return a.writeStarter(cmd.Context(), p.Engine)
		},
	}
	cmd.Flags().StringArrayVar(&from, "from", nil, "convert this Compose `FILE` or devcontainer.json; repeat it to merge Compose files")
	return cmd
}

func (a *app) writeConversion(files []string) error {
	result, err := convert.Files(files, os.LookupEnv)
	if err != nil {
		return err
	}
	if err := createConfiguration(result.HCL); err != nil {
		return err
	}
	a.view.Converted(starterName, result.LeftOut)
	return nil
}

func (a *app) writeStarter(ctx context.Context, e *engine.Engine) error {
	report := e.ProbeDefault(ctx)
	if report.Err != nil {
		return report.Err
	}
	written := starter.Write(".", report.Host, os.Getenv)
	if err := createConfiguration(written.HCL); err != nil {
		return err
	}
	a.view.Initialized(starterName, written.Command)
	for _, notice := range written.Notices {
		a.view.Notice(notice)
	}
	if confinement := report.Host.Support(sdk.CapLevelWorkspaceWrite); confinement.Available && confinement.Fix != "" {
		a.view.Notice("This host confines sandboxes with " + confinement.Detail + "; " + confinement.Fix + ".")
	}
	return nil
}

func createConfiguration(content []byte) error {
	file, err := os.OpenFile(starterName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return alreadyConfigured(starterName)
	}
	if err != nil {
		return fmt.Errorf("writing the configuration: %w", err)
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(fmt.Errorf("writing the configuration: %w", err), os.Remove(starterName))
	}
	return nil
}

func alreadyConfigured(file string) error {
	return diag.Errorf(sdk.CodeInvalid, "This folder already has a configuration", "%s was left as it is. Edit it, or run `sbx plan` to see what it would create.", file)
}

func isCurrentFolder(dir string) bool {
	there, thereErr := os.Stat(dir)
	here, hereErr := os.Stat(".")
	return thereErr == nil && hereErr == nil && os.SameFile(here, there)
}
