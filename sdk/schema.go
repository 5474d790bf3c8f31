package sdk

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
)

// Schema declares the settings that a block takes. sbx checks configurations
// against it, so a plugin only gets values of the declared types.
type Schema []Attribute

// Attribute is one setting.
type Attribute struct {
	Name        string
	Type        Type
	Description string

	Required bool

	// Replaces says that a change makes a new sandbox instead of updating it.
	Replaces bool

	// Confined says that no value lets a sandbox reach more of the host or of the
	// backend, and that a path is only read. A module from git can choose only such
	// settings itself; its caller must pass in the others. A block and each setting
	// in it say so separately.
	Confined bool

	// Sensitive settings are never shown or stored. Only a backend's own
	// top-level settings can be sensitive.
	Sensitive bool

	// OneOf, if not empty, lists the values that a TypeString may have.
	OneOf []string

	// Attributes are the members of a TypeBlock or of a TypeObjectList's items.
	Attributes Schema
}

// Type is how a setting is written, and what it decodes into.
type Type string

// The types of settings.
const (
	TypeString     Type = "string"
	TypeBool       Type = "bool"
	TypeInt        Type = "int"
	TypeSize       Type = "size"        // "512MiB", into an int64 of bytes
	TypeDuration   Type = "duration"    // "90s", into a time.Duration
	TypePath       Type = "path"        // a path on sbx's machine, made absolute
	TypeStringList Type = "string_list" // into a []string
	TypePathList   Type = "path_list"   // into a []string, each made absolute
	TypeStringMap  Type = "string_map"  // into a map[string]string
	TypeBlock      Type = "block"       // at most one nested block, into a struct
	TypeObjectList Type = "object_list" // [{ … }, { … }], into a slice of structs
)

// Settings holds a JSON value for each setting that the user gave. The plugin supplies
// the defaults for the others.
type Settings map[string]json.RawMessage

// Decode fills the fields of a struct by their json tags, and leaves the
// fields of absent settings as they were.
func (s Settings) Decode(into any) error {
	object, err := json.Marshal(s)
	if err == nil {
		err = json.Unmarshal(object, into)
	}
	if err != nil {
		return Errorf(CodeInvalid, "decoding settings: %w", err)
	}
	return nil
}

// Equal reports whether both hold the same values. Spacing, escapes and the
// order of keys do not count, since storing JSON changes them.
func (s Settings) Equal(other Settings) bool {
	return maps.EqualFunc(s, other, func(a, b json.RawMessage) bool {
		if bytes.Equal(a, b) {
			return true
		}
		decode := func(text []byte) (value any, ok bool) {
			decoder := json.NewDecoder(bytes.NewReader(text))
			decoder.UseNumber()
			ok = decoder.Decode(&value) == nil
			return value, ok
		}
		first, firstOK := decode(a)
		second, secondOK := decode(b)
		return firstOK && secondOK && reflect.DeepEqual(first, second)
	})
}

// EncodeSettings is the reverse of [Settings.Decode].
func EncodeSettings(from any) (Settings, error) {
	var settings Settings
	object, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(object, &settings)
	}
	if err != nil {
		return nil, fmt.Errorf("encoding settings: %w", err)
	}
	return settings, nil
}
