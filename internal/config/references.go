package config

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/diag"
)

// expr is an attribute's expression, with its references resolved.
type expr struct {
	hcl.Expression
	name   string
	traits trait
	doc    *document

	nodes    []*node  // the declarations that it refers to
	bound    []string // which of count, each, self and the iterators it uses
	roots    []string // which of path and sbx it uses
	services []string // the names in its references to service.NAME
	facts    bool     // it reads the Facts of self
	broken   bool     // a reference is wrong, and that has been reported
}

func (e *expr) has(t trait) bool { return e.traits&t != 0 }

var rootNames = []string{"var", "local", "sandbox", "policy", "module", "path", "sbx", "count", "each", "self"}

// memberNames lists the names that tell a sandbox block's members apart.
func memberNames(count, forEach bool) []string {
	var names []string
	if count {
		names = append(names, "count")
	}
	if forEach {
		names = append(names, "each")
	}
	return names
}

func (r reader) compile(syntax *hcl.Attribute, traits trait) *expr {
	e := &expr{Expression: syntax.Expr, name: syntax.Name, traits: traits, doc: r.doc}
	r.doc.reveal(syntax.NameRange)
	if e.hidesLiterals() {
		put(&r.secretExprs, e, r.owner)
	} else {
		r.doc.reveal(e.Range())
	}
	if e.has(static) {
		return e
	}
	for _, reference := range e.Variables() {
		if !r.resolve(e, reference) {
			e.broken = true
		}
	}
	return e
}

func (e *expr) hidesLiterals() bool {
	text := e.doc.text(e.Range())
	return e.has(hidden) || bytes.Contains(text, []byte("sensitive")) && callsSensitive.Match(text)
}

// callsSensitive leaves out nonsensitive(. In JSON an escape such as \n may come before the name.
var callsSensitive = regexp.MustCompile(`(?:^|[^n]|[^o]n)sensitive\s*\(`)

func (r reader) resolve(e *expr, reference hcl.Traversal) bool {
	root, name, at := reference.RootName(), stepName(reference, 1), reference.SourceRange()
	isBound := slices.Contains(r.bound, root) && !e.has(expands) || root == "self" && e.has(seesSelf)
	if root == "service" && e.has(seesServices) && !isBound {
		r.doc.reveal(at)
		e.services = append(e.services, name)
		return true
	}
	if isBound || slices.Contains(rootNames, root) {
		r.doc.reveal(at)
	}
	if isBound {
		e.bound = append(e.bound, root)
		e.facts = e.facts || root == "self" && name != "backend"
		return true
	}
	switch root {
	case "var", "local", "sandbox", "policy", "module":
		var target *node
		if kind(root) == kindModule {
			target = r.resolveModule(e, name, at)
		} else {
			target = r.lookUp(r.owner.in, kind(root), name, at)
		}
		if target != nil {
			e.nodes = append(e.nodes, target)
			if e.has(linked) {
				r.linkLoosely(r.owner, target)
			} else {
				r.link(r.owner, target)
			}
		}
		return target != nil
	case "path", "sbx":
		if root == "path" && name == "root" && r.owner.in.confinement != nil {
			r.errorf(at, "Not allowed in a module from git", "It has path.module, but not path.root. The caller can pass that in a variable.")
			return false
		}
		e.roots = append(e.roots, root)
		return true
	case "count":
		r.errorf(at, "count is not available here", "Use count.index inside a sandbox or module block that sets count.")
	case "each":
		r.errorf(at, "each is not available here", "Use each.key and each.value inside a sandbox or module block that sets for_each.")
	case "self":
		r.errorf(at, "self is not available here", "Only a sandbox's own env, and that of its services, can refer to self.")
	default:
		r.reportUnknownRoot(e, root, at)
	}
	return false
}

func (r reader) reportUnknownRoot(e *expr, root string, at hcl.Range) {
	hint := diag.DidYouMean(root, append(slices.Clip(r.bound), rootNames...))
	for _, k := range []kind{kindVariable, kindLocal, kindPolicy, kindSandbox, kindModule} {
		if r.nodes[r.owner.in.id(k, root)] != nil {
			hint = fmt.Sprintf(" Did you mean %s.%s?", k, root)
		}
	}
	if root == "backend" {
		hint = ` A backend is chosen by its name, as in backend = "NAME".`
	}
	if root == strings.ToUpper(root) && bytes.Contains(e.doc.text(e.Range()), []byte("${"+root)) {
		hint += " To leave a variable to the shell, write $NAME or $${NAME}."
	}
	summary := fmt.Sprintf("Unknown name %q", root)
	if e.hidesLiterals() {
		summary = "Unknown name"
	}
	r.errorf(at, summary, "Text goes in quotes, and a reference starts with var, local, sandbox, policy or module.%s", hint)
}

// lookUp finds a declaration, or reports that there is none.
func (r *run) lookUp(m *module, k kind, name string, at hcl.Range) *node {
	if name == "" {
		r.errorf(at, "Incomplete reference", "Name one declaration, as in %s.NAME.", k)
		return nil
	}
	target := r.nodes[m.id(k, name)]
	if target == nil || target.in != m {
		target = nil
		r.errorf(at, fmt.Sprintf("Unknown %s %q", k.noun(), name), "No %s of that name is declared.%s", k.noun(),
			cmp.Or(r.suggest(m, k, name), howToDeclare(k, name)))
	}
	return target
}

func howToDeclare(k kind, name string) string {
	if k == kindLocal {
		return fmt.Sprintf(" Declare it with locals { %s = … }.", name)
	}
	return fmt.Sprintf(" Declare it with %s %q { … }.", k.noun(), name)
}

// suggest gives up after many problems, since each search reads every name.
func (r *run) suggest(m *module, k kind, name string) string {
	const maxSuggestions = 100
	if len(r.problems) >= maxSuggestions {
		return ""
	}
	var labels []string
	for _, n := range slices.Concat(r.declared[k], r.declared[kindArgument]) {
		if n.in == m && n.kind == k {
			labels = append(labels, n.label)
		}
	}
	return diag.DidYouMean(name, labels)
}

// stepName returns the name in a reference's step .NAME or ["NAME"], or "".
func stepName(reference hcl.Traversal, index int) string {
	if index >= len(reference) {
		return ""
	}
	switch step := reference[index].(type) {
	case hcl.TraverseAttr:
		return step.Name
	case hcl.TraverseIndex:
		if step.Key.Type() == cty.String {
			return step.Key.AsString()
		}
	}
	return ""
}

func (r *run) linkDependsOn(n *node, e *expr) {
	if e == nil {
		return
	}
	const summary, detail = "Invalid depends_on", "Write a list of sandboxes or modules, as in depends_on = [sandbox.db]."
	items, problems := hcl.ExprList(e.Expression)
	if problems.HasErrors() {
		r.errorf(e.Range(), summary, detail)
	}
	for _, item := range items {
		reference, problems := hcl.AbsTraversalForExpr(item)
		if problems.HasErrors() || reference.RootName() != string(kindSandbox) && reference.RootName() != string(kindModule) {
			r.errorf(item.Range(), summary, detail)
		} else if target := r.lookUp(n.in, kind(reference.RootName()), stepName(reference, 1), item.Range()); target != nil {
			if target.kind == kindModule {
				target = r.viewOf(target, kindContents, nil)
			}
			r.link(n, target)
		}
	}
}
