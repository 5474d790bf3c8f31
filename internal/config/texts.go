package config

import (
	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/memo"
)

// Texts lets one command load a configuration several times and read each file
// once. A variable file may be a pipe, which is empty the second time.
type Texts struct{ files memo.Map[string, []byte] }

func (t *Texts) read(path string) ([]byte, error) {
	if t == nil {
		return hclscan.ReadFile(path)
	}
	return t.files.Get(path, func() ([]byte, error) { return hclscan.ReadFile(path) })
}
