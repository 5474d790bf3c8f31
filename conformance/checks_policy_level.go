package conformance

import (
	"fmt"
	"os"
	"path"

	"github.com/sbx-provisioner/sbx/sdk"
)

func levelChecks() []check {
	return []check{
		{"level/readonly", "Under readonly, processes and file calls write to the temporary folder and the home, and neither to the workspace nor elsewhere.", func(t *trial) {
			confines(t, sdk.LevelReadOnly, (*box).wantUnwritable)
		}},
		{"level/workspace-write", "Under workspace-write, processes and file calls write to the workspace, the temporary folder and the home, and not elsewhere.", func(t *trial) {
			confines(t, sdk.LevelWorkspaceWrite, (*box).wantWritable)
		}},
		{"level/full", "Under full, processes and file calls write wherever their user can.", func(t *trial) {
			outside := t.hostFolder()
			t.createUnder(level(sdk.LevelFull)).always(func(b *box) {
				for _, dir := range append(b.scratch(), ".") {
					b.wantWritable(dir)
				}
				if elsewhere := b.elsewhere(outside); elsewhere == outside || b.succeeds(`test "$(id -u)" = 0`) {
					b.wantWritable(elsewhere)
				}
			})
		}},
	}
}

func confines(t *trial, l sdk.Level, wantOfWorkspace func(*box, string)) {
	outside := t.hostFolder()
	t.createUnder(level(l)).always(func(b *box) {
		for _, dir := range b.scratch() {
			b.wantWritable(dir)
		}
		wantOfWorkspace(b, ".")
		wantOfWorkspace(b, b.info.WorkspacePath)
		b.wantUnwritable(b.elsewhere(outside))
		entries, err := os.ReadDir(outside)
		t.ok("listing the folder outside", err)
		equal(t, "the number of files in the folder outside", len(entries), 0)
	})
}

// scratch returns the temporary folder and the home.
func (b *box) scratch() []string {
	return []string{b.sh(`echo "${TMPDIR:-/tmp}"`), b.sh(`echo "$HOME"`)}
}

// elsewhere returns a folder of this machine if the sandbox sees it, and
// otherwise the root, which is then the sandbox's own.
func (b *box) elsewhere(hostFolder string) string {
	if b.succeeds(fmt.Sprintf("test -d %q", hostFolder)) {
		return hostFolder
	}
	return "/"
}

// write is one way to make an entry in a folder.
type write struct {
	what   string
	byCall bool
	try    func(name string) error
}

func (b *box) writes() []write {
	script := func(command string) write {
		return write{what: command, try: func(name string) error {
			if !b.succeeds(fmt.Sprintf("%s %q", command, name)) {
				return fmt.Errorf("%s failed", command)
			}
			return nil
		}}
	}
	return []write{
		script("echo x >"), script("mkdir"), script("ln -s target"),
		{"WriteFile", true, func(name string) error { return b.tryWrite(name, "x", 0) }},
		{"MakeDir", true, b.makeDir},
		{"Upload", true, func(name string) error { return b.tryUpload(path.Dir(name), tarFile(path.Base(name), "")) }},
	}
}

func (b *box) wantWritable(dir string) {
	for _, w := range b.writes() {
		name := path.Join(dir, newName())
		b.ok(fmt.Sprintf("%s %s", w.what, name), w.try(name))
		b.ok("Remove "+name, b.remove(sdk.RemoveSingle, name))
	}
}

// wantUnwritable is meaningful only after wantWritable has passed on another folder.
func (b *box) wantUnwritable(dir string) {
	for _, w := range b.writes() {
		name := path.Join(dir, newName())
		what, err := fmt.Sprintf("%s %s", w.what, name), w.try(name)
		if w.byCall {
			b.refused(what, err, sdk.CodeDenied)
		}
		if _, statErr := b.tryStat(name, false); err == nil || statErr == nil {
			b.failf("%s: expected it to fail and make nothing, but it wrote there", what)
		}
	}
}

// changes are the ways to alter a file that exists. Each leaves it in place.
func changes(name string) []string {
	return []string{
		"echo more >>" + name, "true >" + name, "chmod 700 " + name,
		fmt.Sprintf("mv %[1]s %[1]s.moved && mv %[1]s.moved %[1]s", name),
		fmt.Sprintf("rm -f %[1]s && echo new >%[1]s", name),
	}
}

func (b *box) wantChangeable(name string) {
	for _, script := range changes(name) {
		b.sh(script)
	}
}

// wantFixed requires that neither a process nor a file call can change a file.
func (b *box) wantFixed(name string) {
	for _, script := range changes(name) {
		b.wantFailure(script)
	}
	for what, err := range map[string]error{
		"WriteFile": b.tryWrite(name, "changed", 0), "Move": b.move(name, name+".moved"), "Remove": b.remove(sdk.RemoveSingle, name),
	} {
		if err == nil {
			b.failf("%s %s: expected an error, got success", what, name)
		}
	}
}
