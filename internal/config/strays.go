package config

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/sbx-provisioner/sbx/internal/diag"
)

// stray is an attribute or block that its parent's shape does not have.
type stray struct {
	name    string
	isBlock bool
	at      hcl.Range // its name
	value   hcl.Range // an attribute's value or a block's header
}

// explainsMissing reports whether a stray stands in for a required attribute,
// which would make two errors of one mistake.
func explainsMissing(s *shape, strays []stray) bool {
	return slices.ContainsFunc(strays, func(stray stray) bool {
		nearest := diag.Nearest(stray.name, s.names())
		return slices.ContainsFunc(s.attributes, func(a attribute) bool { return a.name == nearest && a.traits&required != 0 })
	})
}

var (
	secretName = regexp.MustCompile(`(?i)secret|sensitive|token|pass|pwd|key|credential|auth`)
	secretText = regexp.MustCompile(`(?i)(?:secret|token|pass|pwd|key|credential|auth)[\w-]*\\?"?\s*[=:]|://[^/\s]*@`)
)

// mayBeSecret judges a stray attribute's value by the setting that was probably
// meant, and with none by where it is and how it reads.
func (s stray) mayBeSecret(parent *block, nearest string) bool {
	text := parent.doc.text(s.value)
	// A backend's credentials go by any name.
	if callsSensitive.Match(text) || parent.shape.name == string(kindBackend) {
		return true
	}
	if i := slices.IndexFunc(parent.shape.attributes, func(a attribute) bool { return a.name == nearest }); i >= 0 {
		return parent.shape.attributes[i].traits&hidden != 0
	}
	// So does a variable's value, and in JSON a stray may be a whole block.
	return parent.shape == variableShape || parent.shape == topShape ||
		secretName.MatchString(s.name) || secretText.Match(text)
}

// reportStray gives hint if it has nothing better to say.
func (r *run) reportStray(parent *block, s stray, hint string) {
	parent.doc.reveal(s.at)
	kind := "setting"
	if s.isBlock {
		kind = "block"
	}
	what := fmt.Sprintf("%s %q", kind, s.name)
	nearest := diag.Nearest(s.name, parent.shape.names())
	if s.isBlock || !s.mayBeSecret(parent, nearest) {
		parent.doc.reveal(s.value)
	}
	switch habit := habits[[2]string{parent.shape.name, s.name}]; {
	case habit != "":
		r.errorf(s.at, "Unknown "+what, "%s", habit)
	case nearest == s.name && s.isBlock:
		r.errorf(s.at, "Unexpected "+what, "This is a setting: write %s = … with an equals sign.", s.name)
	case nearest == s.name:
		r.errorf(s.at, "Unexpected "+what, "This is a block: write %s { … } with no equals sign.", s.name)
	case nearest != "":
		r.errorf(s.at, "Unknown "+what, "Did you mean %q?", nearest)
	case len(parent.shape.names()) == 0:
		r.errorf(s.at, "Unknown "+what, "Nothing can be set here.%s", hint)
	default:
		r.errorf(s.at, "Unknown "+what, "Expected here: %s.%s", oneOf(parent.shape.names()), hint)
	}
}

// reportSandboxStrays recognises a plugin's setting that is outside its block.
func (s scope) reportSandboxStrays() {
	b := s.node.block
	for _, stray := range b.strays {
		owner := ""
		if !slices.Contains(b.shape.names(), stray.name) {
			owner = s.pluginWithSetting(stray.name)
		}
		if owner == "" {
			s.reportStray(b, stray, ` A plugin's own settings go in a config "PLUGIN" block.`)
			continue
		}
		b.doc.reveal(stray.at)
		b.doc.reveal(stray.value)
		s.errorf(stray.at, fmt.Sprintf("Misplaced setting %q", stray.name), "It belongs to a plugin. Put it in config %q { … }.", owner)
	}
}

// pluginWithSetting prefers the sandbox's own plugin. Only Validate starts
// plugins that are not in use.
func (s scope) pluginWithSetting(name string) string {
	candidates := s.installedPlugins()
	if members := s.node.group.members; len(members) > 0 {
		candidates = append([]string{members[0].Spec.Backend.Plugin}, candidates...)
	}
	for _, candidate := range candidates {
		p := s.plugins[candidate]
		if p == nil && s.validating && s.isInstalled(candidate) {
			p = s.describePlugin(candidate, s.node.at)
		}
		if p != nil && slices.Contains(p.configShape.names(), name) {
			return candidate
		}
	}
	return ""
}
