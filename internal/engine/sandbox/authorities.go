package sandbox

import (
	"context"
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/authority"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// InstallAuthorities has later commands trust a policy's ca_files, and no earlier ones. It
// follows each start too, which may have emptied the temp folder. The caller saves the record.
func (s *Sandbox) InstallAuthorities(ctx context.Context, policy model.Policy) error {
	if len(policy.CAFiles) == 0 {
		s.Record.Authorities = model.Authorities{}
		return nil
	}
	return s.WithRuntime(ctx, func(runtime engine.Runtime) error {
		installed, err := authority.Install(ctx, runtime, policy.Authorities())
		if err != nil {
			return fmt.Errorf("adding the authorities of network.ca_files: %w", err)
		}
		s.Record.Authorities = installed
		return nil
	})
}
