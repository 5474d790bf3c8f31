package doctor

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Repair is a change to this host that needs root.
type Repair struct {
	Summary string `json:"summary"`
	Warning string `json:"warning,omitempty"`
	Script  string `json:"script"` // for sh -e
}

// Run runs the script as root. Unless it is interactive, sudo fails instead of asking for a password.
func (r Repair) Run(ctx context.Context, interactive bool) error {
	argv := []string{"/bin/sh", "-ec", r.Script}
	switch {
	case os.Geteuid() == 0:
	case interactive:
		argv = append([]string{"sudo"}, argv...)
	default:
		argv = append([]string{"sudo", "-n"}, argv...)
	}
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // a killed sudo leaves the terminal's echo off
	switch output, err := cmd.CombinedOutput(); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return diag.Errorf(sdk.CodeUnsupported, "The fix needs root, and sudo is not installed", "Run this command, or the script, as root.")
	default:
		return diag.Errorf(sdk.CodeDenied, "The fix failed", "%s", strings.TrimSpace(err.Error()+"\n"+string(output)))
	}
}
