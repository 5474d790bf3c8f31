package model

import (
	"path"
	"strings"
)

// HomePrefix begins a path in a sandbox's home.
const HomePrefix = "~/"

// Home is where a sandbox's [Spec.HomeFiles] are.
type Home struct {
	Path string `json:"path"`

	// Digests are of the files as sbx or setup left them. Any other content is the sandbox's edit.
	Digests map[string]string `json:"digests,omitempty"`
}

// Of returns the absolute path of a name that begins with [HomePrefix].
func (h Home) Of(name string) string { return path.Join(h.Path, strings.TrimPrefix(name, HomePrefix)) }

// Within reports whether such a name is below a folder, which may begin with [HomePrefix] too.
func (h Home) Within(name, folder string) bool {
	return strings.HasPrefix(name, folder+"/") || strings.HasPrefix(h.Of(name), folder+"/")
}
