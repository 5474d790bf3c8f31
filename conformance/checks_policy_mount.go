package conformance

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
)

func mountChecks() []check {
	return []check{
		{"mount/is-shared", "Both sides see each other's changes, what the sandbox writes belongs to the folder's owner, and Destroy leaves it all.", mountIsShared},
		{"mount/hides", "A hidden file or folder looks empty and cannot be changed.", mountHides},
		{"mount/protects", "A read-only file or folder cannot be changed, and neither it nor a pinned folder above it can be renamed.", mountProtects},
		{"mount/follows-the-level", "Under readonly, a mounted workspace can be read and not changed.", mountFollowsLevel},
		{"mount/guards-update", "An Update puts new guards in force.", mountGuardsUpdate},
		{"mount/refuses-a-guard-through-a-link", "A sandbox does not start if the path of a guard leads through a link.", mountRefusesLink},
	}
}

// project is a folder of this machine, whose files each hold their own name.
type project struct {
	t   *trial
	dir string
}

func (t *trial) project(files ...string) project {
	t.need(sdk.CapMount)
	p := project{t, t.hostFolder()}
	t.ok("setting the folder's mode", os.Chmod(p.dir, 0o755))
	for _, name := range files {
		t.ok("making a folder", os.MkdirAll(filepath.Dir(p.path(name)), 0o755))
		t.ok("writing a file", os.WriteFile(p.path(name), []byte(name), 0o644))
	}
	return p
}

func (p project) path(name string) string { return filepath.Join(p.dir, name) }

func (p project) mounted(guards ...sdk.Guard) specOption {
	return func(s *sdk.Spec) { s.Mount = &sdk.Mount{Source: p.dir, Guards: guards} }
}

func (p project) wantContent(name, want string) {
	content, err := os.ReadFile(p.path(name))
	p.t.ok("reading "+name+" on this machine", err)
	equal(p.t, "the content of "+name+" on this machine", string(content), want)
}

func (p project) wantUntouched(names ...string) {
	for _, name := range names {
		p.wantContent(name, name)
		equal(p.t, "the mode of "+name+" on this machine", p.stat(name).Mode()&0o100, 0)
	}
}

func (p project) stat(name string) fs.FileInfo {
	info, err := os.Lstat(p.path(name))
	p.t.ok("finding "+name+" on this machine", err)
	return info
}

func (p project) owner(name string) uint32 { return as[*syscall.Stat_t](p.t, p.stat(name).Sys()).Uid }

func mountIsShared(t *trial) {
	p := t.project("given")
	if os.Geteuid() == 0 { // otherwise files written by root would look like the owner's
		const someone = 4242
		t.ok("giving the folder away", os.Chown(p.dir, someone, someone))
		t.ok("giving a file away", os.Chown(p.path("given"), someone, someone))
	}
	b := t.createUnder(p.mounted())
	var made []string
	b.always(func(b *box) {
		byProcess, byCall := newName()+"/file", newName()
		t.ok("changing a file on this machine", os.WriteFile(p.path("given"), []byte(byCall), 0o644))
		b.wantOutput("cat given", byCall)
		b.sh("mkdir " + filepath.Dir(byProcess) + "; printf %s " + byProcess + " >" + byProcess)
		b.write(byCall, byCall)
		for _, name := range []string{byProcess, filepath.Dir(byProcess), byCall} {
			equal(t, "the owner of "+name, p.owner(name), p.owner("."))
		}
		made = append(made, byProcess, byCall)
		p.wantUntouched(made...)
	})
	b.destroyNow()
	p.wantUntouched(made...)
}

func mountHides(t *trial) {
	p := t.project("plain", "private/key", "secret")
	t.createUnder(p.mounted(
		sdk.Guard{Path: "missing", Kind: sdk.GuardHidden},
		sdk.Guard{Path: "private", Kind: sdk.GuardHidden},
		sdk.Guard{Path: "secret", Kind: sdk.GuardHidden},
	)).always(func(b *box) {
		b.wantOutput("printf shown >plain; cat plain", "shown")
		b.wantChangeable("plain")
		b.wantOutput("cat secret; ls -A private", "")
		if content, _ := b.tryRead("secret"); content != "" {
			b.failf("expected ReadFile to find nothing in a hidden file, got %q", content)
		}
		b.wantNames("private")
		b.wantFixed("secret")
		b.wantWritable(".")
		b.wantUnwritable("private")
		b.wantFailure("mv private elsewhere")
		b.wantFailure("ln secret alias && test -s alias")
		p.wantUntouched("private/key", "secret")
	})
}

func mountProtects(t *trial) {
	p := t.project("free/file", "tool/config", "tool/hooks/run", "tool/plain")
	t.createUnder(p.mounted(
		sdk.Guard{Path: "tool", Kind: sdk.GuardPinned},
		sdk.Guard{Path: "tool/config", Kind: sdk.GuardReadOnly},
		sdk.Guard{Path: "tool/hooks", Kind: sdk.GuardReadOnly},
	)).always(func(b *box) {
		b.wantWritable("tool")
		b.wantChangeable("tool/plain")
		b.sh("mv free moved; mv moved free")
		for _, name := range []string{"tool/config", "tool/hooks/run"} {
			b.wantOutput("cat "+name, name)
			b.wantFixed(name)
			b.succeeds(strings.ReplaceAll("ln NAME NAME.alias && echo more >>NAME.alias", "NAME", name))
		}
		b.wantUnwritable("tool/hooks")
		b.wantFailure("mv tool/hooks tool/moved")
		b.wantFailure("mv tool moved")
		p.wantUntouched("tool/config", "tool/hooks/run")
	})
}

func mountFollowsLevel(t *trial) {
	p := t.project("file")
	t.createUnder(func(s *sdk.Spec) {
		p.mounted()(s)
		s.Policy.Level = sdk.LevelReadOnly
	}).always(func(b *box) {
		b.wantOutput("cat file", "file")
		b.wantWritable(b.scratch()[0])
		b.wantUnwritable(".")
		b.wantFixed("file")
		p.wantUntouched("file")
	})
}

func mountGuardsUpdate(t *trial) {
	p := t.project("secret")
	b, guarded := t.beforeSealing(p.mounted(), p.mounted(sdk.Guard{Path: "secret", Kind: sdk.GuardHidden}))
	b.wantOutput("cat secret", "secret")
	b.update(guarded).always(func(b *box) { b.wantOutput("cat kept secret", "yes") })
	p.wantUntouched("secret")
}

func mountRefusesLink(t *trial) {
	t.need(sdk.CapStop)
	p := t.project("guarded", "other")
	b := t.createUnder(p.mounted(sdk.Guard{Path: "guarded", Kind: sdk.GuardReadOnly}))
	b.stop()
	b.startAgain(t.plugin).stop()
	t.ok("removing a file", os.Remove(p.path("guarded")))
	t.ok("making a link", os.Symlink("other", p.path("guarded")))
	if _, err := t.plugin.Start(t.ctx, b.ref); err == nil {
		t.failf("Start: expected an error, got success")
	}
	t.wantDead(b.ref)
}
