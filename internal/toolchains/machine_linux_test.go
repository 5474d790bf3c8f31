package toolchains

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

const (
	userID     = "4242"
	hostName   = "workstation"
	systemPath = "/usr/local/bin:/usr/bin:/usr/sbin"

	systemUsers = "root:x:0:0::/root:/bin/bash\ndaemon:x:1:1::/:/bin/false\nnobody:x:65534:65534::/nonexistent:/bin/false\n"

	// hangLimit ends a program that hangs, so that the test can show how far it came.
	hangLimit = 3 * time.Minute
)

// A machine is this one as an ordinary user has it: with an account, a home and a name that resolves.
type machine struct {
	dir    string // holds sbx, the files that replace those of /etc, and the home
	goRoot string
}

func (m machine) home() string { return filepath.Join(m.dir, "home") }
func (m machine) sbx() string  { return filepath.Join(m.dir, "sbx") }

func (m machine) etc() map[string]string {
	return map[string]string{
		"passwd": systemUsers + fmt.Sprintf("tester:x:%s:%[1]s::%s:/bin/bash\n", userID, m.home()),
		"group":  "root:x:0:\ndaemon:x:1:\ntty:x:5:\nnogroup:x:65534:\ntester:x:" + userID + ":\n",
		"hosts":  "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 " + hostName + "\n192.0.2.7 mirror.example.com\n",
	}
}

func newMachine(t *testing.T) machine {
	// Not in TMPDIR, which can be private, or too long for a socket's path.
	dir, err := os.MkdirTemp("/tmp", "sbx-tools-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	m := machine{dir, strings.TrimSpace(output(t, "go", "env", "GOROOT"))}
	for name, content := range m.etc() {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	check(t, os.Mkdir(m.home(), 0o700))
	output(t, "cp", "-R", "testdata", filepath.Join(m.home(), "original"))
	output(t, "chmod", "-R", "a+rX", dir)
	output(t, "chown", "-R", userID+":"+userID, m.home())
	return m
}

// A session is the start of a command line that runs the rest as the user.
type session []string

func (s session) with(words ...string) session { return slices.Concat(s, words) }

// login has an unusual limit and file mask, to show whether commands inherit them.
func (m machine) login(s session) session {
	return s.with("env", "-i", "HOME="+m.home(), "USER=tester", "LANG=C.UTF-8", "PATH="+m.path(),
		"sh", "-ec", `ulimit -Sn 1234; umask 002; exec "$@"`, "sh")
}

func (m machine) path() string { return m.goRoot + "/bin:" + systemPath }

// onHost has namespaces of its own, so that neither the account nor a port is seen by other tests.
func (m machine) onHost(groups string) session {
	const prepare = `for name in passwd group hosts; do mount --bind "$0/$name" /etc/$name; done
		mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts /dev/pts
		hostname ` + hostName + `; ip link set lo up; exec "$@"`
	return m.login(session{
		"unshare", "--mount", "--net", "--uts", "--ipc", "sh", "-ec", prepare, m.dir,
		"setpriv", "--reuid", userID, "--regid", userID, "--groups", groups,
	})
}

// inContainer is a CI job: the engine's default seccomp profile forbids user namespaces.
func (m machine) inContainer(t *testing.T) session {
	start := session{
		"docker", "run", "--detach", "--network", "none", "--sysctl", "net.ipv6.conf.lo.disable_ipv6=0", "--user", userID + ":" + userID, "--hostname", hostName,
		"--volume", m.dir + ":" + m.dir,
	}
	for _, dir := range m.toolFolders() {
		start = start.with("--volume", dir+":"+dir+":ro")
	}
	for name := range m.etc() {
		start = start.with("--volume", filepath.Join(m.dir, name)+":/etc/"+name+":ro")
	}
	id := strings.TrimSpace(output(t, start.with(rig.System, "sleep", "infinity")...))
	t.Cleanup(func() { output(t, "docker", "rm", "--force", id) })
	return m.login(session{"docker", "exec", id})
}

func (m machine) toolFolders() []string { return []string{"/usr", m.goRoot} }

// project returns the session in a new copy of the programs.
func (m machine) project(t *testing.T, s session, name string) session {
	dir := filepath.Join(m.home(), name)
	output(t, "cp", "-a", filepath.Join(m.home(), "original"), dir)
	return s.with("env", "-C", dir)
}

// sandbox applies the body of a sandbox block, which must be confined as the plan's words say,
// and returns a session in the sandbox.
func (m machine) sandbox(t *testing.T, s session, name, body, confinement string) session {
	sbx := m.project(t, s, name).with("SBX_HOME="+filepath.Join(m.home(), name+".state"), m.sbx())
	check(t, os.WriteFile(filepath.Join(m.home(), name, "sbx.hcl"), fmt.Appendf(nil, "sandbox \"box\" {\nworkspace { source = \".\" }\n%s\n}\n", body), 0o644))
	t.Cleanup(func() { output(t, sbx.with("destroy", "--auto-approve", "--discard")...) })
	if plan := output(t, sbx.with("apply", "--auto-approve")...); !strings.Contains(plan, confinement) {
		rig.Skip(t, "toolchains under "+name, "the plan does not say "+confinement+":\n"+plan)
	}
	return sbx.with("exec", "box", "--")
}

// output runs a command that must succeed. It also works in a cleanup.
func output(t *testing.T, words ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), hangLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Minute
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the terminal of whoever runs the test
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", words, err, stdout, &stderr)
	}
	return string(stdout)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
