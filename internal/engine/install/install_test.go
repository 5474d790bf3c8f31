package install_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/install"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// world is a project, a home and a server of archives. Each call to open is a new command.
type world struct {
	*testing.T
	dir, home string
	server    *httptest.Server
	served    fstest.MapFS
	backend   *enginetest.Backend
	notices   string
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, dir: hostpath.Real(t.TempDir()), home: t.TempDir(), served: fstest.MapFS{}, backend: enginetest.New(t)}
	w.server = httptest.NewTLSServer(http.FileServerFS(w.served))
	before := http.DefaultTransport
	http.DefaultTransport = w.server.Client().Transport
	t.Cleanup(func() {
		http.DefaultTransport = before
		w.server.Close()
	})
	return w
}

func (w *world) must(err error) {
	if w.Helper(); err != nil {
		w.Fatal(err)
	}
}

func (w *world) refuses(err error, problem string) {
	if w.Helper(); err == nil || !strings.Contains(err.Error(), problem) {
		w.Fatalf("got %v, want %q", err, problem)
	}
}

func (w *world) write(name, text string) {
	w.must(os.WriteFile(filepath.Join(w.dir, name), []byte(strings.ReplaceAll(text, "URL", w.server.URL)), 0o600))
}

func (w *world) release(plugin, version, platform, program string) {
	var content, list bytes.Buffer
	zipped := gzip.NewWriter(&content)
	entries := tar.NewWriter(zipped)
	w.must(entries.AddFS(fstest.MapFS{"sbx-plugin-" + plugin: {Data: []byte(program)}}))
	w.must(entries.Close())
	w.must(zipped.Close())
	w.served[fmt.Sprintf("sbx-plugin-%s_%s_%s.tar.gz", plugin, version, strings.ReplaceAll(platform, "/", "_"))] = &fstest.MapFile{Data: content.Bytes()}
	for name, file := range w.served {
		fmt.Fprintf(&list, "%x  %s\n", sha256.Sum256(file.Data), name)
	}
	w.served["checksums.txt"] = &fstest.MapFile{Data: list.Bytes()}
}

func (w *world) open(files ...string) *project.Project {
	e := engine.New(engine.Options{
		Home: w.home, Plugins: enginetest.Plugins{model.DefaultBackend: w.backend},
		HostRelease: func(release model.Release, program string) engine.Plugins {
			if content, _ := os.ReadFile(program); string(content) == "broken" {
				return enginetest.Plugins{}
			}
			return enginetest.Plugins{release.Plugin: w.backend}
		},
	})
	w.Cleanup(func() { w.must(e.Close()) })
	p, err := project.Open(w.Context(), e, project.Options{
		Dir: w.dir, Files: files, Instance: model.DefaultInstance, Stateless: true,
		Observer: func(event engine.Event) { w.notices += event.Message + "\n" },
	})
	w.must(err)
	return p
}

func (w *world) lock(upgrade bool, files ...string) error {
	plan, err := install.NewPlan(w.Context(), w.open(files...), upgrade)
	if err != nil {
		return err
	}
	return plan.WriteLock(w.Context())
}

// install calls each function where the user would be asked.
func (w *world) install(meanwhile ...func()) error {
	plan, err := install.NewPlan(w.Context(), w.open(), false)
	w.must(err)
	missing, err := plan.Missing()
	if err != nil {
		return err
	}
	for _, do := range meanwhile {
		do()
	}
	return plan.Install(w.Context(), missing)
}

func (w *world) has(pinned, installed string) {
	w.Helper()
	lock, err := config.ReadLock(config.Source{Root: w.dir})
	w.must(err)
	store := w.open().Engine.Installed()
	entries, _ := os.ReadDir(store.Dir)
	if got := fmt.Sprint(lock.Plugins, store.List()); got != "["+pinned+"] ["+installed+"]" || len(entries) != len(store.List()) {
		w.Fatalf("pinned and installed are %s, in %v; want [%s] [%s]", got, entries, pinned, installed)
	}
}

const two = `
backend "a" { source = "URL" }
backend "b" { source = "URL" }
`

func TestInstallIsWholeOrNothing(t *testing.T) {
	w := newWorld(t)
	w.write("sbx.hcl", two)
	w.release("a", "1.0.0", model.Platform, "good")
	w.release("b", "1.0.0", model.Platform, "broken")
	w.refuses(w.install(), "Cannot install plugin b 1.0.0")
	w.has("", "")

	w.release("b", "1.0.0", model.Platform, "good")
	w.refuses(w.install(func() { w.release("b", "1.0.0", model.Platform, "not what was shown") }), "has been changed")
	w.has("", "")

	// The lock file is written last, when the programs are in place.
	w.refuses(w.install(func() { w.write(config.LockFile, `module "u" { commit = "`+strings.Repeat("a", 40)+`" }`) }), "changed meanwhile")
	w.has("", "")

	w.must(w.install(func() { w.must(w.install()) }))
	w.has("a 1.0.0 b 1.0.0", "a 1.0.0 b 1.0.0")
	w.server.Close()
	w.must(w.install())
	w.must(w.lock(false))
	w.must(w.open().Validate(t.Context()).Err())

	_, err := install.Uninstall(t.Context(), w.open().Engine, "a@2.0.0", false)
	w.refuses(err, "not installed")
	_, err = install.Uninstall(t.Context(), w.open().Engine, "a@v1.0.0", false)
	w.must(err)
	w.has("a 1.0.0 b 1.0.0", "b 1.0.0")
}

func TestPinsHoldUntilTheyNoLongerFit(t *testing.T) {
	w := newWorld(t)
	w.write("sbx.hcl", `backend "a" { source = "URL" }`)
	w.release("a", "1.0.0", "plan9/386", "one")
	w.must(w.lock(false))
	w.release("a", "1.0.0", model.Platform, "one")
	w.refuses(w.install(), "has no archive for "+model.Platform)
	w.must(w.lock(true))
	w.must(w.install())

	w.release("a", "1.0.0", "plan9/386", "another")
	w.refuses(w.lock(true), "has changed at its source")
	w.release("a", "1.1.0", model.Platform, "two")
	w.release("a", "2.0.0", model.Platform, "three")
	w.must(w.install())
	w.has("a 1.0.0", "a 1.0.0")

	w.write("more.sbx.hcl", "backend \"other\" {\n  plugin = \"a\"\n  version = \"~> 1.1\"\n}")
	w.must(w.lock(false))
	w.has("a 1.1.0", "a 1.0.0")
}

func TestPinsOfAnotherConfigurationAreKept(t *testing.T) {
	w := newWorld(t)
	w.release("a", "1.0.0", model.Platform, "")
	w.release("b", "1.0.0", model.Platform, "")
	w.write("sbx.hcl", `backend "a" { source = "URL" }`)
	w.write("ci.hcl", `backend "b" { source = "URL" }`)
	w.must(w.lock(false, "ci.hcl"))
	w.must(w.lock(true))
	w.has("a 1.0.0 b 1.0.0", "")
	w.must(os.Remove(filepath.Join(w.dir, "ci.hcl")))
	w.must(w.lock(false))
	w.has("a 1.0.0", "")
}

func TestWhatCannotBeLocked(t *testing.T) {
	w := newWorld(t)
	w.release("a", "1.0.0", model.Platform, "")
	for text, problem := range map[string]string{
		`backend "localproc" { source = "URL" }`:                                       "part of sbx",
		`backend "a" { source = "${"URL"}" }`:                                          "plain string",
		`backend "a" { source = "http://example.com" }`:                                "https://",
		"backend \"a\" {\nsource = \"URL\"\nversion = \"newest\"\n}":                   "not a constraint",
		"variable \"v\" {}\nbackend \"a\" {\nsource = \"URL\"\nversion = var.v\n}":     "Cannot tell which plugin",
		two + "backend \"c\" {\nplugin = \"a\"\nsource = \"https://example.com/a\"\n}": "two sources",
	} {
		w.write("sbx.hcl", text)
		w.refuses(w.lock(false), problem)
	}
	w.write("sbx.hcl", `backend "a" { source = "URL" }`)
	w.write("profile", "# precious")
	w.must(os.Symlink("profile", filepath.Join(w.dir, config.LockFile)))
	w.refuses(w.install(), "not a regular file")
	w.has("", "")
}

func TestLockFileOfAMountedFolder(t *testing.T) {
	w := newWorld(t)
	w.release("a", "1.0.0", model.Platform, "")
	w.write("sbx.hcl", `backend "a" { source = "URL" }`)
	w.must(w.open().Engine.WatchMount(t.Context(), w.dir))
	w.write(config.LockFile, "# from the sandbox")
	w.refuses(w.open().Validate(t.Context()).Err(), "appeared in a mounted workspace")
	w.refuses(w.lock(false), "appeared in a mounted workspace")
	w.must(os.Remove(filepath.Join(w.dir, config.LockFile)))
	w.must(w.lock(false))
	w.must(w.open().Validate(t.Context()).Err())
}
