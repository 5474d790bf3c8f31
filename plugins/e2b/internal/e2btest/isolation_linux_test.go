package e2btest_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

func TestASandboxSeesLittleOfTheHost(t *testing.T) {
	stray, err := syscall.Open(os.DevNull, syscall.O_RDONLY, 0) // stays open across exec
	must(t, err)
	t.Cleanup(func() { must(t, syscall.Close(stray)) })
	b := newBox(t).as("root")
	outside := filepath.Join(t.TempDir(), "outside")
	must(t, os.WriteFile(outside, nil, 0o644))
	same(t, "the host's file", b.call("GET /files?path="+outside, "").status, 404)
	same(t, "writing its own", b.upload("path="+outside, "inside").status, 200)
	content, err := os.ReadFile(outside)
	must(t, err)
	same(t, "the host's file afterwards", string(content), "")
	same(t, "a neighbour's view", b.account.create().call("GET /files?path="+outside, "").status, 404)

	same(t, "mounts", b.run(`for m in / /usr; do grep -m1 "^[^ ]* $m " /proc/mounts | cut -d' ' -f4 | cut -c1-2; done`), "rw\nro")
	same(t, "PID 1", b.run("tr -d '\\0' </proc/1/cmdline"), "e2btest-init")
	same(t, "inherited descriptors", b.run("exec ls /proc/self/fd"), "0\n1\n2\n3")
	same(t, "root is not the host's", strings.Fields(b.run("cat /proc/self/uid_map"))[1] != "0", true)

	dial := "(: </dev/tcp/127.0.0.1/%s) 2>/dev/null && echo open || echo closed"
	same(t, "its own loopback", b.run(fmt.Sprintf(dial, "49983")), "open")
	if port := b.account.APIURL[strings.LastIndex(b.account.APIURL, ":")+1:]; port != "49983" {
		same(t, "the host's loopback", b.run(fmt.Sprintf(dial, port)), "closed")
	}
}

func TestUsers(t *testing.T) {
	b := newBox(t)
	const try = "id -u; id -un; touch /etc/new 2>/dev/null && echo wrote; true"
	same(t, "root", b.as("root").run(try), "0\nroot\nwrote")
	if b.account.SeparateUsers() {
		same(t, "user", b.run(try), "1000\nuser")
	} else {
		same(t, "user", b.run(try), "1000\nuser\nwrote")
	}
}

// hostState finds a process from outside by its name, and returns its state, if it exists.
func hostState(name string) string {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if cmdline, _ := os.ReadFile(path); bytes.HasPrefix(cmdline, []byte(name)) {
			stat, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "stat"))
			if _, state, ok := strings.Cut(string(stat), ") "); ok {
				return state[:1]
			}
		}
	}
	return ""
}

func TestPauseAndDeleteReachEveryProcess(t *testing.T) {
	b, name, neighbour := newBox(t), rand.Text(), rand.Text()
	const daemon = "setsid bash -c 'exec -a %s sleep 600' >/dev/null 2>&1 &"
	b.run(fmt.Sprintf(daemon, name))
	b.account.create().run(fmt.Sprintf(daemon, neighbour))
	asleep := func() bool { return hostState(name)+hostState(neighbour) == "SS" }
	eventually(t, "both run", asleep)
	b.control(204, "POST /pause", "")
	same(t, "paused, and its neighbour", hostState(name)+hostState(neighbour), "TS")
	b.control(201, "POST /connect", `{"timeout":300}`)
	eventually(t, "both run again", asleep)
	b.control(204, "DELETE", "")
	same(t, "deleted, and its neighbour", []string{hostState(name), hostState(neighbour)}, []string{"", "S"})
	b.account.Close()
	same(t, "once closed", hostState(neighbour), "")
}

func TestWithoutRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		rig.Skip(t, "e2b stand-in without root", "needs root, to become another user")
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=Users|SeesLittle|EveryProcess|Transfers|Groups|Snapshots|Python")
	cmd.Dir, cmd.Env = "/", []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	output, err := cmd.CombinedOutput()
	if err != nil || !bytes.Contains(output, []byte("TestUsers")) {
		t.Fatalf("%v\n%s", err, output)
	}
	if bytes.Contains(output, []byte("--- SKIP")) {
		rig.Skip(t, "e2b stand-in without root", "this host keeps user namespaces for root")
	}
}
