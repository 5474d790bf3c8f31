package scaffold

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/mod/modfile"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

const sdkModule = "github.com/sbx-provisioner/sbx"

// checkout is a copy of sbx's source. The module is not published, so a plugin
// takes the SDK from one.
type checkout struct {
	dir string // absolute
	mod *modfile.File
}

// builtFrom is a folder of the source that this program was built from, or ""
// if the build left out its paths.
func builtFrom() string {
	if _, file, _, _ := runtime.Caller(0); filepath.IsAbs(file) {
		return filepath.Dir(file)
	}
	return ""
}

// findCheckout returns the one that given is in. With none given, it tries the
// current folder and then the fallback.
func findCheckout(given, fallback string) (checkout, error) {
	if given != "" {
		if found, ok := checkoutAround(given); ok {
			return found, nil
		}
		return checkout{}, diag.Errorf(sdk.CodeInvalid, given+" is not a checkout of sbx", "Give --sdk the folder whose go.mod declares %s.", sdkModule)
	}
	for _, dir := range []string{".", fallback} {
		if found, ok := checkoutAround(dir); ok {
			return found, nil
		}
	}
	return checkout{}, diag.Errorf(sdk.CodeNotFound, "A plugin needs sbx's source, and none was found",
		"The module %s is not published, so a plugin builds against a checkout. Name one with --sdk PATH.", sdkModule)
}

func checkoutAround(dir string) (checkout, bool) {
	if _, err := os.Stat(dir); err != nil {
		return checkout{}, false
	}
	dir, err := filepath.Abs(dir)
	for below := ""; err == nil && dir != below; below, dir = dir, filepath.Dir(dir) {
		content, _ := os.ReadFile(filepath.Join(dir, "go.mod")) // most folders have none
		mod, err := modfile.ParseLax("go.mod", content, nil)
		if err == nil && mod.Module != nil && mod.Go != nil && mod.Module.Mod.Path == sdkModule {
			return checkout{dir, mod}, true
		}
	}
	return checkout{}, false
}

// moduleFiles returns the files of a module that imports the SDK. go.mod and go.sum pin the
// checkout's commit and its own versions, so the module builds without `go mod tidy`, here or
// from a proxy. Only go.work, which is not released, has the checkout's path.
func (c checkout) moduleFiles(ctx context.Context, path string) (map[string][]byte, error) {
	sums, err := os.ReadFile(filepath.Join(c.dir, "go.sum"))
	if err != nil {
		return nil, fmt.Errorf("reading the checkout of sbx: %w", err)
	}
	version, ownSums, err := c.pin(ctx)
	if err != nil { // it is no clone, so only go.work can say what the SDK is
		version, ownSums = "v0.0.0", ""
	}
	mod, work := &modfile.File{}, &modfile.WorkFile{Syntax: &modfile.FileSyntax{}}
	err = errors.Join(mod.AddModuleStmt(path), mod.AddGoStmt(c.mod.Go.Version),
		work.AddGoStmt(c.mod.Go.Version), work.AddUse(".", ""), work.AddReplace(sdkModule, "", c.dir, ""))
	if err != nil {
		return nil, fmt.Errorf("writing go.mod and go.work: %w", err)
	}
	mod.AddNewRequire(sdkModule, version, false)
	for _, required := range c.mod.Require {
		mod.AddNewRequire(required.Mod.Path, required.Mod.Version, true)
	}
	mod.SetRequireSeparateIndirect(mod.Require)
	mod.Cleanup()
	return map[string][]byte{"go.mod": modfile.Format(mod.Syntax), "go.sum": append(sums, ownSums...), "go.work": modfile.Format(work.Syntax)}, nil
}
