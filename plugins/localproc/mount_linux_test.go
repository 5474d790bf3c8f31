package localproc_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (m *machine) mounting(policy sdk.Policy, shown paths, source string, guards ...sdk.Guard) sdk.Spec {
	m.t.Helper()
	spec := m.spec(policy, shown)
	spec.Mount = &sdk.Mount{Source: source, Guards: guards}
	if err := must(m.Probe(m.t.Context()))(m.t).Require(sdk.CapMount); err != nil {
		rig.Skip(m.t, "a mounted workspace", err.Error())
	}
	return spec
}

func ownerOf(t *testing.T, path string) [2]uint32 {
	stat := must(os.Lstat(path))(t).Sys().(*syscall.Stat_t)
	return [2]uint32{stat.Uid, stat.Gid}
}

func TestMountKeepsItsGuards(t *testing.T) {
	m := newMachine(t)
	project := m.dir + "/project"
	for _, name := range []string{".env", ".git/config", ".git/hooks/pre-commit", "cache/entry", "main.go"} {
		writeFile(t, project+"/"+name, "host", 0o600)
	}
	control := m.createFrom(m.mounting(closed, paths{}, project))
	// Its read_paths hold the project too.
	guarded := m.mounting(closed, paths{Read: []string{m.dir}}, project,
		sdk.Guard{Path: ".env", Kind: sdk.GuardHidden},
		sdk.Guard{Path: ".git", Kind: sdk.GuardPinned},
		sdk.Guard{Path: ".git/config", Kind: sdk.GuardReadOnly},
		sdk.Guard{Path: ".git/hooks", Kind: sdk.GuardReadOnly},
		sdk.Guard{Path: "cache", Kind: sdk.GuardHidden},
		sdk.Guard{Path: "missing/file", Kind: sdk.GuardHidden})
	s := m.createFrom(guarded)
	if s.HostPath != project {
		t.Errorf("HostPath is %s", s.HostPath)
	}
	for range 2 {
		for line, reason := range map[string]string{
			"echo >> .env": "cannot create", "echo >> .git/config": "Read-only", "touch .git/hooks/new": "Read-only", "touch cache/new": "Read-only",
			"mv .git moved && mv moved .git": "busy", "mv .env moved && mv moved .env": "busy", "ln -f .git/config alias": "cross-device",
			"cat cache/entry": absent, "grep -c host .env": "0",
		} {
			s.fails(line, reason)
			control.succeeds(line + " && rm -f alias")
		}
		s.fails("cat "+project+"/.env", absent)
		s.succeeds("grep host .git/config && echo edited > main.go && touch new .git/index")
		must(m.Stop(t.Context(), s.ref))(t)
		must(m.Start(t.Context(), s.ref))(t)
	}

	guarded.Policy = readOnly
	s.update(guarded)
	s.fails("touch main.go", "Read-only")
	s.fails("touch .git/index", "Read-only")

	check(t, m.Destroy(t.Context(), sdk.DestroyRequest{Ref: s.ref}))
	if got := string(must(os.ReadFile(project + "/main.go"))(t)); got != "edited\n" || ownerOf(t, project+"/new") != ownerOf(t, project) {
		t.Errorf("main.go holds %q, and the new file is %v's", got, ownerOf(t, project+"/new"))
	}
}

func TestMountTakesThousandsOfGuards(t *testing.T) {
	m := newMachine(t)
	var guards []sdk.Guard
	for i := range 1200 { // more than fit in a variable, or in the usual limit on descriptors
		guards = append(guards, sdk.Guard{Path: fmt.Sprintf("%0120d", i), Kind: sdk.GuardHidden})
		writeFile(t, m.home+"/"+guards[i].Path, "hidden", 0o644)
	}
	writeFile(t, m.home+"/plain", "shown", 0o644)
	if got := m.createFrom(m.mounting(closed, paths{}, m.home, guards...)).succeeds("cat *"); got != "shown" {
		t.Errorf("the files hold %q", got)
	}
}

func TestMountHidesStateWithinIt(t *testing.T) {
	m := newMachine(t)
	writeFile(t, m.state+"/state.db", "", 0o644)
	writeFile(t, m.dir+"/beside", "", 0o644)
	s := m.createFrom(m.mounting(closed, paths{}, m.dir))
	s.succeeds("cat beside")
	s.fails("cat state/state.db", absent)
}

func TestMountRefusals(t *testing.T) {
	m := newMachine(t)
	project := m.dir + "/project"
	writeFile(t, project+"/lib/file", "", 0o644)
	guard := sdk.Guard{Path: ".git/hooks", Kind: sdk.GuardReadOnly}
	s := m.createFrom(m.mounting(closed, paths{}, project, guard))
	s.succeeds("ln -s /etc .git")
	must(m.Stop(t.Context(), s.ref))(t)
	wantError(t, errorOf(m.Start(t.Context(), s.ref)), sdk.CodeInvalid, "is a link")

	review := func(spec sdk.Spec) error { return errorOf(m.Review(t.Context(), sdk.ReviewRequest{Spec: spec})) }
	check(t, os.Symlink(project, m.dir+"/alias"))
	wantError(t, review(m.mounting(closed, paths{}, m.dir+"/alias")), sdk.CodeInvalid, "through a link")
	wantError(t, review(m.mounting(closed, paths{}, m.state)), sdk.CodeInvalid, "sbx's state")
	wantError(t, review(m.mounting(closed, paths{Write: []string{m.dir}}, project)), sdk.CodeInvalid, "a way around")
	wantError(t, review(m.mounting(closed, paths{Read: []string{project + "/lib"}}, project)), sdk.CodeInvalid, "a way around")
	wantError(t, review(m.mounting(closed, paths{}, project, sdk.Guard{Path: "../x", Kind: sdk.GuardHidden})), sdk.CodeInvalid, "guard")
	wantError(t, review(m.mounting(unconfined, paths{}, project)), sdk.CodeUnsupported, "leave mount out")
	_, err := m.Update(t.Context(), sdk.UpdateRequest{Ref: s.ref, Spec: m.mounting(closed, paths{}, m.home)})
	wantError(t, err, sdk.CodeInvalid, "must be replaced")
}

func TestUnderRootSharedFilesAreTheOwnersAndCarryNoPrivilege(t *testing.T) {
	if os.Geteuid() != 0 {
		rig.Skip(t, "localproc under root", "needs root")
	}
	m := newMachine(t)
	client, project, output := m.client(), m.dir+"/project", m.dir+"/output"
	check(t, os.Mkdir(project, 0o700))
	check(t, os.Mkdir(output, 0o700))
	check(t, os.Chown(output, 1234, 5678))
	s := m.createFrom(m.mounting(closed, paths{Read: []string{client}, Write: []string{output}}, project))
	for inside, dir := range map[string]string{"/workspace": project, output: output} {
		s.succeeds("cd " + inside + " && touch file && chmod 755 file")
		if ownerOf(t, dir+"/file") != ownerOf(t, dir) {
			t.Errorf("the file in %s is %v's", dir, ownerOf(t, dir+"/file"))
		}
	}

	control := m.create(closed, paths{Read: []string{client}})
	control.succeeds("touch file")
	for _, line := range []string{"chmod u+s file", "chmod g+s file"} {
		control.succeeds(line)
		s.fails(line, "not permitted")
	}
	for _, name := range []string{"create-setuid", "tmpfile-setuid", "mknod-setuid", "openat2-setuid", "user-namespace"} {
		control.succeeds(attempt(client, name, name))
		s.fails(attempt(client, name, name), "refused")
	}
}
