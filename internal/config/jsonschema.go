package config

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// schemaKey is where a JSON file tells an editor of its schema.
const schemaKey = "$schema"

// keywords is a JSON Schema, or a part of one.
type keywords = map[string]any

// schemaWriter turns shapes into the definitions of a JSON Schema.
type schemaWriter struct {
	plugins     map[string]sdk.Description
	definitions keywords
}

// JSONSchema describes *.sbx.json files, with the settings of the installed plugins.
// One that does not start gets a warning, and its settings are left open.
func JSONSchema(ctx context.Context, catalog Catalog) (json.RawMessage, diag.List) {
	w := schemaWriter{plugins: map[string]sdk.Description{}, definitions: valueDefinitions()}
	var warnings diag.List
	for _, name := range catalog.Names() {
		description, err := catalog.Describe(ctx, name)
		if err != nil {
			warning := diag.Errorf(sdk.CodeUnavailable, fmt.Sprintf("The schema lacks the settings of plugin %q", name), "%s", diag.Sentence(err.Error()))[0]
			warning.Severity = diag.Warning
			warnings = append(warnings, warning)
			continue
		}
		w.plugins[name] = description
	}
	file := w.body("", topShape, nil)
	file["properties"].(keywords)[schemaKey] = keywords{"type": "string"}
	schema := keywords{schemaKey: "http://json-schema.org/draft-07/schema#", "title": "An sbx configuration", "definitions": w.definitions}
	maps.Copy(schema, file)
	return encode(schema), warnings
}

func reference(name string) keywords { return keywords{"$ref": "#/definitions/" + name} }

func described(schema keywords, description string) keywords {
	if description == "" {
		return schema
	}
	return keywords{"description": description, "allOf": []any{schema}} // a $ref hides what is beside it
}

// repeatable defines an object, and returns what takes it or an array of them, as
// HCL's JSON does for a block and for each of its labels.
func (w schemaWriter) repeatable(path string, object keywords) keywords {
	w.definitions[path] = object
	return keywords{"if": keywords{"type": "array"}, "then": keywords{"items": reference(path)}, "else": reference(path)}
}

// body describes one block. settings is what its shape was made from, if that is a plugin's.
func (w schemaWriter) body(path string, s *shape, settings sdk.Schema) keywords {
	properties, dynamic := keywords{"//": keywords{"description": "A comment."}}, keywords{}
	body := keywords{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": s.open || s == localsShape}
	var needed []string
	for _, a := range s.attributes {
		if setting, found := findSetting(settings, a.name); found {
			properties[a.name] = settingSchema(setting)
		} else {
			properties[a.name] = attributeSchema(s, a.name)
		}
		if a.traits&required != 0 {
			needed = append(needed, a.name)
		}
	}
	if needed != nil {
		body["required"] = needed
	}
	for _, child := range s.blocks {
		at := path + "." + child.name
		if path == "" {
			at = "block." + child.name
		}
		setting, isSetting := findSetting(settings, child.name)
		content := w.repeatable(at, w.body(at, child, setting.Attributes))
		if child.dynamic {
			dynamic[child.name] = w.generator(at, child, content)
		}
		if child.label != "" {
			content = w.repeatable(at+".labels", w.labels(at, s, child, content))
		}
		if !isSetting {
			setting.Description = blockSummary(child.name)
		}
		properties[child.name] = described(content, setting.Description)
	}
	if len(dynamic) > 0 {
		properties[dynamicShape.name] = w.repeatable(path+".dynamic", keywords{"type": "object", "properties": dynamic, "additionalProperties": false})
	}
	return body
}

// generator describes a dynamic block that makes s.
func (w schemaWriter) generator(path string, s *shape, content keywords) keywords {
	body := w.body("", dynamicShape, nil)
	properties, needed := body["properties"].(keywords), []string{"for_each", "content"}
	if properties["content"] = content; s.label == "" {
		delete(properties, "labels")
	} else {
		needed = append(needed, "labels")
	}
	body["required"] = needed
	return w.repeatable(path+".generator", body)
}

// labels describes the object whose keys are the labels of s.
func (w schemaWriter) labels(path string, parent, s *shape, content keywords) keywords {
	known := keywords{}
	labels := keywords{"type": "object", "minProperties": 1, "properties": known, "additionalProperties": content}
	switch {
	case s.name == "hook":
		for _, event := range hookEvents {
			known[event] = content
		}
		labels["additionalProperties"] = false
	case s.name == "config":
		for name, plugin := range w.plugins {
			settings := plugin.SandboxSchema
			if parent == serviceShape {
				settings = plugin.ServiceSchema
			}
			at := path + "@" + name
			known[name] = w.repeatable(at, w.body(at, settingsShape(s.name, settings, 0), settings))
		}
	case s == backendShape:
		w.backends(path, known)
	}
	return labels
}

// backends gives a backend block the settings of the plugin that it names, or else of its label's.
func (w schemaWriter) backends(path string, labels keywords) {
	var named []any
	for _, name := range slices.Sorted(maps.Keys(w.plugins)) {
		at, settings := path+"@"+name, w.plugins[name].BackendSchema
		w.definitions[at] = w.body(at, backendShapeWith(settings), settings)
		named = append(named, keywords{
			"if":   keywords{"required": []string{"plugin"}, "properties": keywords{"plugin": keywords{"const": name}}},
			"then": reference(at),
		})
		labels[name] = w.repeatable(at+".label", keywords{"if": keywords{"required": []string{"plugin"}}, "then": reference(path), "else": reference(at)})
	}
	if named != nil {
		w.definitions[path].(keywords)["allOf"] = named
	}
}

func settingSchema(setting sdk.Attribute) keywords {
	var schema keywords
	switch setting.Type {
	case sdk.TypeString, sdk.TypePath:
		if schema = aString; len(setting.OneOf) > 0 {
			schema = aChoice(setting.OneOf...)
		}
	case sdk.TypeBool:
		schema = aBool
	case sdk.TypeInt:
		schema = anInteger
	case sdk.TypeSize:
		schema = aSize
	case sdk.TypeDuration:
		schema = aDuration
	case sdk.TypeStringList, sdk.TypePathList:
		schema = aList
	case sdk.TypeStringMap:
		schema = aMap
	case sdk.TypeBlock:
		schema = objectSchema(setting.Attributes)
	case sdk.TypeObjectList:
		schema = orComputed(keywords{"type": "array", "items": objectSchema(setting.Attributes)})
	default:
		schema = anything
	}
	return described(schema, setting.Description)
}

// objectSchema describes settings that are written as a value, and not as a block.
func objectSchema(settings sdk.Schema) keywords {
	properties, needed := keywords{}, []string{}
	for _, setting := range settings {
		if properties[setting.Name] = settingSchema(setting); setting.Required {
			needed = append(needed, setting.Name)
		}
	}
	return orComputed(keywords{"type": "object", "properties": properties, "required": needed, "additionalProperties": false})
}
