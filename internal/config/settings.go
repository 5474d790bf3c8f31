package config

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// settingsShape turns a plugin's schema into a shape whose attributes all have
// the traits common.
func settingsShape(name string, schema sdk.Schema, common trait) *shape {
	s := &shape{name: name, dynamic: true}
	for _, setting := range schema {
		traits := common
		if setting.Sensitive && name == backendShape.name {
			traits |= secret
		}
		if setting.Type == sdk.TypeBlock {
			s.blocks = append(s.blocks, settingsShape(setting.Name, setting.Attributes, traits))
			continue
		}
		if setting.Required {
			traits |= required
		}
		s.attributes = append(s.attributes, attribute{setting.Name, traits})
	}
	return s
}

func findSetting(schema sdk.Schema, name string) (sdk.Attribute, bool) {
	index := slices.IndexFunc(schema, func(setting sdk.Attribute) bool { return setting.Name == name })
	if index < 0 {
		return sdk.Attribute{}, false
	}
	return schema[index], true
}

// encode is for strings, numbers and collections of them, so it cannot fail.
func encode(value any) json.RawMessage { return json.RawMessage(model.JSONText(value)) }

// decodeSettings makes a setting unknown as a whole if any part of it is.
func (s scope) decodeSettings(b *block, schema sdk.Schema) (settings sdk.Settings) {
	for _, setting := range schema {
		unknowns := *s.unknowns
		var value json.RawMessage
		if setting.Type == sdk.TypeBlock {
			value = s.decodeSettingsBlock(b, setting)
		} else {
			value, _ = decode(s, b.attributes[setting.Name], func(f field, value cty.Value) json.RawMessage {
				if !setting.Confined {
					f.requirePassed(setting.Name, value)
				}
				return f.setting(setting, value)
			})
		}
		if *s.unknowns > unknowns {
			value = encode(model.Unknown)
		}
		if value != nil {
			put(&settings, setting.Name, value)
		}
	}
	return settings
}

func (s scope) decodeSettingsBlock(parent *block, setting sdk.Attribute) (value json.RawMessage) {
	var first *block
	for b := range s.instances(parent, setting.Name) {
		switch {
		case b.mayNotExist:
		case first != nil:
			s.errorf(b.header, "Duplicate "+setting.Name+" block", "There can be only one, and %s makes another.", position(first.header))
		default:
			first = b.block
		}
		if !setting.Confined && s.node.in.confinement != nil {
			s.errorf(b.header, "Not allowed in a module from git", "The plugin does not say that a %s block keeps a sandbox from the host.", setting.Name)
		}
		value = json.RawMessage("{}")
		if settings := b.decodeSettings(b.block, setting.Attributes); settings != nil {
			value = encode(settings)
		}
	}
	if value == nil && setting.Required {
		s.errorf(parent.header, "Missing "+setting.Name+" block", "This %s block needs one.", parent.shape.name)
	}
	return value
}

// settingPath reads a path that, unless its setting is confined, the sandbox may be able to change.
func settingPath(setting sdk.Attribute) func(field, cty.Value) string {
	return func(f field, value cty.Value) string {
		path := f.hostPath(value)
		if !setting.Confined {
			f.requirePassedPath(path)
		}
		return path
	}
}

func (f field) setting(setting sdk.Attribute, value cty.Value) json.RawMessage {
	switch setting.Type {
	case sdk.TypeString:
		if len(setting.OneOf) > 0 {
			return encode(f.among(setting.OneOf, f.text(value)))
		}
		return encode(f.text(value))
	case sdk.TypeBool:
		return encode(f.boolean(value))
	case sdk.TypeInt:
		return encode(f.integer(value))
	case sdk.TypeSize:
		return encode(f.size(value))
	case sdk.TypeDuration:
		return encode(f.duration(value))
	case sdk.TypePath:
		return encode(settingPath(setting)(f, value))
	case sdk.TypeStringList:
		return encode(append([]string{}, f.list(value)...))
	case sdk.TypePathList:
		return encode(append([]string{}, f.listOf(value, settingPath(setting))...))
	case sdk.TypeStringMap:
		return encode(model.Merge(f.stringMap(value))) // never nil
	case sdk.TypeBlock: // inside an object
		return f.object(setting.Attributes, value)
	case sdk.TypeObjectList:
		elements, _ := f.elements(value)
		objects := make([]json.RawMessage, len(elements))
		for i, element := range elements {
			objects[i] = f.object(setting.Attributes, element)
		}
		return encode(objects)
	default:
		f.failf("The plugin gives it the type %q, which this version of sbx does not know. Use a newer sbx.", setting.Type)
		return nil
	}
}

func (f field) object(schema sdk.Schema, value cty.Value) json.RawMessage {
	entries, ok := f.entries(value)
	if !ok {
		return nil
	}
	object := sdk.Settings{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if setting, found := findSetting(schema, name); found {
			object[name] = f.setting(setting, entries[name])
			continue
		}
		names := settingsShape("", schema, 0).names()
		f.failf("Its objects take %s, not %q.%s", oneOf(names), name, diag.DidYouMean(name, names))
	}
	for _, setting := range schema {
		if setting.Required && object[setting.Name] == nil {
			f.failf("Each of its objects needs %q.", setting.Name)
		}
	}
	return encode(object)
}
