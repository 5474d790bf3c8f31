package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

const starterName = "sbx.hcl"

func (a *app) initCommand() *cobra.Command {
	return &cobra.Command{
		Use:         "init",
		Annotations: map[string]string{stateless: ""},
		Short:       "Write a commented sbx.hcl that works on this host",
		Long: `Write a commented sbx.hcl that works on this host. A folder that has a
configuration already is refused.`,
		Example: "  sbx init && sbx apply",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(a.flags.files) > 0 {
				return usageError(cmd, "init does not take -f", "It writes "+starterName+" in the current folder; choose another folder with -C.")
			}
			return a.writeStarter(cmd.Context())
		},
	}
}

func (a *app) writeStarter(ctx context.Context) error {
	p, err := a.project(ctx)
	if err != nil {
		return err
	}
	// A configuration in a parent folder does not count.
	if files := p.Source.Files; len(files) > 0 && isCurrentFolder(filepath.Dir(files[0])) {
		return alreadyConfigured(filepath.Base(files[0]))
	}
	content, confinement, err := p.Engine.Starter(ctx)
	if err != nil {
		return err
	}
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
	a.view.Initialized(starterName)
	if confinement.Available && confinement.Fix != "" {
		a.view.Notice("This host confines sandboxes with " + confinement.Detail + "; " + confinement.Fix + ".")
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
