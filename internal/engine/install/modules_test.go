package install_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// repository has one module, at its top.
type repository struct {
	*world
	path string
}

func (w *world) newRepository() repository {
	r := repository{w, w.TempDir()}
	r.git("init", "-q", "-b", "main")
	return r
}

func (r repository) git(args ...string) string {
	r.Helper()
	cmd := exec.Command("git", append([]string{"-C", r.path, "-c", "user.name=a", "-c", "user.email=a@example.com"}, args...)...)
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull)
	output, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("git %s: %v\n%s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (r repository) commit(text string, flags ...string) string {
	r.must(os.WriteFile(filepath.Join(r.path, "sbx.hcl"), []byte(text), 0o600))
	r.git("add", ".")
	r.git(append([]string{"commit", "-qm", "change"}, flags...)...)
	return r.git("rev-parse", "HEAD")
}

func (r repository) call(label, query string) string {
	return fmt.Sprintf("module %q { source = \"git::file://%s%s\" }\n", label, r.path, query)
}

// declares checks the sandbox blocks that a new command finds.
func (w *world) declares(want string) {
	w.Helper()
	cfg, err := w.open().Config(w.Context())
	w.must(err)
	if got := strings.Join(cfg.Blocks(), " "); got != want {
		w.Fatalf("got %s, want %s", got, want)
	}
}

func (w *world) pins(commits ...string) {
	w.Helper()
	lock, err := config.ReadLock(config.Source{Root: w.dir})
	w.must(err)
	found := len(lock.Modules) == len(commits)
	for _, commit := range commits {
		found = found && strings.Contains(string(config.FormatLock(lock)), commit)
	}
	if !found {
		w.Fatalf("got %s, want %s", config.FormatLock(lock), commits)
	}
}

func TestModulesOfModulesArePinned(t *testing.T) {
	w := newWorld(t)
	outer, inner := w.newRepository(), w.newRepository()
	old := inner.commit(`sandbox "old" {}`)
	inner.git("tag", "-am", "annotated", "v1")
	top := outer.commit(inner.call("b", "?ref=v1"))
	w.write("sbx.hcl", outer.call("a", ""))
	w.must(w.lock(false))
	w.pins(top, old)

	moved := inner.commit(`sandbox "new" {}`)
	inner.git("tag", "-f", "v1")
	w.home = t.TempDir()
	w.declares("a/b/old")

	// One that the lock file lacks floats, and says so.
	w.write("more.sbx.hcl", inner.call("c", "?ref=main"))
	w.declares("a/b/old c/new")
	if strings.Count(w.notices, "does not pin") != 1 {
		t.Errorf("the notices are %q", w.notices)
	}
	w.pins(top, old)
	w.must(w.lock(false))
	w.pins(top, old, moved)

	top = outer.commit(`sandbox "alone" {}`)
	w.must(w.lock(true))
	w.pins(top, moved)

	t.Setenv("PATH", "")
	w.declares("a/alone c/new")
}

func TestPinnedCommitThatIsGone(t *testing.T) {
	w := newWorld(t)
	r := w.newRepository()
	old := r.commit(`sandbox "old" {}`)
	w.write("sbx.hcl", r.call("a", "?ref=main"))
	w.must(w.lock(false))
	r.commit(`sandbox "new" {}`, "--amend")
	r.git("reflog", "expire", "--expire=now", "--all")
	r.git("gc", "-q", "--prune=now")
	w.declares("a/old")

	w.home = t.TempDir()
	_, err := w.open().Config(t.Context())
	w.refuses(err, "no longer has the pinned commit "+old)
	w.refuses(w.lock(false), "sbx lock --upgrade")
	w.pins(old)
	w.must(w.lock(true))
	w.declares("a/new")
}

func TestOnlyTheProjectNamesASource(t *testing.T) {
	w := newWorld(t)
	w.release("a", "1.0.0", model.Platform, "")
	w.must(os.Mkdir(filepath.Join(w.dir, "team"), 0o700))
	w.write("sbx.hcl", `module "team" { source = "./team" }`)
	w.write("team/sbx.hcl", "backend \"a\" { source = \"URL\" }\nsandbox \"box\" { backend = \"a\" }")
	w.must(w.install())
	w.has("", "")
	w.refuses(w.open().Validate(t.Context()).Err(), "A module cannot set a plugin's source")

	w.write("team/sbx.hcl", "backend \"a\" {}\nsandbox \"box\" { backend = \"a\" }")
	w.write("more.sbx.hcl", `backend "a" { source = "URL" }`)
	w.must(w.install())
	w.declares("team/box")
}
