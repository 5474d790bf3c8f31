// Package scaffold writes the Go module of a new plugin. Its files are those of
// the skeleton folder, which is a plugin itself, under another name.
package scaffold

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/module"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

//go:embed skeleton/*.go skeleton/README.md skeleton/Makefile
var skeleton embed.FS

const (
	placeholder = "skeleton"
	longestName = 40
)

// Module is a plugin that has been written.
type Module struct {
	Dir   string
	Files []string // in Dir, sorted
	SDK   string   // the checkout that its go.work names
}

// Write makes the folder sbx-plugin-NAME in the current one. With no checkout of
// sbx given, it looks for one. modulePath may be empty.
func Write(ctx context.Context, name, modulePath, checkout string) (Module, error) {
	// It goes into a program's name, a module's path, and HCL.
	if len(name) > longestName || !regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)*$`).MatchString(name) {
		return Module{}, diag.Errorf(sdk.CodeInvalid, fmt.Sprintf("%q cannot be a plugin's name", name),
			"Use up to %d lower-case letters, digits and inner hyphens, starting with a letter, such as my-cloud.", longestName)
	}
	dir := "sbx-plugin-" + name
	modulePath = cmp.Or(modulePath, "example.com/"+dir)
	// `go install` names the program after the path's last element.
	if module.CheckPath(modulePath) != nil || path.Base(modulePath) != dir {
		return Module{}, diag.Errorf(sdk.CodeInvalid, fmt.Sprintf("%q cannot be the module's path", modulePath),
			"Give the address that it will have, ending in the program's name, such as example.com/acme/%s.", dir)
	}
	source, err := findCheckout(checkout, builtFrom())
	if err != nil {
		return Module{}, err
	}
	files, err := source.moduleFiles(ctx, modulePath)
	if err != nil {
		return Module{}, err
	}
	files[".gitignore"] = []byte("/" + dir + "\n/.build\n/dist\n/go.work\n/go.work.sum\n")
	entries, _ := skeleton.ReadDir(placeholder) // what is embedded can be read
	for _, entry := range entries {
		content, _ := skeleton.ReadFile(path.Join(placeholder, entry.Name()))
		files[entry.Name()] = []byte(strings.NewReplacer("example.com/sbx-plugin-"+placeholder, modulePath, placeholder, name).Replace(string(content)))
	}
	return Module{Dir: dir, Files: slices.Sorted(maps.Keys(files)), SDK: source.dir}, writeAll(dir, files)
}

// writeAll fills a new or empty folder, and leaves it as it was on failure.
func writeAll(dir string, files map[string][]byte) (err error) {
	var made []string
	defer func() {
		if err != nil {
			for _, name := range slices.Backward(made) {
				_ = os.Remove(name) // report the original error
			}
		}
	}()
	switch err := os.Mkdir(dir, 0o777); {
	case err == nil:
		made = append(made, dir)
	case !errors.Is(err, fs.ErrExist):
		return fmt.Errorf("making the plugin's folder: %w", err)
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		return diag.Errorf(sdk.CodeInvalid, dir+" exists, and is not an empty folder", "It was left as it is. Move it, or choose another name.")
	}
	for name, content := range files {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			made = append(made, file.Name())
			_, err = file.Write(content)
			err = errors.Join(err, file.Close())
		}
		if err != nil {
			return fmt.Errorf("writing the plugin: %w", err)
		}
	}
	return nil
}
