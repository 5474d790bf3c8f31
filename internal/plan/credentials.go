package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
)

func (all leaves) addCredentials(prefix string, credentials []model.Credential) {
	for _, c := range credentials {
		path := prefix + "credential" + member(c.Name)
		if c.Digest != "" {
			all[path+".value"] = leaf{value: encode(c.Digest), sensitive: true}
		}
		all[path+".hosts"] = leaf{value: encode(c.Hosts), looseness: looseness{order: moreBoundHosts, entries: c.Hosts}}
		// One that is left out is shown as what it means, so that only a whole credential comes or goes.
		methods, paths := orAny(c.Methods, "*"), orAny(c.Paths, "/*")
		all[path+".methods"] = leaf{value: encode(methods), looseness: looseness{order: morePatterns, entries: methods}}
		all[path+".paths"] = leaf{value: encode(paths), looseness: looseness{order: morePatterns, entries: paths}}
	}
}

func orAny(entries []string, anything string) []string {
	if len(entries) == 0 {
		return []string{anything}
	}
	return entries
}

// wideCredentialWarnings marks each credential that goes to hosts which it does not name.
func wideCredentialWarnings(spec model.Spec) (warnings []string) {
	credentials := slices.Clone(spec.Credentials)
	for _, step := range spec.Setup {
		credentials = append(credentials, step.Credentials...)
	}
	for _, c := range credentials {
		if i := slices.IndexFunc(c.Hosts, func(rule string) bool { return strings.ContainsAny(rule, "*/") }); i >= 0 {
			warnings = append(warnings, fmt.Sprintf("credential %q is wide: whoever has a server under %q can be sent its value", c.Name, c.Hosts[i]))
		}
	}
	return warnings
}
