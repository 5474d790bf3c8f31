package config

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
)

const defaultSetupTimeout = 30 * time.Minute

// existing makes a reader of the path of something that is on this machine.
func existing(what string, is func(fs.FileMode) bool) func(field, cty.Value) string {
	return func(f field, value cty.Value) string {
		name := f.hostPath(value)
		if info, err := os.Stat(name); err != nil {
			f.failf("Cannot use %s: %v. A relative path starts at the file that holds it.", name, withoutPath(err))
		} else if !is(info.Mode()) {
			f.failf("%s is not %s.", name, what)
		}
		return name
	}
}

// workspacePath cleans name, and reports whether it is inside the workspace.
func workspacePath(name string) (string, bool) {
	name = path.Clean(name)
	return name, name != "." && fs.ValidPath(name) && !strings.Contains(name, "\x00")
}

func (s scope) decodeFiles(sandbox *block) (files map[string]File) {
	var headers map[string]hcl.Range
	for b := range s.instances(sandbox, "file") {
		file := b.decodeFile(b.block)
		name, inside := workspacePath(b.label)
		switch first, taken := headers[name]; {
		case b.phantom && b.label == "":
		case !inside:
			s.errorf(b.header, "Invalid file path", "%q must name a file inside the workspace, by a relative path.", b.label)
		case taken:
			s.reportDuplicate(b.header, fmt.Sprintf("file %q", name), first)
		default:
			put(&headers, name, b.header)
			put(&files, name, file)
		}
	}
	for name, header := range headers {
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			if other, taken := headers[folder]; taken {
				s.errorf(header, "Invalid file path", "%q needs a folder where %s puts the file %q.", name, position(other), folder)
			}
		}
	}
	return files
}

func (s scope) decodeFile(b *block) (file File) {
	content, source := b.attributes["content"], b.attributes["source"]
	failures := s.failures
	var hasContent, hasSource bool
	file.Content, hasContent = decode(s, content, field.text)
	file.Source, hasSource = decode(s, source, existing("a regular file", fs.FileMode.IsRegular))
	explained := b.misread || s.failures > failures || s.doubts(content) || s.doubts(source)
	if hasContent == hasSource && !explained {
		s.errorf(b.header, "Invalid file block", "Set exactly one of content and source.")
	}
	file.Mode, _ = decode(s, b.attributes["mode"], field.fileMode)
	return file
}

// doubts reports whether e may lack a value for a reason that is not its own,
// or that another member has reported.
func (s scope) doubts(e *expr) bool {
	return e != nil && (e.broken || e.refersToVague() || s.phantom && len(e.bound) > 0 || s.node.shared[e].failed)
}

func (f field) fileMode(value cty.Value) uint32 {
	mode, err := strconv.ParseUint(f.text(value), 8, 32)
	if err != nil || mode == 0 || mode > uint64(fs.ModePerm) {
		f.failf(`Write permissions in octal, from "0001" to "0777", as in "0755".`)
	}
	return uint32(mode)
}

func (s scope) decodeSetup(sandbox *block) (stored []model.Step, steps []Step) {
	var headers map[string]hcl.Range
	for b := range s.instances(sandbox, "setup") {
		kept := model.Step{Name: b.label, Timeout: defaultSetupTimeout}
		step := Step{Dir: b.doc.dir, Location: b.locateHeader()}
		kept.Run, _ = decode(b.scope, b.attributes["run"], field.command)
		kept.Env, step.Secrets = b.decodeEnvironment(b.block)
		kept.Inputs, _ = decode(b.scope, b.attributes["inputs"], field.globs)
		if timeout, ok := decode(b.scope, b.attributes["timeout"], positive(field.duration)); ok {
			kept.Timeout = timeout
		}
		switch first, taken := headers[b.label]; {
		case b.phantom && b.label == "":
		case strings.TrimSpace(b.label) == "" || strings.Contains(b.label, "\x00"):
			s.errorf(b.header, "Invalid step name", "A step needs a name that can be shown.")
		case taken:
			s.reportDuplicate(b.header, fmt.Sprintf("setup %q", b.label), first)
		default:
			put(&headers, b.label, b.header)
			stored, steps = append(stored, kept), append(steps, step)
		}
	}
	return stored, steps
}

func (s scope) decodeHooks(sandbox *block) (hooks map[model.Hook]model.Command) {
	events := []string{string(model.OnReady), string(model.OnError), string(model.OnDestroy)}
	var headers map[string]hcl.Range
	for b := range s.instances(sandbox, "hook") {
		run, _ := decode(b.scope, b.attributes["run"], field.command)
		switch first, taken := headers[b.label]; {
		case b.phantom && b.label == "":
		case !slices.Contains(events, b.label):
			s.errorf(b.header, "Unknown hook", "A hook is %s.%s", oneOf(events), diag.DidYouMean(b.label, events))
		case taken:
			s.reportDuplicate(b.header, fmt.Sprintf("hook %q", b.label), first)
		default:
			put(&headers, b.label, b.header)
			put(&hooks, model.Hook(b.label), run)
		}
	}
	return hooks
}

func (f field) globs(value cty.Value) []string {
	globs := f.words(value)
	for _, glob := range globs {
		if !doublestar.ValidatePattern(glob) {
			f.failf("%q is not a valid glob.", glob)
		}
	}
	return globs
}
