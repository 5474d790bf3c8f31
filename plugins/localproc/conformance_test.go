package localproc_test

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/internal/rig/captable"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// repeatVariable names the groups of checks to run when a test runs this binary again.
const repeatVariable = "SBX_TEST_REPEAT"

func target(t *testing.T, policy sdk.Policy) conformance.Target {
	executable := must(os.Executable())(t)
	var only *regexp.Regexp
	if groups := os.Getenv(repeatVariable); groups != "" {
		only = rig.Repeating(groups)
	}
	return conformance.Target{
		Only:        only,
		Name:        "localproc",
		Command:     func() *exec.Cmd { return exec.Command(executable, serveArg) },
		FreezeGuest: freezeGuest,
		Policy:      &policy,
		// Too long for a socket's address.
		Home: filepath.Join(t.TempDir(), strings.Repeat("long", 30)),
	}
}

// freezeGuest finds the guest by the lock that it holds.
func freezeGuest(ctx context.Context, sandbox sdk.Sandbox) (thaw func(), err error) {
	pid, _, err := hostfs.LockHolder(sandbox.HostPath + ".d/lock")
	if err != nil || pid <= 0 {
		return nil, cmp.Or(err, errors.New("no guest holds the sandbox's lock"))
	}
	return rig.Freeze(ctx, pid)
}

func TestConformanceConfined(t *testing.T) {
	t.Parallel()
	m, confined := newMachine(t), target(t, closed)
	m.spec(closed, paths{}) // skips on a host that cannot confine
	if m.usesLandlock() {
		confined.Unprovable = map[string]string{"terminal/opens-by-name": "Landlock denies that, as the manual says, since /dev/pts holds the user's own terminals too"}
	}
	captable.Check(t, "localproc", conformance.Test(t, confined))
}

func TestConformanceUnconfined(t *testing.T) {
	if testing.Short() {
		t.Skip("runs the whole suite")
	}
	t.Parallel()
	plain := target(t, unconfined)
	plain.BackendSettings = must(sdk.EncodeSettings(map[string]bool{"unconfined": true}))(t)
	conformance.Test(t, plain)
}

// TestAsOrdinaryUser repeats this package's tests, since root takes other paths
// through the init stage and is not held up by any file's mode.
func TestAsOrdinaryUser(t *testing.T) {
	if testing.Short() {
		t.Skip("starts sandboxes")
	}
	if os.Geteuid() != 0 || runtime.GOOS != "linux" {
		t.Skip("needs root on Linux; any other user has just run these tests")
	}
	const nobody = 65534
	dir := must(os.MkdirTemp("", "user"))(t)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chown(dir, nobody, nobody))
	executable := writeFile(t, dir+"/tests", string(must(os.ReadFile(must(os.Executable())(t)))(t)), 0o755)
	t.Parallel() // only now: a fork during the copy would keep the file open, and unable to run

	skipped := "-test.skip=AsOrdinaryUser|UnderRoot|WithoutUserNamespaces"
	if !rig.WholeMatrix() {
		skipped += "|ConformanceUnconfined"
	}
	cmd := exec.CommandContext(t.Context(), executable, "-test.v", skipped)
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "HOME=" + dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	output, err := cmd.CombinedOutput()
	switch {
	case err != nil:
		t.Fatalf("%v\n%s", err, output)
	case !strings.Contains(string(output), "--- PASS: TestConformanceConfined "):
		t.Logf("%s", output)
		rig.Skip(t, "localproc as an ordinary user", "one cannot confine processes here")
	}
}

func (m *machine) levels() sdk.Support {
	return must(m.Probe(m.t.Context()))(m.t).Support(sdk.CapLevelWorkspaceWrite)
}

func (m *machine) usesLandlock() bool {
	levels := m.levels()
	return levels.Available && strings.Contains(levels.Detail, "Landlock")
}
