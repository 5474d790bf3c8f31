package localproc_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

const absent = "No such file"

func TestHostFilesAreHidden(t *testing.T) {
	m := newNamespacesMachine(t)
	neighbour := m.create(closed, paths{})
	neighbour.succeeds("echo theirs > file")
	secrets := []string{
		writeFile(t, m.home+"/.ssh/key", "key", 0o644),
		writeFile(t, m.state+"/state.db", "state", 0o644),
		neighbour.HostPath + "/file",
	}
	beside := writeFile(t, m.dir+"/beside", "beside", 0o644)
	tool := writeFile(t, m.home+"/.tool/file", "tool", 0o644)

	plain, control := m.create(closed, paths{}), m.create(unconfined, paths{})
	// Its read_paths hold the home, the state and every sandbox.
	wide := m.create(closed, paths{Read: []string{m.dir, filepath.Dir(tool)}})
	for _, path := range secrets {
		control.succeeds("cat " + path)
		plain.fails("cat "+path, absent)
		wide.fails("cat "+path, absent)
	}
	for _, path := range []string{beside, tool} {
		wide.succeeds("cat " + path)
		plain.fails("cat "+path, absent)
	}
	wide.fails("touch "+m.home+"/new", "Read-only")
}

func TestOnlyOwnFoldersAndWritePathsAreWritable(t *testing.T) {
	m := newNamespacesMachine(t)
	readable, writable := m.dir+"/readable", m.dir+"/writable"
	for _, dir := range []string{readable, writable} {
		check(t, os.Mkdir(dir, 0o777))
		check(t, os.Chmod(dir, 0o777))
	}
	s := m.create(closed, paths{Read: []string{readable}, Write: []string{writable}})
	for _, dir := range []string{"/workspace", "$HOME", "/tmp", "/var/tmp", "/dev/shm", writable} {
		s.succeeds("touch " + dir + "/new")
	}
	for _, dir := range []string{"", "/usr", "/etc", "/dev", "/sbx", readable} {
		s.fails("touch "+dir+"/new", "Read-only")
	}
	s.fails("chmod u+r /sbx/guest", "Read-only")
	must(os.Stat(writable + "/new"))(t)
	must(os.Stat(s.HostPath + "/new"))(t)
	m.create(closed, paths{}).fails("cat /tmp/new", absent)
}

func TestDevNullCanBeTouchedButNotChanged(t *testing.T) {
	s := newMachine(t).create(closed, paths{})
	s.succeeds("touch /dev/null")
	s.fails("chmod 666 /dev/null", "not permitted") // the mode that it has
}

func TestUnderRootItsFilesStayUnreadable(t *testing.T) {
	if os.Geteuid() != 0 {
		rig.Skip(t, "localproc under root", "needs root")
	}
	m := newNamespacesMachine(t)
	dir := m.dir + "/shown"
	s := m.create(closed, paths{Read: []string{filepath.Dir(writeFile(t, dir+"/public", "", 0o644))}})
	s.succeeds("cat " + dir + "/public")
	s.fails("cat "+writeFile(t, dir+"/owner", "", 0o600), "Permission denied")
	s.fails("cat "+writeFile(t, dir+"/group", "", 0o640), "Permission denied")
}

func TestUnderRootPathsLeadThroughPrivateFolders(t *testing.T) {
	if os.Geteuid() != 0 {
		rig.Skip(t, "localproc under root", "needs root")
	}
	m := newNamespacesMachine(t)
	file := writeFile(t, m.home+"/.tool/file", "", 0o644)
	check(t, os.Chown(m.home, 1000, 1000))
	check(t, os.Chmod(m.home, 0o700))
	m.create(closed, paths{Read: []string{filepath.Dir(file)}}).succeeds("cat " + file)
}

func TestHostListenersAreOutOfReach(t *testing.T) {
	m := newNamespacesMachine(t)
	client := m.client()
	dial := func(network, address string) string {
		listener := must(net.Listen(network, address))(t)
		t.Cleanup(func() { check(t, listener.Close()) })
		return fmt.Sprintf("%s %s %s %s", client, dialArg, network, listener.Addr())
	}
	tcp, unix, abstract := dial("tcp", "127.0.0.1:0"), dial("unix", m.dir+"/s"), dial("unix", "@"+newRef().ID)

	control := m.create(unconfined, paths{})
	for _, line := range []string{tcp, unix, abstract} {
		control.succeeds(line)
	}
	shown := paths{Read: []string{client}}
	offline := m.create(closed, shown)
	offline.fails(tcp, "connection refused") // rather than unreachable: its own loopback is up
	offline.fails(unix, "no such file")
	offline.fails(abstract, "connection refused")

	online := m.create(open, shown)
	online.succeeds(tcp)
	online.fails(unix, "no such file")
	warnings := must(m.Review(t.Context(), sdk.ReviewRequest{Spec: m.spec(open, shown)}))(t).Warnings
	if !strings.Contains(strings.Join(warnings, "\n"), "abstract") {
		online.fails(abstract, "not permitted")
	}
}

func TestCommandsHaveNoPrivileges(t *testing.T) {
	s := newNamespacesMachine(t).create(closed, paths{})
	const none = "0000000000000000"
	for _, process := range []string{"self", "1"} {
		status := strings.Split(s.succeeds("cat /proc/"+process+"/status"), "\n")
		for _, want := range []string{
			"Uid:\t1000\t1000\t1000\t1000", "Gid:\t1000\t1000\t1000\t1000", "NoNewPrivs:\t1",
			"CapInh:\t" + none, "CapPrm:\t" + none, "CapEff:\t" + none, "CapBnd:\t" + none, "CapAmb:\t" + none,
		} {
			if !slices.Contains(status, want) {
				t.Errorf("/proc/%s/status lacks %q:\n%s", process, want, strings.Join(status, "\n"))
			}
		}
	}
	if got := s.succeeds("id -un; id -gn"); got != "sandbox\nsandbox" {
		t.Errorf("user and group are %q", got)
	}
	s.succeeds("cat /proc/self/environ")
	s.fails("cat /proc/1/environ", "Permission denied")
}

func TestNamespacesAreItsOwn(t *testing.T) {
	m := newNamespacesMachine(t)
	s, control := m.create(closed, paths{}), m.create(unconfined, paths{})
	for _, kind := range []string{"user", "mnt", "pid", "ipc", "uts", "net"} {
		path := "/proc/self/ns/" + kind
		host := must(os.Readlink(path))(t)
		if control.succeeds("readlink "+path) != host || s.succeeds("readlink "+path) == host {
			t.Errorf("only the unconfined sandbox should share the host's %s namespace", kind)
		}
	}
	const processes, tests = "cat /proc/[0-9]*/cmdline 2>/dev/null; true", serveArg
	if !strings.Contains(control.succeeds(processes), tests) || strings.Contains(s.succeeds(processes), tests) {
		t.Error("only the unconfined sandbox should see the plugin's process")
	}
}

func TestSignalsFromInsideDoNotEndTheSandbox(t *testing.T) {
	s := newNamespacesMachine(t).create(closed, paths{})
	s.succeeds(`[ $PPID = 1 ] || exit 1; for n in $(seq 64); do kill -$n 1 || exit; done`)
	s.succeeds("true")
}

func TestLinksLeftInTheTempFolderCannotRedirectAMount(t *testing.T) {
	m := newNamespacesMachine(t)
	if !strings.HasPrefix(m.dir, "/tmp/") {
		rig.Skip(t, "links in a sandbox's /tmp", "the test's folder is not under /tmp")
	}
	s := m.create(closed, paths{})
	victim := m.dir + "/victim"
	check(t, os.Mkdir(victim, 0o777))
	shown := filepath.Dir(writeFile(t, m.dir+"/parent/shown/file", "", 0o644))
	s.succeeds(fmt.Sprintf("mkdir -p %s && ln -s %[1]s %s", victim, filepath.Dir(shown)))

	_, err := m.Update(t.Context(), sdk.UpdateRequest{Ref: s.ref, Spec: m.spec(closed, paths{Read: []string{shown}})})
	wantError(t, err, sdk.CodeInternal, "mounting "+shown)
	if entries := must(os.ReadDir(victim))(t); len(entries) > 0 {
		t.Errorf("the start made %v on the host", entries)
	}
}

func TestReadPathsKeepTheirLinks(t *testing.T) {
	m := newNamespacesMachine(t)
	writeFile(t, m.dir+"/data/v1/file", "content", 0o644)
	check(t, os.Symlink("../data/v1", m.home+"/current"))
	m.create(closed, paths{Read: []string{m.home + "/current"}}).succeeds("cat " + m.home + "/current/file")
}

func TestEnvironmentIsClean(t *testing.T) {
	m := newNamespacesMachine(t)
	writeFile(t, m.home+"/.cargo/bin/cargo", "", 0o755)
	writeFile(t, m.home+"/.cargo/credentials.toml", "", 0o600)
	writeFile(t, m.home+"/.rustup/settings.toml", "", 0o644)
	writeFile(t, m.dir+"/tools/tool", "", 0o755)

	var suggested paths
	check(t, must(m.Probe(t.Context()))(t).Suggested.Decode(&suggested))
	if want := []string{"~/.cargo/bin", "~/.rustup"}; !slices.Equal(suggested.Read, want) {
		t.Errorf("suggested %q, want %q", suggested.Read, want)
	}

	_, got := m.create(closed, paths{Read: []string{m.home + "/.cargo/bin", m.home + "/.rustup"}}).exec(sdk.ExecRequest{Argv: []string{"env"}})
	var names []string
	for line := range strings.Lines(got) {
		name, _, _ := strings.Cut(line, "=")
		names = append(names, name)
	}
	if want := "HOME LANG LOGNAME PATH PWD RUSTUP_HOME SHELL TMPDIR USER"; strings.Join(names, " ") != want {
		t.Errorf("the environment is\n%s\nwant just %s", got, want)
	}
	for _, want := range []string{"PATH=" + m.home + "/.cargo/bin:/usr/bin:/bin", "RUSTUP_HOME=" + m.home + "/.rustup\n"} {
		if !strings.Contains(got, want) {
			t.Errorf("the environment lacks %q:\n%s", want, got)
		}
	}
}

func TestHiddenProgramIsExplained(t *testing.T) {
	m := newNamespacesMachine(t)
	const script = "#!/bin/sh\necho ran\n"
	cargo := writeFile(t, m.home+"/.cargo/bin/cargo-extra", script, 0o755)
	writeFile(t, m.home+"/.rustup/settings.toml", "", 0o644)
	writeFile(t, m.dir+"/tools/tool", script, 0o755)
	s := m.create(closed, paths{})
	const rust = `add "~/.cargo/bin", "~/.rustup" to read_paths`
	for _, c := range []struct {
		req  sdk.ExecRequest
		want string
	}{
		{sdk.ExecRequest{Argv: []string{"cargo-extra"}}, rust},
		{sdk.ExecRequest{Argv: []string{cargo}}, rust},
		{sdk.ExecRequest{Argv: []string{"env", "cargo-extra"}}, rust},
		{sdk.ExecRequest{Line: "true && cargo-extra build"}, rust},
		{sdk.ExecRequest{Line: "cargo-extra", Terminal: &sdk.WindowSize{Columns: 80, Rows: 24}}, rust},
		{sdk.ExecRequest{Line: "tool"}, `add "` + m.dir + `/tools" to read_paths`},
		{sdk.ExecRequest{Line: "no-such-program"}, ""},
		{sdk.ExecRequest{Line: "PATH=/nowhere; cat"}, ""},
	} {
		code, output := s.exec(c.req)
		if code != 127 || !strings.Contains(output, c.want) || strings.Contains(output, "hidden") != (c.want != "") {
			t.Errorf("%q %q: exit %d: %s\nwant 127 and the hint %q", c.req.Argv, c.req.Line, code, output, c.want)
		}
	}
	must(m.Update(t.Context(), sdk.UpdateRequest{Ref: s.ref, Spec: m.spec(closed, paths{Read: []string{m.dir + "/tools"}})}))(t)
	s.succeeds("tool")
}

func TestShowingTheHostsTmpLeavesATempFolderOfItsOwn(t *testing.T) {
	m := newNamespacesMachine(t)
	if must(filepath.EvalSymlinks("/tmp"))(t) != "/tmp" {
		t.Skip("this host's /tmp is a link")
	}
	s := m.create(closed, paths{})
	s.succeeds("touch $TMPDIR/kept")
	s.update(m.spec(closed, paths{Read: []string{"/tmp"}}))
	s.succeeds("ls $TMPDIR/kept && touch $TMPDIR/new")
	s.fails("touch /tmp/"+s.ID, "Read-only")
	s.update(m.spec(closed, paths{}))
	s.succeeds("ls /tmp/kept /tmp/new")
}
