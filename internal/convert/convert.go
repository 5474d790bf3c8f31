// Package convert writes a configuration from Compose files or a devcontainer.json, once.
//
// Each setting is taken out of the source as it is converted, and whatever is still there
// at the end is reported. So a setting that this package has never heard of cannot be lost silently.
package convert

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A Result is a configuration, and what its source had beyond it.
type Result struct {
	HCL     []byte
	LeftOut []Omission
}

// An Omission is a setting of the source that is left out, or that now works in another way.
type Omission struct {
	Setting   string `json:"setting"`
	Reason    string `json:"reason"`
	Essential bool   `json:"essential"` // the stack may not work without it
}

func (o Omission) String() string { return o.Setting + ": " + o.Reason }

// Describe lists the omissions that are essential, or those that are not, under a heading. It is empty if there are none.
func Describe(omissions []Omission, essential bool) string {
	var list strings.Builder
	for _, o := range omissions {
		if o.Essential == essential {
			list.WriteString("\n- " + o.String())
		}
	}
	switch {
	case list.Len() == 0:
		return ""
	case essential:
		return "Left out, and it may not work without:" + list.String()
	default:
		return "Left out, or changed:" + list.String()
	}
}

// A converter holds one conversion. Its paths are relative to the current folder, as those that it writes are.
type converter struct {
	lookupEnv   func(name string) (string, bool)
	sources     []string
	order       []string // of the services, as the files have them
	projectName string

	variables []*variable
	locals    []local
	opened    map[string]node // by address, the mappings whose remaining keys are left out
	leftOut   []Omission
	problems  []string
}

// Files converts a devcontainer.json, or Compose files that are merged in order, to a configuration for the current folder.
func Files(names []string, lookupEnv func(name string) (string, bool)) (Result, error) {
	c := &converter{lookupEnv: lookupEnv, opened: map[string]node{}}
	read := c.readCompose
	if slices.ContainsFunc(names, isDevcontainer) {
		read = c.readDevcontainer
	}
	s, err := read(names)
	if len(c.problems) > 0 {
		err = errors.New(strings.Join(c.problems, "\n"))
	}
	if err != nil {
		return Result{}, diag.Errorf(sdk.CodeInvalid, "Cannot convert "+strings.Join(names, ", "), "%s", c.source(err.Error()))
	}
	content := c.write(s)
	return Result{HCL: content, LeftOut: c.leftOut}, nil
}

func isDevcontainer(name string) bool {
	base := strings.ToLower(filepath.Base(name))
	return strings.HasPrefix(filepath.Ext(base), ".json") && !strings.Contains(base, "compose")
}

// lose reports a setting that the stack may not work without.
func (c *converter) lose(setting, reason string, args ...any) {
	c.omit(Omission{setting, fmt.Sprintf(reason, args...), true})
}

// note reports a setting that the stack should work without, or that works in another way.
func (c *converter) note(setting, reason string, args ...any) {
	c.omit(Omission{setting, fmt.Sprintf(reason, args...), false})
}

func (c *converter) omit(o Omission) {
	o.Setting, o.Reason = c.source(o.Setting), c.source(o.Reason)
	if !slices.Contains(c.leftOut, o) {
		c.leftOut = append(c.leftOut, o)
	}
}
