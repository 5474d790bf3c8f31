package config

import (
	"io/fs"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/authority"
	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// maxAuthorities has room for all the public authorities four times, and fits a plugin's messages.
const maxAuthorities = 1 << 20

// caFiles are a set, so reordering them is not a change.
func (f field) caFiles(value cty.Value) (files []model.CAFile) {
	size := 0
	for _, name := range f.listOf(value, existing("a regular file", fs.FileMode.IsRegular)) {
		if *f.failed {
			return nil
		}
		var file model.CAFile
		content, err := hclscan.ReadFile(name)
		if err == nil {
			file, err = authority.Parse(name, content)
		}
		if size += len(file.PEM); err != nil {
			f.failf("Cannot use %s: %v.", name, hostpath.Cause(err))
		} else if size > maxAuthorities {
			f.failf("The files have over 1 MiB of certificates. The public authorities need not be listed.")
		}
		files = append(files, file)
	}
	slices.SortFunc(files, func(a, b model.CAFile) int { return strings.Compare(a.Summary, b.Summary) })
	return slices.Compact(files)
}
