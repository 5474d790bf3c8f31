package localproc_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

// asOrdinaryUser returns the machine as nobody uses it, with folders of m.dir in the place of the host's.
func (m *machine) asOrdinaryUser(t *testing.T, folders ...string) *machine {
	if os.Geteuid() != 0 {
		rig.Skip(t, "localproc under root", "needs root")
	}
	script := `for folder in ` + strings.Join(folders, " ") + `; do mount --bind "$0$folder" $folder; done
		chown 65534 "$PLUGIN_UNIX_SOCKET_DIR"; exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"`
	check(t, os.Chown(m.state, 65534, 65534))
	plugin := m.client()
	return m.changed(func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = must(exec.LookPath("unshare"))(t), []string{"unshare", "--mount", "/bin/sh", "-ec", script, m.dir, plugin, serveArg}
	})
}

func (s sandbox) prints(line, want string) {
	s.m.t.Helper()
	if got := s.succeeds(line); got != want {
		s.m.t.Errorf("%s: got %q, want %q", line, got, want)
	}
}

func TestSSHStartsForAnOrdinaryUser(t *testing.T) {
	m := newNamespacesMachine(t)
	if _, err := exec.LookPath("ssh"); err != nil {
		rig.Skip(t, "ssh", "it is not installed")
	}
	writeFile(t, m.dir+"/etc/ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n", 0o644)
	writeFile(t, m.dir+"/etc/ssh/site", "Include nested\n", 0o644)
	writeFile(t, m.dir+"/etc/ssh/nested", "Port 2222\n", 0o644)
	check(t, os.Mkdir(m.dir+"/etc/ssh/ssh_config.d", 0o755))
	check(t, os.Symlink("../site", m.dir+"/etc/ssh/ssh_config.d/site.conf"))
	s := m.asOrdinaryUser(t, "/etc/ssh").create(closed, paths{})
	s.prints("ssh -TG example.test | grep '^port '", "port 2222")
	s.fails("echo >>/etc/ssh/nested", "Read-only")
}

func TestWhatEtcLinksToIsThereAndCurrent(t *testing.T) {
	m := newNamespacesMachine(t)
	for name, mode := range map[string]os.FileMode{"dns/servers": 0o644, "dns/beside": 0o644, "certificates/one": 0o644, "private": 0o600, "logs/today": 0o644} {
		writeFile(t, m.dir+"/var/lib/"+name, "first", mode)
	}
	check(t, os.Chown(m.dir+"/var/lib/private", 65534, 65534))
	check(t, os.Symlink("dns", m.dir+"/var/lib/current"))
	for name, target := range map[string]string{"ssh/file": "current/servers", "ssl/certs": "certificates", "ssh/private": "private", "ssh/logs": "logs"} {
		check(t, os.MkdirAll(filepath.Dir(m.dir+"/etc/"+name), 0o755))
		check(t, os.Symlink("/var/lib/"+target, m.dir+"/etc/"+name))
	}
	s := m.asOrdinaryUser(t, "/etc/ssh", "/etc/ssl", "/var/lib").create(closed, paths{})
	s.prints("cat /etc/ssh/file /etc/ssl/certs/one", "firstfirst")
	for _, hidden := range []string{"/var/lib/dns/beside", "/etc/ssh/private", "/etc/ssh/logs/today"} {
		s.fails("cat "+hidden, absent)
	}
	s.fails("echo >>/etc/ssh/file", "Read-only")
	check(t, os.Rename(writeFile(t, m.dir+"/var/lib/dns/next", "new", 0o644), m.dir+"/var/lib/dns/servers"))
	s.prints("cat /etc/ssh/file", "new")
}

func TestGatewayIsTheNameServerOnAHostThatNamesNone(t *testing.T) {
	for _, dangling := range []bool{false, true} {
		m := newNamespacesMachine(t)
		writeFile(t, m.dir+"/etc/passwd", "", 0o644)
		writeFile(t, m.dir+"/etc/folder/file", "shown", 0o644)
		check(t, os.Symlink("folder/file", m.dir+"/etc/link"))
		if dangling {
			check(t, os.Symlink("/run/nothing/resolv.conf", m.dir+"/etc/resolv.conf"))
		}
		s := m.asOrdinaryUser(t, "/etc").create(closed, paths{})
		s.prints("echo $(cat /etc/resolv.conf /etc/link) $(id -un)", "nameserver "+sdk.GatewayAddress+" shown sandbox")
		for _, file := range []string{"/etc/new", "/etc/link", "/etc/resolv.conf"} {
			s.fails("echo >"+file, "Read-only")
		}
	}
}

func TestListensOnPort80(t *testing.T) {
	for _, m := range []*machine{newNamespacesMachine(t), newMachine(t).asOrdinaryUser(t)} {
		m.create(closed, paths{}).succeeds(`python3 -c 'import socket; socket.create_server(("127.0.0.1", 80))'`)
	}
}

func TestRuntimesFindTheirLimits(t *testing.T) {
	m := newMachine(t)
	policy := limited(sdk.Limits{Memory: 64 << 20})
	s, other := m.create(policy, paths{}), m.create(policy, paths{})
	file := "/memory.limit_in_bytes"
	if _, err := os.Stat(s.cgroups()[0] + file); err != nil { // cgroup v2
		if file = "/commands/memory.max"; m.usesLandlock() {
			file = "/memory.max"
		}
		s.prints("cat /sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/memory.max", "67108864")
		s.prints("stat -fc %T /sys/fs/cgroup; grep -ow memory /sys/fs/cgroup/cgroup.controllers", "cgroup2fs\nmemory") // as a JVM starts
	}
	s.prints("cat "+s.cgroups()[0]+file, "67108864")
	s.succeeds("grep -E ' - cgroup2? ' /proc/self/mountinfo")
	s.fails("echo 999999999 >"+s.cgroups()[0]+file, "cannot create")
	s.fails("cat "+other.cgroups()[0]+file, file)
}

func TestGitWorksInAMountedWorktreeOrSubmodule(t *testing.T) {
	m := newNamespacesMachine(t)
	rig.Checkouts(t, m.dir)
	for source, subjects := range map[string]string{"worktree": "main library", "main/sub": "library inner"} {
		s := m.createFrom(m.mounting(closed, paths{}, m.dir+"/"+source,
			sdk.Guard{Path: ".git", Kind: sdk.GuardReadOnly}, sdk.Guard{Path: "sub", Kind: sdk.GuardPinned}, sdk.Guard{Path: "sub/.git", Kind: sdk.GuardReadOnly},
			sdk.Guard{Path: "sub/sub", Kind: sdk.GuardPinned}, sdk.Guard{Path: "sub/sub/.git", Kind: sdk.GuardReadOnly}))
		s.prints("echo $(git log --format=%s; git -C sub log --format=%s)", subjects)
		s.prints("echo edit >>file; git rev-parse --show-toplevel; git status --short", "/workspace\n M file")
		s.fails("git add file", "Read-only")
		s.fails("echo >>.git", "Read-only")
		s.fails("cat /sbx/git"+m.dir+"/main/file", absent)
	}
}
