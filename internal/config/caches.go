package config

import (
	"path"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (s scope) decodeCaches(sandbox *block) (caches []model.Cache) {
	for b := range s.named(sandbox, "cache") {
		at, ok := decode(b.scope, b.attributes["path"], field.cachePath)
		if !ok || b.mayNotExist {
			continue
		}
		for _, other := range caches {
			if strings.HasPrefix(at+"/", other.Path+"/") || strings.HasPrefix(other.Path, at+"/") {
				s.errorf(b.header, "Caches overlap", "%s and %s, the path of cache %q, must be separate folders.", at, other.Path, other.Name)
			}
		}
		caches = append(caches, model.Cache{Name: b.label, Cache: sdk.Cache{Path: at}})
	}
	return caches
}

func (f field) cachePath(value cty.Value) string {
	given := f.word(value)
	rest, inHome := strings.CutPrefix(given, "~/")
	if _, inside := workspacePath(strings.TrimPrefix(rest, "/")); !inside || !inHome && strings.HasPrefix(given, "~") {
		f.failf(`Name a folder below the home, the workspace or /, as in "~/.cache/go-build" or "node_modules".`)
	}
	return path.Clean(given)
}
