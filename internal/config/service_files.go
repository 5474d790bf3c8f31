package config

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func fileOrFolder(mode fs.FileMode) bool { return mode.IsRegular() || mode.IsDir() }

func (service instance) decodeServiceFiles() (files map[string]File) {
	headers := labelSet{}
	for b := range service.instances(service.block, "file") {
		file := b.decodeFile(b.block, existing("a file or a folder", fileOrFolder))
		name := path.Clean(b.label)
		_, valid := workspacePath(strings.TrimPrefix(name, "/"))
		valid = valid && name != "~" && strings.HasPrefix(name, model.HomePrefix) == strings.HasPrefix(b.label, model.HomePrefix)
		if headers.add(b, name, valid, strconv.Quote(b.label)+" must be an absolute path in the service's image, or for a command a path inside the workspace or the home.") {
			put(&files, name, file)
		}
	}
	return files
}

// shareWorkspaceFiles makes the files of a service that runs in the workspace the sandbox's own.
func (service instance) shareWorkspaceFiles(files map[string]File, sandbox *Sandbox) {
	add := func(name string, file File) {
		into := &sandbox.Files
		if strings.HasPrefix(name, model.HomePrefix) {
			into = &sandbox.HomeFiles
		}
		if other, taken := (*into)[name]; taken && other != file {
			service.errorf(service.header, "File declared twice", "This service has the file %q, which the sandbox or another service has too. Keep one.", name)
		}
		put(into, name, file)
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		if path.IsAbs(name) {
			continue
		}
		if info, err := os.Stat(file.Source); err != nil || !info.IsDir() {
			add(name, file)
			continue
		}
		err := fs.WalkDir(os.DirFS(file.Source), ".", func(inside string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				add(path.Join(name, inside), File{Source: filepath.Join(file.Source, inside), Mode: file.Mode})
			}
			return err
		})
		if err != nil {
			service.errorf(service.header, "Invalid file block", "Cannot read %s: %v.", file.Source, err)
		}
	}
}

// decodeServiceCaches gives no path to the cache that is for the service's own data.
func (service instance) decodeServiceCaches(declared model.Service) (caches []model.Cache) {
	var data string
	if declared.Preset != "" {
		data = path.Clean(cmp.Or(declared.Env["PGDATA"], declared.Preset.DataFolder()))
	}
	names := labelSet{}
	for b := range service.instances(service.block, "cache") {
		at, ok := decode(b.scope, b.attributes["path"], field.cachePath)
		if at == data {
			at = ""
		}
		if !names.addNamed(b) || !ok && service.isUnresolved(b.attributes["path"]) {
			continue
		}
		if i := slices.IndexFunc(caches, func(other model.Cache) bool { return other.Path == at }); i >= 0 {
			b.errorf(b.header, "Caches overlap", "This is the folder of cache %q too. Give one of them another path.", caches[i].Name)
		}
		if data != "" && at != "" && strings.HasPrefix(data, at+"/") {
			b.errorf(b.header, "Invalid cache", "The preset's data is a volume below %s, so this would not keep it. Leave path out.", at)
		}
		caches = append(caches, model.Cache{Name: b.label, Cache: sdk.Cache{Path: at}})
	}
	return caches
}
