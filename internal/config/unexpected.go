package config

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/sbx-provisioner/sbx/internal/diag"
)

// unexpected is an attribute or block that its parent's shape does not have.
type unexpected struct {
	name    string
	isBlock bool
	at      hcl.Range // its name
	value   hcl.Range // an attribute's value or a block's header
}

// explainsMissing reports whether an unexpected name is probably a misspelt
// required attribute, so that one mistake is not reported twice.
func explainsMissing(s *shape, extras []unexpected) bool {
	return slices.ContainsFunc(extras, func(extra unexpected) bool {
		nearest := diag.Nearest(extra.name, s.names())
		return slices.ContainsFunc(s.attributes, func(a attribute) bool { return a.name == nearest && a.traits&required != 0 })
	})
}

var (
	secretName = regexp.MustCompile(`(?i)secret|sensitive|token|pass|pwd|key|credential|auth`)
	secretText = regexp.MustCompile(`(?i)(?:secret|token|pass|pwd|key|credential|auth)[\w-]*\\?"?\s*[=:]|://[^/\s]*@`)
)

// mayBeSecret guesses whether an unexpected attribute's value is a secret: from the
// setting that was probably meant, or else from its block, name and text.
func (s unexpected) mayBeSecret(parent *block, nearest string) bool {
	text := parent.doc.text(s.value)
	// A backend's credentials can have any name.
	if callsSensitive.Match(text) || parent.shape.name == string(kindBackend) {
		return true
	}
	if i := slices.IndexFunc(parent.shape.attributes, func(a attribute) bool { return a.name == nearest }); i >= 0 {
		return parent.shape.attributes[i].traits&hidden != 0
	}
	// So can a variable's value, and in JSON an unexpected attribute may be a whole block.
	return parent.shape == variableShape || parent.shape == topShape ||
		secretName.MatchString(s.name) || secretText.Match(text)
}

// reportUnexpected uses hint if it has no more specific advice.
func (r *run) reportUnexpected(parent *block, s unexpected, hint string) {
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
	switch advice := migrationHints[[2]string{parent.shape.name, s.name}]; {
	case advice != "":
		r.errorf(s.at, "Unknown "+what, "%s", advice)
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

// reportUnexpectedInSandbox recognises a plugin's setting that is outside its block.
func (s scope) reportUnexpectedInSandbox() {
	b := s.node.block
	for _, extra := range b.unexpected {
		owner := ""
		if !slices.Contains(b.shape.names(), extra.name) {
			owner = s.pluginWithSetting(extra.name)
		}
		if owner == "" {
			s.reportUnexpected(b, extra, ` A plugin's own settings go in a config "PLUGIN" block.`)
			continue
		}
		b.doc.reveal(extra.at)
		b.doc.reveal(extra.value)
		s.errorf(extra.at, fmt.Sprintf("Misplaced setting %q", extra.name), "It belongs to a plugin. Put it in config %q { … }.", owner)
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

const inAPolicy = `It goes in a policy "NAME" block, which a sandbox chooses with policy = policy.NAME.`

// migrationHints has advice for names from Terraform and Compose. A key is the
// enclosing block, which is empty at the top level, and the unknown name.
var migrationHints = map[[2]string]string{
	{"", "data"}:      "sbx has no data sources. Use a variable, or a function such as file().",
	{"", "provider"}:  `Where sandboxes run is a backend: write backend "NAME" { … }, or leave it out for the defaults.`,
	{"", "resource"}:  `The only resource is a sandbox: write sandbox "NAME" { … }.`,
	{"", "terraform"}: "sbx needs no such block. Remove it.",

	{"sandbox", "environment"}: `Write env = { NAME = "value" }.`,
	{"sandbox", "exec"}:        inAPolicy,
	{"sandbox", "image"}:       `An image needs a backend that runs one: write backend = "docker" and config "docker" { image = … }.`,
	{"sandbox", "limits"}:      inAPolicy,
	{"sandbox", "network"}:     inAPolicy,
	{"sandbox", "provisioner"}: `Write setup "NAME" { run = … }.`,
	{"sandbox", "volumes"}:     `workspace { source = "." } copies a folder in, and shares it with mount = true. A cache block outlives the sandbox.`,
}

// unsupportedFunctionHint has advice for the functions of Terraform that sbx leaves out.
func unsupportedFunctionHint(name string) string {
	switch name {
	case "timestamp", "plantimestamp", "uuid", "bcrypt":
		return "sbx has no function that reads a clock or makes random values, since no plan would ever be empty. Pass the value in a variable."
	case "list":
		return "Write tolist([a, b]), or just [a, b]."
	case "map":
		return "Write tomap({ a = b }), or just { a = b }."
	case "type":
		return "Only `sbx console` has type(), around a whole expression."
	default:
		return ""
	}
}
