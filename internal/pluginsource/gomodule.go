package pluginsource

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb/dirhash"
	modzip "golang.org/x/mod/zip"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/sdk"
)

// goModule is a plugin's source code. The user's go command downloads it, so that
// their proxy, checksum database and credentials apply.
type goModule struct {
	program string
	path    string
	main    string // the folder of package main, if that is not the top one
}

func parseGoModule(plugin, source string) (origin, error) {
	path, main, nested := strings.Cut(source, "//")
	if module.CheckPath(path) != nil || nested && (module.CheckImportPath(main) != nil || strings.Contains(main, "...")) {
		return nil, sdk.Errorf(sdk.CodeInvalid, "the source must be a Go module's path with no version, such as example.com/acme/%s%s, or an https:// address of archives", ProgramPrefix, plugin)
	}
	return goModule{ProgramPrefix + plugin, path, main}, nil
}

func (m goModule) resolve(ctx context.Context, wanted Constraint) (version string, digests map[string]string, _ error) {
	err := withGo(ctx, func(g goCommand) error {
		offered, err := m.versions(ctx, g, wanted)
		if err != nil {
			return err
		}
		if version, err = wanted.newest(m.path, offered); err != nil {
			return err
		}
		_, digest, err := m.download(ctx, g, version)
		digests = map[string]string{model.AllPlatforms: digest}
		return err
	})
	return version, digests, err
}

func (m goModule) versions(ctx context.Context, g goCommand, wanted Constraint) (offered []string, _ error) {
	if exact := wanted.exact(); exact != "" {
		return []string{exact}, nil // it may be a commit's, which no list has
	}
	answer, err := g.ask(ctx, "list", "-mod=mod", "-m", "-versions", "-json", m.path+"@latest")
	if len(answer.Versions) == 0 {
		answer.Versions = []string{answer.Version} // a module with no tags
	}
	for _, version := range answer.Versions {
		offered = append(offered, strings.TrimPrefix(version, "v"))
	}
	return offered, err
}

func (m goModule) download(ctx context.Context, g goCommand, version string) (zip, digest string, _ error) {
	answer, err := g.ask(ctx, "mod", "download", "-json", m.path+"@v"+version)
	if err != nil {
		return "", "", err
	}
	// The sum in the answer is only what the module cache remembers.
	digest, err = dirhash.HashZip(answer.Zip, dirhash.Hash1)
	return answer.Zip, digest, err
}

// fetch builds in the module, as `go install PATH@VERSION` does not: then its go.sum,
// which the digest covers, pins every dependency.
func (m goModule) fetch(ctx context.Context, version, digest, dir string) error {
	return withGo(ctx, func(g goCommand) error {
		zip, have, err := m.download(ctx, g, version)
		if err != nil {
			return err
		}
		release := module.Version{Path: m.path, Version: "v" + version}
		if have != digest {
			return mismatch(release.String(), have, digest)
		}
		g.dir = filepath.Join(g.dir, "module")
		if err := modzip.Unzip(g.dir, release, zip); err != nil {
			return err
		}
		if err := requireSelfContained(g.dir); err != nil {
			return sdk.Errorf(sdk.CodeInvalid, "%s cannot be installed: %w", release, err)
		}
		_, err = g.run(ctx, "build", "-mod=readonly", "-buildvcs=false", "-buildmode=exe", "-ldflags=-s -w -X main.version="+version,
			"-o", filepath.Join(dir, m.program), "./"+m.main)
		return err
	})
}

// requireSelfContained refuses a module that would be built with files of this machine, which no digest covers.
func requireSelfContained(dir string) error {
	content, err := os.ReadFile(filepath.Join(dir, "go.mod"))
	if err != nil {
		return errors.New("it has no go.mod")
	}
	mod, err := modfile.Parse("go.mod", content, nil)
	if err != nil {
		return err
	}
	for _, replace := range mod.Replace {
		if replace.New.Version == "" {
			return fmt.Errorf("its go.mod replaces %s with a folder", replace.Old.Path)
		}
	}
	return nil
}

// goCommand runs go in a folder of its own, so that no project's go.mod or go.work has any effect.
type goCommand struct {
	dir string
	env []string
}

func withGo(ctx context.Context, use func(goCommand) error) error {
	folder, err := scratch.New(ctx, os.TempDir())
	if err != nil {
		return err
	}
	defer folder.Remove() //nolint:errcheck // the next one sweeps it
	if err := os.WriteFile(filepath.Join(folder.Path, "go.mod"), []byte("module sbx.invalid\n"), 0o600); err != nil {
		return err
	}
	g := goCommand{folder.Path, append(os.Environ(), "GO111MODULE=on", "GOWORK=off", "CGO_ENABLED=0", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH)}
	// Under "auto", a module could have go download another Go and run it.
	setting, err := g.run(ctx, "env", "GOTOOLCHAIN")
	if err != nil {
		return err
	}
	toolchain, _, _ := strings.Cut(strings.TrimSpace(string(setting)), "+")
	if !strings.HasPrefix(toolchain, "go") {
		toolchain = "local"
	}
	g.env = append(g.env, "GOTOOLCHAIN="+toolchain)
	return use(g)
}

// run returns the output even with an error.
func (g goCommand) run(ctx context.Context, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = g.dir, slices.Concat(g.env, []string{"PWD=" + g.dir}), &stderr, time.Second
	output, err := cmd.Output()
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return nil, sdk.Errorf(sdk.CodeUnsupported, "a source that is a Go module needs go, which is not on PATH; install Go, or use the plugin's archives")
	case err != nil:
		return output, sdk.Errorf(sdk.CodeUnavailable, "go %s failed: %.4000s", args[0], cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
	}
	return output, nil
}

// goAnswer is what `go list -m` and `go mod download` say of a module.
type goAnswer struct {
	Version  string
	Versions []string
	Zip      string
	Error    string
}

func (g goCommand) ask(ctx context.Context, args ...string) (answer goAnswer, _ error) {
	output, err := g.run(ctx, args...)
	unreadable := json.Unmarshal(output, &answer)
	if answer.Error != "" {
		return answer, sdk.Errorf(sdk.CodeUnavailable, "go could not download it: %.4000s", answer.Error)
	}
	return answer, cmp.Or(err, unreadable)
}
