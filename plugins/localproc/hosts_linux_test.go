package localproc_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

const forbidArg = "__forbid-namespaces"

// identity is who runs sbx on a host with no user namespaces.
type identity string

const (
	ordinaryUser  identity = "ordinary-user"
	powerlessRoot identity = "root-without-capabilities"
	fullRoot      identity = "root"
)

// withoutNamespaces makes the test binary start in a user namespace of its own,
// in which it forbids further ones.
func withoutNamespaces(cmd *exec.Cmd, who identity) {
	inside, count := 0, 1
	switch who {
	case ordinaryUser:
		inside = 1000
	case fullRoot:
		count = 65536
	case powerlessRoot:
	}
	cmd.Args = append([]string{cmd.Args[0], forbidArg, string(who)}, cmd.Args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:                 unix.CLONE_NEWUSER,
		UidMappings:                []syscall.SysProcIDMap{{ContainerID: inside, HostID: os.Geteuid(), Size: count}},
		GidMappings:                []syscall.SysProcIDMap{{ContainerID: inside, HostID: os.Getegid(), Size: count}},
		GidMappingsEnableSetgroups: who == fullRoot,
		AmbientCaps:                []uintptr{unix.CAP_SYS_RESOURCE, unix.CAP_SETPCAP},
	}
}

func forbidNamespacesIfRequested() {
	if len(os.Args) < 3 || os.Args[1] != forbidArg {
		return
	}
	runtime.LockOSThread()
	err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0)
	if identity(os.Args[2]) != fullRoot {
		for capability := uintptr(0); unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0) == nil; {
			capability++
		}
		var nothing [2]unix.CapUserData
		err = errors.Join(err, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &nothing[0]))
	}
	if err == nil {
		err = unix.Exec(os.Args[0], append(os.Args[:1], os.Args[3:]...), os.Environ())
	}
	fmt.Println(err)
	os.Exit(1)
}

const coverWord = "__cover"

// covering makes the test binary start in namespaces of its own, with a file
// hidden as containers hide some.
func covering(file string) func(*exec.Cmd) {
	return func(cmd *exec.Cmd) {
		withoutNamespaces(cmd, ordinaryUser)
		cmd.Args[1], cmd.Args[2] = coverWord, file
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWNS
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
	}
}

func coverIfRequested() {
	if len(os.Args) < 3 || os.Args[1] != coverWord {
		return
	}
	runtime.LockOSThread()
	err := errors.Join(unix.Mount(os.DevNull, os.Args[2], "", unix.MS_BIND, ""), unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))
	if err == nil {
		err = unix.Exec(os.Args[0], append(os.Args[:1], os.Args[3:]...), os.Environ())
	}
	fmt.Println(err)
	os.Exit(1)
}

func TestCoveredProcRulesOutNamespaces(t *testing.T) {
	m := newNamespacesMachine(t)
	for file, want := range map[string]bool{"/etc/group": true, "/proc/uptime": false} {
		covered := m.changed(covering(file))
		if got := covered.levels().Available && !covered.usesLandlock(); got != want {
			t.Errorf("with %s covered, the levels are: %+v", file, covered.levels())
		}
	}
}

func newNamespacesMachine(t *testing.T) *machine {
	m := newMachine(t)
	if !m.levels().Available || m.usesLandlock() {
		rig.Skip(t, "localproc in namespaces", "needs user namespaces")
	}
	return m
}

// TestWithoutUserNamespaces repeats the tests that do not depend on them.
func TestWithoutUserNamespaces(t *testing.T) {
	newNamespacesMachine(t)
	t.Parallel()
	const tests = "-test.run=Conformance(Confined)|Landlock|Seals|Limit|Bomb|Cgroup|Killed|DestroyLeaves|Concurrent|Snapshot|DevNull"
	for _, host := range []struct {
		who identity
		abi string
	}{{powerlessRoot, ""}, {ordinaryUser, "4"}, {fullRoot, ""}} {
		t.Run(string(host.who)+host.abi, func(t *testing.T) {
			if host.who == fullRoot && os.Geteuid() != 0 {
				rig.Skip(t, "localproc under root", "needs root")
			}
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), must(os.Executable())(t), "-test.v", tests)
			// This host lacks features on purpose, so the rig must not count its skips.
			cmd.Env = append(os.Environ(), abiVariable+"="+host.abi, "SBX_RIG=", "SBX_TEST_STRICT=", "SBX_TEST_UPDATE=")
			if host.who != ordinaryUser {
				cmd.Env = append(cmd.Env, repeatVariable+"=exec|process|terminal|files|paths|archive|level|network|limits|seal|stop|stopped-files")
			}
			withoutNamespaces(cmd, host.who)
			output, err := cmd.CombinedOutput()
			switch {
			case err != nil:
				t.Fatalf("%v\n%s", err, output)
			case !strings.Contains(string(output), "--- PASS: TestLandlockGuardsFiles "):
				t.Logf("%s", output)
				rig.Skip(t, "localproc under Landlock", "it cannot confine processes here")
			}
		})
	}
}

func TestSandboxNeverComesBackWeaker(t *testing.T) {
	m := newNamespacesMachine(t)
	without := func(abi string) *machine {
		return m.changed(func(cmd *exec.Cmd) {
			cmd.Env = append(cmd.Env, abiVariable+"="+abi)
			withoutNamespaces(cmd, ordinaryUser)
		})
	}
	current, older := without(""), without("4")
	if !current.usesLandlock() || strings.Contains(current.levels().Detail, "signals") {
		rig.Skip(t, "Landlock's confinement of signals", "needs Linux 6.12")
	}
	namespaced, landlocked := m.create(closed, paths{}), current.create(closed, paths{})
	wantReplacedOnlyByNamespaces(t, namespaced, landlocked)
	for _, c := range []struct {
		sandbox
		weaker *machine
		reason string
	}{{namespaced, current, "made with namespaces"}, {landlocked, older, "made with Landlock confining signals"}} {
		must(c.m.Stop(t.Context(), c.ref))(t)
		wantError(t, errorOf(c.weaker.Start(t.Context(), c.ref)), sdk.CodeUnsupported, c.reason)
		_, err := c.weaker.Update(t.Context(), sdk.UpdateRequest{Ref: c.ref, Spec: m.spec(readOnly, paths{})})
		wantError(t, err, sdk.CodeUnsupported, c.reason)
		if again := must(m.Start(t.Context(), c.ref))(t); again.WorkspacePath != c.WorkspacePath {
			t.Errorf("the workspace moved from %s to %s", c.WorkspacePath, again.WorkspacePath)
		}
		must(m.Stop(t.Context(), c.ref))(t)
	}
	if levels := without("2").levels(); levels.Available || !strings.Contains(levels.Detail, "Linux 6.2") {
		t.Errorf("with a Landlock that cannot stop truncation: %+v", levels)
	}
}

// wantReplacedOnlyByNamespaces reviews each sandbox on the other's host.
func wantReplacedOnlyByNamespaces(t *testing.T, namespaced, landlocked sandbox) {
	offered := func(m *machine) string {
		return must(m.Review(t.Context(), sdk.ReviewRequest{Spec: m.spec(closed, paths{})}))(t).Fingerprints["confinement"]
	}
	got := []string{namespaced.Fingerprints["confinement"], offered(namespaced.m), landlocked.Fingerprints["confinement"], offered(landlocked.m)}
	if want := []string{"namespaces", "namespaces", "landlock", ""}; !slices.Equal(got, want) {
		t.Errorf("the fingerprints of each sandbox and its host are %q, want %q", got, want)
	}
	allowlist := namespaced.m.spec(closed, paths{})
	allowlist.Policy.Network.Mode = sdk.NetworkAllowlist
	_, err := namespaced.m.Update(t.Context(), sdk.UpdateRequest{Ref: landlocked.ref, Spec: allowlist})
	wantError(t, err, sdk.CodeUnsupported, "made without user namespaces")
	_, err = must(namespaced.m.Connect(t.Context(), landlocked.ref))(t).Dial(t.Context(), sdk.DialRequest{Port: 1})
	wantError(t, err, sdk.CodeUnsupported, "only its commands reach its loopback")
	landlocked.update(landlocked.m.spec(closed, paths{}))
}
