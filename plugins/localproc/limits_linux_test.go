package localproc_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

func limited(limits sdk.Limits) sdk.Policy {
	policy := closed
	policy.Limits = limits
	return policy
}

func (s sandbox) wantLimit(line string, want sdk.Capability) {
	s.m.t.Helper()
	if result, output := s.run(sdk.ExecRequest{Line: line}); result.Limit != want || result.ExitCode == 0 {
		s.m.t.Errorf("%s: got %+v: %s\nwant a failure with the limit %q", line, result, output, want)
	}
}

func (s sandbox) cgroups() []string {
	return strings.Fields(string(must(os.ReadFile(s.HostPath + ".d/cgroups"))(s.m.t)))
}

func TestMemoryLimitFailsTheCommand(t *testing.T) {
	m := newMachine(t)
	shown := paths{Read: []string{m.client()}}
	small, large := attempt(shown.Read[0], "allocate", 8), attempt(shown.Read[0], "allocate", 128)
	spec := m.spec(limited(sdk.Limits{Memory: 64 << 20}), shown)
	must(m.Review(t.Context(), sdk.ReviewRequest{Spec: spec}))(t)
	s := m.createFrom(spec)
	for range 2 {
		s.wantLimit(large, sdk.CapLimitMemory)
		s.succeeds(small)
		s.wantLimit("false", "")
		must(m.Stop(t.Context(), s.ref))(t)
		must(m.Start(t.Context(), s.ref))(t)
	}
	s.update(m.spec(closed, shown))
	s.succeeds(large)
}

func TestPIDLimitFailsTheCommand(t *testing.T) {
	m := newMachine(t)
	const crowd = "for n in $(seq 40); do sleep 600 & done"
	s := m.create(limited(sdk.Limits{PIDs: 20}), paths{})
	m.create(closed, paths{}).succeeds(crowd)
	s.wantLimit(crowd, sdk.CapLimitPIDs)

	// This uses the last pid, and commands can still start.
	s.exec(sdk.ExecRequest{Line: "exec setsid -f sleep 600"})
	s.succeeds("echo alive")
}

// The process that leads a terminal's session needs several pids.
func TestTerminalOpensNearThePIDLimit(t *testing.T) {
	s := newMachine(t).create(limited(sdk.Limits{PIDs: 10}), paths{})
	for used := range 11 {
		req := sdk.ExecRequest{Line: "echo alive </dev/tty", Terminal: &sdk.WindowSize{Columns: 80, Rows: 24}}
		if code, output := s.exec(req); code != 0 || output != "alive" {
			t.Errorf("with %d pids in use: exit %d: %s", used, code, output)
		}
		s.exec(sdk.ExecRequest{Line: "exec setsid -f sleep 600 >/dev/null 2>&1"})
	}
}

func TestTimeoutEndsAForkBomb(t *testing.T) {
	s := newMachine(t).create(limited(sdk.Limits{PIDs: 30, CPU: 0.5}), paths{})
	const bomb = `f() { while :; do (f &) 2>/dev/null; done; }; f`
	if result, output := s.run(sdk.ExecRequest{Argv: []string{"bash", "-c", bomb}, Timeout: time.Second}); result.Reason != sdk.ExitTimeout {
		t.Errorf("got %+v: %s", result, output)
	}
	for _, dir := range s.cgroups() {
		if left := must(os.ReadFile(dir + "/cgroup.procs"))(t); len(left) > 0 {
			t.Errorf("%s still holds %s", dir, left)
		}
	}
	s.succeeds("true | true")
}

func TestCPULimitThrottles(t *testing.T) {
	s := newMachine(t).create(limited(sdk.Limits{CPU: 0.05}), paths{})
	s.succeeds("n=0; while [ $n -lt 20000 ]; do n=$((n+1)); done")
	stat := string(must(os.ReadFile(s.cgroups()[0] + "/cpu.stat"))(t))
	if !strings.Contains(stat, "nr_throttled ") || strings.Contains(stat, "nr_throttled 0") {
		t.Errorf("the command was never held back:\n%s", stat)
	}
}

func TestOnlyCommandsAreInTheCgroupsAndCannotLeave(t *testing.T) {
	m := newMachine(t)
	s := m.create(limited(sdk.Limits{CPU: 1, Memory: 64 << 20, PIDs: 20}), paths{Read: []string{"/sys/fs/cgroup"}})
	if _, own := s.exec(sdk.ExecRequest{Argv: []string{"cat", "/proc/self/cgroup"}}); !strings.Contains(own, s.ID) {
		t.Errorf("a command starts in\n%s", own)
	}
	if own := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", s.guestPID())))(t)); strings.Contains(own, s.ID) {
		t.Errorf("the guest is in\n%s", own)
	}
	for _, dir := range s.cgroups() {
		s.succeeds("cat " + dir + "/../cgroup.procs")
		s.fails("echo $$ > "+dir+"/../cgroup.procs", "cannot create")
	}
	if held := s.succeeds("ls -l /proc/$$/fd/"); strings.Contains(held, "cgroup") {
		t.Errorf("a command holds\n%s", held)
	}
}

func TestNoCgroupIsLeft(t *testing.T) {
	m := newMachine(t)
	for _, kill := range []bool{false, true} {
		s := m.create(limited(sdk.Limits{CPU: 1, Memory: 64 << 20, PIDs: 20}), paths{})
		s.startDaemon()
		dirs := s.cgroups()
		for _, dir := range dirs {
			must(os.Stat(dir))(t)
		}
		if kill {
			check(t, unix.Kill(s.guestPID(), unix.SIGKILL))
		}
		check(t, m.Destroy(t.Context(), sdk.DestroyRequest{Ref: s.ref}))
		for _, dir := range dirs {
			if _, err := os.Stat(dir); err == nil {
				t.Errorf("%s is left", dir)
			}
		}
	}
}

func TestLimitsAreRefusedUnconfined(t *testing.T) {
	m, policy := newMachine(t), unconfined
	policy.Limits.PIDs = 20
	wantError(t, errorOf(m.Review(t.Context(), sdk.ReviewRequest{Spec: m.spec(policy, paths{})})), sdk.CodeUnsupported, "remove the limits")
}
