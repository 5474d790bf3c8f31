package localproc_test

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

func eachConfinement(t *testing.T, test func(*testing.T, *machine, sdk.Policy)) {
	for _, policy := range []sdk.Policy{closed, unconfined} {
		t.Run(string(policy.Level), func(t *testing.T) { test(t, newMachine(t), policy) })
	}
}

func (s sandbox) guestPID() int {
	t := s.m.t
	file := must(os.Open(s.HostPath + ".d/lock"))(t)
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	check(t, unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock))
	if lock.Type == unix.F_UNLCK || lock.Pid <= 0 {
		t.Fatal("no guest holds the sandbox's lock")
	}
	return int(lock.Pid)
}

// startDaemon leaves a process running, and returns a test of whether it
// still is: it alone holds a FIFO open for writing.
func (s sandbox) startDaemon() (alive func() bool) {
	t := s.m.t
	s.succeeds("mkfifo fifo")
	fifo := must(unix.Open(s.HostPath+"/fifo", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))(t)
	t.Cleanup(func() { check(t, unix.Close(fifo)) })
	s.succeeds("exec 3>fifo; (setsid sleep 600 &)")
	return func() bool {
		_, err := unix.Read(fifo, make([]byte, 1))
		return err != nil
	}
}

func TestKilledSandboxStartsAgain(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can find the processes of a dead guest")
	}
	eachConfinement(t, func(t *testing.T, m *machine, policy sdk.Policy) {
		s := m.create(policy, paths{})
		s.succeeds("echo kept > file; echo kept > $HOME/file")
		alive := s.startDaemon()
		if !alive() {
			t.Fatal("the daemon did not start")
		}
		check(t, unix.Kill(s.guestPID(), unix.SIGKILL))
		if ended := must(m.Wait(t.Context(), s.ref))(t); ended.Status != sdk.StatusStopped || ended.Cause != "" {
			t.Errorf("after a kill: %+v", ended)
		}
		must(m.Start(t.Context(), s.ref))(t)
		if got := s.succeeds("cat file $HOME/file"); got != "kept\nkept" {
			t.Errorf("the files hold %q", got)
		}
		if policy.Level == sdk.LevelFull && alive() {
			t.Error("a process outlived its guest and the restart")
		}
		if stopped := must(m.Stop(t.Context(), s.ref))(t); stopped.Cause != sdk.CauseRequested {
			t.Errorf("after a stop: %+v", stopped)
		}
	})
}

func TestDestroyLeavesNothing(t *testing.T) {
	eachConfinement(t, func(t *testing.T, m *machine, policy sdk.Policy) {
		outside := writeFile(t, m.dir+"/outside/file", "", 0o644)
		s := m.create(policy, paths{})
		s.succeeds("for top in . $HOME $TMPDIR; do (cd $top && mkdir -p a/b/c && touch a/b/c/f && ln -s " +
			filepath.Dir(outside) + " a/b/link && chmod 555 a/b/c && chmod 0 a/b a) || exit; done")
		check(t, m.Destroy(t.Context(), sdk.DestroyRequest{Ref: s.ref}))
		if left := must(os.ReadDir(filepath.Dir(s.HostPath)))(t); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
		must(os.Stat(outside))(t)
	})
}

func TestHalfMadeSandbox(t *testing.T) {
	eachConfinement(t, func(t *testing.T, m *machine, policy sdk.Policy) {
		ref, root := newRef(), m.state+"/localproc"
		private := filepath.Join(root, ref.ID+".d")
		begin := func() { check(t, os.MkdirAll(private, 0o700)) }
		setOwner := func() { begin(); check(t, os.Symlink(ref.Owner, private+"/owner")) }
		for _, interrupted := range []func(){begin, setOwner} {
			for _, finish := range []bool{false, true} {
				interrupted()
				if finish {
					made := must(m.Create(t.Context(), sdk.CreateRequest{Ref: ref, Spec: m.spec(policy, paths{})}))(t)
					sandbox{Sandbox: made, ref: ref, m: m}.succeeds("touch file")
				}
				check(t, m.Destroy(t.Context(), sdk.DestroyRequest{Ref: ref, Unsettled: true}))
				if left := must(os.ReadDir(root))(t); len(left) > 0 {
					t.Fatalf("left behind: %v", left)
				}
			}
		}
	})
}

func TestFolderThatIsNoSandboxIsLeftAlone(t *testing.T) {
	m, ref := newMachine(t), newRef()
	file := writeFile(t, filepath.Join(m.state, "localproc", ref.ID, "file"), "", 0o644)
	_, err := m.Create(t.Context(), sdk.CreateRequest{Ref: ref, Spec: m.spec(unconfined, paths{})})
	wantError(t, err, sdk.CodeDenied, "belong to no sandbox")
	check(t, m.Destroy(t.Context(), sdk.DestroyRequest{Ref: ref}))
	must(os.Stat(file))(t)
}

func TestOnlyAnEmptyFolderWithNoOwnerIsGarbage(t *testing.T) {
	m, interrupted := newMachine(t), newRef()
	writeFile(t, m.state+"/localproc/conf.d/file", "", 0o644)
	check(t, os.Mkdir(m.state+"/localproc/"+interrupted.ID+".d", 0o700))
	for grace, want := range map[time.Duration]int{0: 1, time.Hour: 0} {
		got := must(m.Collect(t.Context(), sdk.CollectRequest{Owner: interrupted.Owner, Grace: grace}))(t).Sandboxes
		if len(got) != want || want > 0 && got[0].ID != interrupted.ID {
			t.Errorf("with a grace of %s: got %v, want %d of %s", grace, got, want, interrupted.ID)
		}
	}
}

func TestRemovedWorkspaceIsAFailure(t *testing.T) {
	m := newMachine(t)
	s := m.create(unconfined, paths{})
	check(t, os.Remove(s.HostPath))
	if got := must(m.Inspect(t.Context(), s.ref))(t); got.Status != sdk.StatusFailed {
		t.Errorf("got %+v", got)
	}
}

func TestConcurrentChangesToOneSandbox(t *testing.T) {
	eachConfinement(t, func(t *testing.T, m *machine, policy sdk.Policy) {
		ref, spec := newRef(), m.spec(policy, paths{})
		var group errgroup.Group
		for range 8 {
			group.Go(func() error {
				if _, err := m.Create(t.Context(), sdk.CreateRequest{Ref: ref, Spec: spec}); err != nil {
					return err
				}
				return m.Destroy(t.Context(), sdk.DestroyRequest{Ref: ref})
			})
		}
		check(t, group.Wait())
		if left := must(os.ReadDir(m.state + "/localproc"))(t); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
}

func TestReview(t *testing.T) {
	m := newMachine(t)
	shared := m.dir + "/shared"
	check(t, os.Mkdir(shared, 0o777))
	check(t, os.Chmod(shared, 0o777))
	check(t, os.Symlink(m.home, shared+"/link"))
	check(t, os.Symlink(m.state, m.dir+"/alias"))
	review := func(spec sdk.Spec, current *sdk.Spec) (sdk.Review, error) {
		return m.Review(t.Context(), sdk.ReviewRequest{Spec: spec, Current: current})
	}

	for reason, shown := range map[string]paths{
		"does not exist":    {Read: []string{m.dir + "/missing"}},
		"absolute":          {Write: []string{"relative"}},
		"whole machine":     {Read: []string{"/"}},
		"/proc of its own":  {Read: []string{"/proc/sys"}},
		"sbx's state":       {Read: []string{m.dir + "/alias"}},
		"point it anywhere": {Read: []string{shared + "/link"}, Write: []string{shared}},
	} {
		_, err := review(m.spec(closed, shown), nil)
		wantError(t, err, sdk.CodeInvalid, reason)
	}
	_, err := review(m.spec(sdk.Policy{Level: sdk.LevelFull, Network: closed.Network}, paths{}), nil)
	wantError(t, err, sdk.CodeUnsupported, `network.mode = "open"`)

	current := m.spec(closed, paths{Read: []string{m.home + "/", shared, shared}})
	for _, c := range []struct {
		spec    sdk.Spec
		impact  sdk.Impact
		warning string
	}{
		{m.spec(closed, paths{Read: []string{shared, m.home}}), sdk.ImpactNone, "keys and tokens"},
		{m.spec(closed, paths{Write: []string{shared}}), sdk.ImpactRestart, "change " + shared},
		{m.spec(unconfined, paths{}), sdk.ImpactReplace, "unconfined"},
	} {
		got := must(review(c.spec, &current))(t)
		warned := slices.ContainsFunc(got.Warnings, func(w string) bool { return strings.Contains(w, c.warning) })
		if got.Impact != c.impact || !warned {
			t.Errorf("got %+v, want impact %d and a warning about %q", got, c.impact, c.warning)
		}
	}
}
