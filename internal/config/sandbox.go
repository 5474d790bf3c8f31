package config

import (
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/model"
)

func (s scope) decodeSandbox(address model.Address) Sandbox {
	s.unknowns = new(int)
	b, sandbox := s.node.block, Sandbox{Address: address, Origin: s.node.in.origin()}
	spec := &sandbox.Spec

	var inUse *plugin
	if backend := s.chooseBackend(); backend != nil {
		inUse = backend.plugin
		spec.Backend, sandbox.BackendSecrets = backend.Backend, backend.secrets
		spec.Settings = s.decodeConfig(backend.plugin)
	}
	var ok bool
	if spec.Policy, ok = decode(s, b.attributes["policy"], field.policy); !ok {
		spec.Policy = defaultPolicy()
	}
	if policy, ok := decode(s, b.attributes["setup_policy"], field.policy); ok {
		spec.SetupPolicy = &policy
	}
	sandbox.Description, _ = decode(s, b.attributes["description"], field.text)
	spec.Command, _ = decode(s, b.attributes["command"], field.command)
	spec.Workdir, _ = decode(s, b.attributes["workdir"], field.workdir)
	spec.Path, _ = decode(s, b.attributes["path"], field.searchPath)
	spec.Labels, _ = decode(s, b.attributes["labels"], field.stringMap)

	sandbox.Files, sandbox.HomeFiles = s.decodeFiles(b)
	services := s.decodeServices(b, inUse, loopback{}, &sandbox)
	spec.Ports, spec.Caches = s.decodePorts(b), s.decodeCaches(b)
	spec.Links = s.decodeLinks(b, spec)

	// What self gives is complete only now.
	spec.Env, sandbox.Secrets = s.withSelf(b, &sandbox).decodeEnvironment(b)
	for i, service := range services {
		if envUsesSelf(service.block) && spec.Services[i].Preset == "" {
			rest := sandbox.Services[service.label]
			spec.Services[i].Env, rest.Secrets = service.withSelf(service.block, &sandbox).decodeServiceEnvironment(service.block)
			sandbox.Services[service.label] = rest
		}
	}
	sandbox.shareSecretPasswords()
	spec.Credentials, sandbox.Credentials = s.decodeCredentials(b, spec.Env, sandbox.Secrets)

	spec.Workspace = s.decodeWorkspace(b.child("workspace"))
	if spec.Workspace.Mount && len(sandbox.Files) > 0 {
		s.errorf(b.child("workspace").attributes["mount"].Range(), "File blocks in a mounted workspace",
			"They would be written into your own folder. Put the files there yourself, or copy the workspace instead.")
	}
	spec.Setup, sandbox.Steps = s.decodeSetup(b, sandbox.Secrets)
	spec.Hooks = s.decodeHooks(b)
	spec.Lifecycle, sandbox.Ignore = s.decodeLifecycle(b.child("lifecycle"))
	sandbox.Pending = *s.unknowns > 0 || s.ringsOpen && len(s.node.lateNeeds) > 0
	return sandbox
}

func envUsesSelf(b *block) bool {
	env := b.attributes["env"]
	return env != nil && slices.Contains(env.bound, "self")
}

// withSelf binds self if the block's env refers to it.
func (s scope) withSelf(b *block, sandbox *Sandbox) scope {
	if !envUsesSelf(b) {
		return s
	}
	sandbox.UsesSelf = sandbox.UsesSelf || b.attributes["env"].facts
	return s.with("self", s.memberValue(s.node.group, sandbox))
}

func (f field) command(value cty.Value) model.Command {
	ty := value.Type()
	if ty == cty.String || ty == cty.DynamicPseudoType {
		return model.Command{Line: f.word(value)}
	}
	if !ctyval.IsSequence(ty) {
		f.failf("Expected a line for the shell or a list of arguments, but found %s.", ctyval.Describe(value))
	}
	argv := f.list(value)
	if len(argv) == 0 || argv[0] == "" {
		f.failf("The list must start with a program.")
	}
	return model.Command{Argv: argv}
}

func (f field) searchPath(value cty.Value) []string {
	folders := f.words(value)
	for _, folder := range folders {
		if strings.Contains(folder, ":") {
			f.failf("%q holds a colon. Give each folder as an element of its own.", folder)
		}
	}
	return folders
}
