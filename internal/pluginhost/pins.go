package pluginhost

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/pluginsource"
	"github.com/sbx-provisioner/sbx/sdk"
)

// CheckDigest refuses a plugin whose program matches none of the SHA-256 digests,
// without starting it. An empty list accepts any program. The manager never
// starts a plugin that CheckDigest has refused.
func (m *Manager) CheckDigest(name string, digests []string) error {
	err := m.compareDigest(name, digests)
	if sdk.CodeOf(err) == sdk.CodeDenied {
		m.rejected.Store(name, true)
	}
	return err
}

// Meets reports whether CheckDigest and CheckVersion would pass. Unlike CheckDigest,
// a mismatch does not keep the plugin from being started later.
func (m *Manager) Meets(ctx context.Context, name string, digests []string, constraint string) bool {
	return m.compareDigest(name, digests) == nil && m.CheckVersion(ctx, name, constraint) == nil
}

func (m *Manager) compareDigest(name string, digests []string) error {
	if len(digests) == 0 {
		return nil
	}
	if m.options.Builtins[name] != nil {
		return sdk.Errorf(sdk.CodeInvalid, "plugin %q is part of sbx, and has no program of its own to check; leave sha256 out", name)
	}
	path, err := m.installed(name)
	if err != nil {
		return err
	}
	digest, err := m.digests.Get(path, func() (string, error) { return hostpath.SHA256(path) })
	if err != nil {
		return fmt.Errorf("checking plugin %q: %w", name, err)
	}
	if !slices.Contains(digests, digest) {
		return sdk.Errorf(sdk.CodeDenied, "%s has the sha256 %s, and %s was expected, so it was not run.\nInstall the program that you pinned or, if you trust this one, put its digest in the backend block",
			path, digest, strings.Join(digests, " or "))
	}
	return nil
}

// CheckVersion refuses a plugin that does not meet a constraint, such as
// "~> 1.2". An empty constraint accepts any version, without starting the plugin.
func (m *Manager) CheckVersion(ctx context.Context, name, constraint string) error {
	if constraint == "" {
		return nil
	}
	wanted, err := pluginsource.ParseConstraint(constraint)
	switch {
	case err != nil:
		return err
	case name == m.release.Plugin && wanted.Allows(m.release.Version):
		return nil
	case name == m.release.Plugin:
		return sdk.Errorf(sdk.CodeUnsupported, "the lock file pins %s, which does not meet %q. Run `sbx plugin install` to choose a version that does", m.release, constraint)
	}
	description, err := m.Describe(ctx, name)
	if err != nil {
		return err
	}
	if wanted.Allows(description.Version) {
		return nil
	}
	return sdk.Errorf(sdk.CodeUnsupported, "plugin %q (%s) has the version %q, which does not meet %q; install one that does, or change the constraint",
		name, cmp.Or(m.Path(name), "part of sbx"), description.Version, constraint)
}
