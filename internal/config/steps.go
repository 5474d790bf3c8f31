package config

import (
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
)

const defaultSetupTimeout = 30 * time.Minute

func (s scope) decodeSetup(sandbox *block, secrets map[string]string) (stored []model.Step, steps []Step) {
	names := labelSet{}
	for b := range s.instances(sandbox, "setup") {
		kept := model.Step{Name: b.label, Timeout: defaultSetupTimeout}
		step := Step{Dir: b.doc.dir, Location: b.locateHeader()}
		kept.Run, _ = decode(b.scope, b.attributes["run"], field.command)
		kept.User, _ = decode(b.scope, b.attributes["user"], field.word)
		kept.Env, step.Secrets = b.decodeEnvironment(b.block)
		kept.Credentials, step.Credentials = b.decodeCredentials(b.block, kept.Env, step.Secrets, secrets)
		if inputs, ok := decode(b.scope, b.attributes["inputs"], field.hostGlobs); ok {
			step.Dir, kept.Inputs = inputs.dir, inputs.globs
		}
		if in := s.node.in; !in.isRoot() {
			step.Location = s.calledFrom(in, *step.Location)
		}
		if timeout, ok := decode(b.scope, b.attributes["timeout"], positive(field.duration)); ok {
			kept.Timeout = timeout
		}
		shown := strings.TrimSpace(b.label) != "" && !strings.Contains(b.label, "\x00")
		if names.add(b, b.label, shown, "A step needs a name that can be shown.") {
			stored, steps = append(stored, kept), append(steps, step)
		}
	}
	return stored, steps
}

var hookEvents = []string{string(model.OnReady), string(model.OnUpdate), string(model.OnError), string(model.OnDestroy)}

func (s scope) decodeHooks(sandbox *block) (hooks map[model.Hook]model.Command) {
	names := labelSet{}
	for b := range s.instances(sandbox, "hook") {
		run, _ := decode(b.scope, b.attributes["run"], field.command)
		if names.add(b, b.label, slices.Contains(hookEvents, b.label), "A hook is "+oneOf(hookEvents)+"."+diag.DidYouMean(b.label, hookEvents)) {
			put(&hooks, model.Hook(b.label), run)
		}
	}
	return hooks
}

// globsFrom shortens globs that a module has made from the project's folder, so that they
// are the same in every checkout, and the same as they were outside the module.
func globsFrom(root string, globs []string) (relative []string, ok bool) {
	for _, glob := range globs {
		rest, inside := strings.CutPrefix(glob, root+"/")
		if !inside {
			return nil, false
		}
		relative = append(relative, rest)
	}
	return relative, len(globs) > 0
}

// hostGlobs are globs of the host's files, and where the relative ones start.
type hostGlobs struct {
	dir   string
	globs []string
}

func (f field) hostGlobs(value cty.Value) hostGlobs {
	read := hostGlobs{f.expr.doc.dir, f.words(value)}
	if globs, ok := globsFrom(f.source.Root, read.globs); ok && !f.node.in.isRoot() {
		read = hostGlobs{f.source.Root, globs}
	}
	f.checkGlobs(read.globs)
	for _, glob := range read.globs {
		if !*f.failed {
			f.refuse(f.checkGlob(f.confinement(), read.dir, glob))
		}
	}
	return read
}

func (f field) checkGlobs(globs []string) {
	for _, glob := range globs {
		if !doublestar.ValidatePattern(glob) {
			f.failf("%q is not a valid glob.", glob)
		}
	}
}
