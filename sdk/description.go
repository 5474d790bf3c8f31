package sdk

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Check validates a description's schemas. sbx refuses a plugin that fails it.
func (d Description) Check() error {
	in := func(which string, err error) error {
		if err != nil {
			return fmt.Errorf("in the %s schema, %w", which, err)
		}
		return nil
	}
	return cmp.Or(
		in("backend", d.BackendSchema.check(true, "plugin", "version", "sha256")),
		in("sandbox", d.SandboxSchema.check(false)),
		in("service", d.ServiceSchema.check(false)),
	)
}

func (s Schema) check(maybeSensitive bool, reserved ...string) error {
	seen := map[string]bool{"": true}
	for _, attribute := range s {
		var err error
		switch attribute.Type {
		case TypeBlock, TypeObjectList:
			err = attribute.Attributes.check(false)
		case TypeString, TypeBool, TypeInt, TypeSize, TypeDuration, TypePath, TypeStringList, TypePathList, TypeStringMap:
			if len(attribute.Attributes) > 0 {
				err = errors.New("its type has no members")
			}
		default:
			err = fmt.Errorf("its type %q is unknown", attribute.Type)
		}
		switch {
		case seen[attribute.Name]:
			err = errors.New("its name is empty or repeated")
		case slices.Contains(reserved, attribute.Name):
			err = errors.New("its name is one of sbx's own")
		case attribute.Sensitive && !maybeSensitive:
			err = errors.New("it cannot be sensitive here")
		case len(attribute.OneOf) > 0 && attribute.Type != TypeString:
			err = errors.New("only a string can list its values")
		}
		if err != nil {
			return fmt.Errorf("setting %q: %w", attribute.Name, err)
		}
		seen[attribute.Name] = true
	}
	return nil
}
