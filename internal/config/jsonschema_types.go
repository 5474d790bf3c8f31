package config

import (
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// The types of values. Each also takes null and a template, and what HCL converts to it.
var (
	anything  = keywords{}
	aString   = reference("string")
	aBool     = reference("bool")
	aNumber   = reference("number")
	anInteger = reference("integer")
	aPort     = reference("port")
	aDuration = reference("duration")
	aSize     = reference("size")
	aList     = reference("list")
	aMap      = reference("map")
	aCommand  = reference("command")
	aTemplate = reference("computed") // for what has no literal, such as a policy
)

func valueDefinitions() keywords {
	text := func(pattern string) keywords { return keywords{"type": "string", "pattern": pattern} }
	numeral := text(`^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$`)
	return keywords{
		"computed": keywords{"type": []string{"string", "null"}, "pattern": `[$%]\{`},
		"string":   keywords{"type": []string{"string", "number", "boolean", "null"}},
		"bool":     orComputed(keywords{"type": "boolean"}, text(`^(true|false|1|0)$`)),
		"number":   orComputed(keywords{"type": "number"}, numeral),
		"integer":  orComputed(keywords{"type": "integer"}, numeral),
		"port":     orComputed(keywords{"type": "integer", "minimum": 1, "maximum": 65535}, numeral),
		"duration": orComputed(text(`^\s*\+?([0-9.]+(d|h|m|s|ms|us|µs|μs|ns))+\s*$`)),
		"size":     orComputed(text(`^\s*[0-9.]+\s*([bB]|[kKmMgGtTpP]([iI]?[bB])?)\s*$`)),
		"list":     orComputed(keywords{"type": "array", "items": aString}),
		"map":      orComputed(keywords{"type": "object", "additionalProperties": aString}),
		"command":  keywords{"type": []string{"string", "array", "null"}, "items": aString, "minItems": 1},
	}
}

func orComputed(literals ...any) keywords { return keywords{"anyOf": append(literals, aTemplate)} }

func aChoice[T ~string](choices ...T) keywords { return orComputed(keywords{"enum": choices}) }

// attributeSchema takes any value for an attribute that [attributeTypes] lacks.
func attributeSchema(s *shape, name string) keywords {
	if schema, found := attributeType(s, name); found {
		return schema
	}
	return anything
}

func attributeType(s *shape, name string) (keywords, bool) {
	types := attributeTypes()
	if schema, found := types[s.name+"."+name]; found {
		return schema, true
	}
	schema, found := types[name]
	return schema, found
}

// attributeTypes has an entry for NAME, or for BLOCK.NAME where a block differs.
// It is a function, so that only sbx schema pays for it.
func attributeTypes() map[string]keywords {
	names := keywords{"type": []string{"array", "string"}, "items": keywords{"type": "string"}}
	address := keywords{"type": "string", "pattern": `^\s*(sandbox|module)\.|\$\{`}
	return map[string]keywords{
		"aliases": aList, "allow": aList, "ca_files": aList, "deny": aList, "exclude": aList, "extensions": aList,
		"hosts": aList, "include": aList, "init": aList, "inputs": aList, "methods": aList, "paths": aList,
		"dynamic.labels": aList, "sandbox.path": aList, "service.depends_on": aList,

		"backend": aString, "content": aString, "cwd": aString, "database": aString, "description": aString,
		"error_message": aString, "host_ip": aString, "http": aString, "iterator": aString, "name": aString, "password": aString, "path": aString,
		"plugin": aString, "ref": aString, "source": aString, "type": aString, "url": aString, "user": aString,
		"version": aString, "workdir": aString, "credential.value": aString, "file.mode": aString,

		"condition": aBool, "destroy_on_complete": aBool, "history": aBool, "links_only": aBool, "mount": aBool,
		"nullable": aBool, "on_demand": aBool, "prevent_destroy": aBool, "sensitive": aBool, "serialize": aBool,

		"env": aMap, "labels": aMap, "secrets": aMap,
		"command": aCommand, "exec": aCommand, "run": aCommand, "sha256": aCommand,
		"keep_alive": aDuration, "timeout": aDuration, "ttl": aDuration,
		"memory": aSize, "output_limit": aSize,
		"count": anInteger, "depth": anInteger, "pids": anInteger, "cpu": aNumber,
		"host_port": aPort, "port": aPort, "tcp": orComputed(aPort, keywords{"const": true}),
		"depends_on": names, "ignore_changes": names,
		"policy": aTemplate, "setup_policy": aTemplate, "to": aTemplate,
		"moved.from": address, "moved.to": address,
		"default": anything, "value": anything,
		"for_each": orComputed(keywords{"type": []string{"object", "array"}}),

		"level":        aChoice(sdk.LevelReadOnly, sdk.LevelWorkspaceWrite, sdk.LevelFull),
		"network.mode": aChoice(sdk.NetworkNone, sdk.NetworkAllowlist, sdk.NetworkOpen),
		"preset":       aChoice(model.Postgres, model.MySQL, model.Redis, model.Mongo),
		"protocol":     aChoice("tcp", "udp"),
		"restart":      aChoice("never", model.OnFailure),
		"reuse":        aChoice("none", model.ReuseInstance),
		"snapshot":     aChoice("none", model.AfterSetup),
	}
}

// blockSummary is what an editor shows for a type of block.
func blockSummary(name string) string {
	return map[string]string{
		"backend":    "Where sandboxes run: a plugin, and its settings.",
		"cache":      "A folder that outlives the sandbox.",
		"config":     "Settings for the plugin that the label names.",
		"credential": "A secret that is added to requests for some hosts, and that the sandbox never sees.",
		"file":       "A file to write.",
		"hook":       "A command to run at an event.",
		"lifecycle":  "When the sandbox ends, and what may change it.",
		"link":       "A way to another sandbox's port.",
		"locals":     "Named values, as local.NAME.",
		"module":     "The declarations of another folder or repository.",
		"moved":      "A new address for a sandbox that exists.",
		"output":     "A value for sbx output.",
		"policy":     "What a sandbox may write, reach and run.",
		"port":       "A port that the host or a link can reach.",
		"project":    "The project's name in shared state.",
		"sandbox":    "An environment for running commands.",
		"service":    "A server that runs beside the sandbox's commands.",
		"setup":      "A step that runs once, when the sandbox is created.",
		"variable":   "An input, as var.NAME.",
		"workspace":  "Where the sandbox's files come from.",
	}[name]
}
