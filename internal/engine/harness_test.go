package engine_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// emptyHome has a state with no records. Copying it is much faster than making one.
var emptyHome string

func TestMain(m *testing.M) {
	var err error
	if emptyHome, err = os.MkdirTemp("", "sbx-engine-test"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(emptyHome) //nolint:errcheck // it is only a temporary folder
	e := engine.New(engine.Options{Home: emptyHome})
	_, err = e.Store(context.Background())
	if err = errors.Join(err, e.Close()); err != nil {
		panic(err)
	}
	m.Run()
}

// harness is a project folder, a home and a backend.
type harness struct {
	t         *testing.T
	dir, home string
	backend   *enginetest.Backend
	options   project.Options // for the commands that follow
	core      *engine.Engine  // shared by the commands until restart, since opening state is slow

	mu       sync.Mutex
	messages string // of all events
}

func newHarness(t *testing.T) *harness {
	h := &harness{t: t, dir: hostpath.Real(t.TempDir()), home: t.TempDir(), backend: enginetest.New(t)}
	h.must(os.CopyFS(h.home, os.DirFS(emptyHome)))
	t.Cleanup(h.restart)
	return h
}

// declared starts a parallel test with a configuration, and files as pairs of name and content.
func declared(t *testing.T, configuration string, files ...string) *harness {
	t.Helper()
	t.Parallel()
	h := newHarness(t)
	h.write("sbx.hcl", configuration)
	for pair := range slices.Chunk(files, 2) {
		h.write(pair[0], pair[1])
	}
	return h
}

// applied is declared, and then an apply.
func applied(t *testing.T, configuration string, files ...string) *harness {
	t.Helper()
	h := declared(t, configuration, files...)
	h.must(h.apply(t.Context()))
	return h
}

// withSource declares the sandbox box, with the folder src as its workspace.
func withSource(body string) string {
	return "sandbox \"box\" {\n  workspace { source = \"src\" }\n" + body + "\n}\n"
}

// restart gives the next command a new engine, as a new sbx process has.
func (h *harness) restart() {
	if core := h.core; core != nil {
		h.core = nil
		h.must(core.Close())
	}
}

// open begins a command, which reads the configuration anew.
func (h *harness) open() *project.Project {
	h.t.Helper()
	if h.core == nil {
		h.core = engine.New(engine.Options{Home: h.home, Plugins: enginetest.Plugins{model.DefaultBackend: h.backend}})
	}
	options := h.options
	options.Dir, options.Observer = h.dir, func(event engine.Event) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.messages += event.Message + "\n"
	}
	p, err := project.Open(h.t.Context(), h.core, options)
	h.must(err)
	return p
}

func (h *harness) plan(options provision.Options) *provision.Plan {
	h.t.Helper()
	planned, err := provision.NewPlan(h.t.Context(), h.open(), options)
	h.must(err)
	return planned
}

func (h *harness) planAndApply(ctx context.Context, options provision.Options) error {
	p := h.open()
	unlock, err := p.Lock(ctx, "apply")
	if err != nil {
		return err
	}
	defer unlock()
	planned, err := provision.NewPlan(ctx, p, options)
	if err == nil {
		_, err = planned.Apply(ctx, provision.ApplyOptions{})
	}
	return err
}

func (h *harness) apply(ctx context.Context) error { return h.planAndApply(ctx, provision.Options{}) }

func (h *harness) destroy(ctx context.Context) error {
	return h.planAndApply(ctx, provision.Options{Destroy: true})
}

func (h *harness) box(name string) *sandbox.Sandbox {
	h.t.Helper()
	box, err := sandbox.Open(h.t.Context(), h.open(), name)
	h.must(err)
	return box
}

// sh runs a line of shell in a sandbox, which must succeed, and returns its output.
func (h *harness) sh(name, text string) string {
	h.t.Helper()
	output, err := h.box(name).Capture(h.t.Context(), line(text), sandbox.Input{})
	if h.must(err); output.Code != 0 {
		h.t.Fatalf("%s: exit code %d\n%s", text, output.Code, output.Stderr)
	}
	return output.Stdout
}

func (h *harness) savedWork() []recovery.Entry {
	h.t.Helper()
	entries, _, err := work.ListSaved(h.open(), false)
	h.must(err)
	return entries
}

// write puts a file in the project's folder.
func (h *harness) write(name, content string) {
	h.t.Helper()
	path := filepath.Join(h.dir, name)
	h.must(os.MkdirAll(filepath.Dir(path), 0o755))
	h.must(os.WriteFile(path, []byte(content), 0o644))
}

func (h *harness) read(name string) string {
	h.t.Helper()
	content, err := os.ReadFile(filepath.Join(h.dir, name))
	h.must(err)
	return string(content)
}

func (h *harness) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *harness) equal(got, want any) {
	h.t.Helper()
	if got != want {
		h.t.Errorf("got %#v, want %#v", got, want)
	}
}

// fails requires an error that has the code and contains the text.
func (h *harness) fails(err error, code sdk.Code, text string) {
	h.t.Helper()
	if sdk.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		h.t.Errorf("got the error %q (%s), want one with %q (%s)", err, sdk.CodeOf(err), text, code)
	}
}

func (h *harness) events() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.messages
}

// told requires each text in some event's message.
func (h *harness) told(texts ...string) {
	h.t.Helper()
	for _, text := range texts {
		if !strings.Contains(h.events(), text) {
			h.t.Errorf("no event has %q:\n%s", text, h.events())
		}
	}
}

func (h *harness) await(what string, done func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); <-time.After(time.Millisecond) {
		if time.Now().After(deadline) {
			h.t.Fatalf("gave up waiting for %s", what)
		}
	}
}
