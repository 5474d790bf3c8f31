package provision

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// checkNames is for a sandbox whose services and links will have no host names. It refuses what
// asks for one, and warns where the configuration seems to use one.
func (d *desired) checkNames() error {
	lack := d.Host.Require(sdk.CapNames)
	if lack == nil && d.Review.OwnPaths {
		lack = sdk.Errorf(sdk.CodeUnsupported, "it has the machine's own /etc/hosts")
	}
	if lack == nil {
		return nil
	}
	spec := d.Spec
	if slices.ContainsFunc(spec.Services, func(s model.Service) bool { return len(s.Aliases) > 0 }) ||
		slices.ContainsFunc(spec.Links, func(l model.Link) bool { return len(l.Aliases) > 0 }) {
		return fmt.Errorf("aliases cannot resolve: %w", lack)
	}
	texts := []any{spec.Command, spec.Env, spec.Hooks, spec.Setup}
	for _, service := range spec.Services {
		texts = append(texts, service.Command, service.Env, service.Ready.Command)
	}
	for _, file := range d.declared.Files {
		texts = append(texts, file.Content)
	}
	text := model.JSONText(texts)
	for _, n := range spec.Names() {
		// As in db:5432, http://db/ and DB_HOST = "db".
		if regexp.MustCompile(fmt.Sprintf(`(?i)(^|[^\w.-])%[1]s:\d|(://|@)%[1]s[/"\s]|host[a-z]*":"%[1]s"`, regexp.QuoteMeta(n.Name))).MatchString(text) {
			d.warn(fmt.Sprintf("the name %s will not resolve, since %v; use %s", n.Name, lack, n.Address))
		}
	}
	return nil
}

// changesBackend reports whether the backend has anything to do about a change from that spec.
func (d *desired) changesBackend(from model.Spec) bool {
	have, want := from.ForBackend(), d.Spec.ForBackend()
	if d.Host.Require(sdk.CapNames, sdk.CapUpdate) != nil {
		have.Names = want.Names
	}
	return !want.Equal(have)
}
