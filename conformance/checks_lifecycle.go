package conformance

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

func lifecycleChecks() []check {
	return []check{
		{"lifecycle/create-is-ready", "Create returns a running sandbox with an empty workspace, in which a command runs at once.", inOwn(createIsReady)},
		{"lifecycle/create-is-idempotent", "Repeating Create returns the same sandbox, with its files.", inOwn(createIsIdempotent)},
		{"lifecycle/reports-agree", "Create, Inspect and List describe a sandbox the same way.", inOwn(reportsAgree)},
		{"lifecycle/host-path-is-the-workspace", "A sandbox's host path, if it has one, holds its workspace.", inShared(hostPathIsTheWorkspace)},
		{"lifecycle/concurrent-creates", "Sandboxes made at once under one name are all separate.", concurrentCreates},
		{"lifecycle/racing-creates-make-one", "Creates of one id from two processes at once give one sandbox.", racingCreates},
		{"lifecycle/any-name-will-do", "A sandbox's display name may be any text.", anyNameWillDo},
		{"lifecycle/longest-and-shortest-ids", "Ids and owners of 1 to 63 characters work, and an id is not matched by its prefix.", extremeIDs},
		{"lifecycle/invalid-ids-are-refused", "An id or owner that is not lower-case letters, digits and inner hyphens is invalid.", invalidIDs},
		{"lifecycle/backend-id-is-a-hint", "A sandbox is found by its id when the backend id is empty or stale.", backendIDIsAHint},
		{"lifecycle/unknown-sandbox", "A sandbox that never existed is not found, fails commands as died, and can be destroyed.", unknownSandbox},
		{"lifecycle/destroy-removes-everything", "After Destroy a sandbox is not found, not listed and gone from the host, and commands fail as died.", inOwn(destroyRemovesEverything)},
		{"lifecycle/destroy-is-idempotent", "Destroy succeeds when repeated, also at the same moment.", inOwn(destroyIsIdempotent)},
		{"lifecycle/destroy-ends-commands", "A command whose sandbox is destroyed fails as died, never with an exit status.", inOwn(destroyEndsCommands)},
		{"lifecycle/id-is-reusable", "A sandbox made under a destroyed one's id has none of its files or secrets.", inOwn(idIsReusable)},
		{"lifecycle/close-leaves-it-running", "Closing a connection leaves the sandbox and its processes running.", inShared(closeLeavesItRunning)},
		{"lifecycle/wait-sees-destroy", "Wait blocks while a sandbox runs, and returns once it is destroyed.", inOwn(waitSeesDestroy)},
	}
}

func (b *box) inspect() sdk.Sandbox {
	info, err := b.plugin.Inspect(b.ctx, b.ref)
	b.ok("Inspect", err)
	return info
}

func (b *box) destroyNow() {
	b.ok("Destroy", b.plugin.Destroy(b.ctx, sdk.DestroyRequest{Ref: b.ref}))
}

func createIsReady(b *box) {
	b.wantOutput("ls -A; echo up", "up")
	equal(b.trial, "the id", b.info.ID, b.ref.ID)
	equal(b.trial, "the status", b.info.Status, sdk.StatusRunning)
	if !path.IsAbs(b.info.WorkspacePath) {
		b.failf("expected an absolute workspace path, got %q", b.info.WorkspacePath)
	}
}

func createIsIdempotent(b *box) {
	b.write("kept", "yes")
	again := b.createWith(b.plugin, b.createRequest(sdk.Ref{ID: b.ref.ID, Owner: b.owner}))
	equal(b.trial, "the backend id", again.info.BackendID, b.info.BackendID)
	again.wantContent("kept", "yes")
	b.wantListed(sdk.StatusRunning, b.ref)
}

func reportsAgree(b *box) {
	describe := func(s sdk.Sandbox) string {
		return fmt.Sprintln(s.ID, s.BackendID, s.Status, s.WorkspacePath, s.HostPath, s.Fingerprints)
	}
	equal(b.trial, "Inspect's report", describe(b.inspect()), describe(b.info))
	listed, err := b.plugin.List(b.ctx, sdk.ListRequest{Owner: b.owner})
	b.ok("List", err)
	equal(b.trial, "the number listed", len(listed), 1)
	equal(b.trial, "List's report", describe(listed[0]), describe(b.info))
}

func hostPathIsTheWorkspace(b *box) {
	if b.info.HostPath == "" {
		b.end(StatusSkip, "the workspace is not on this machine")
	}
	b.sh("printf seen >file")
	root, err := os.OpenRoot(b.info.HostPath)
	b.ok("opening the host path", err)
	defer root.Close()
	content, err := root.ReadFile(b.path("file"))
	b.ok("reading a command's file on the host", err)
	equal(b.trial, "its content", string(content), "seen")
}

func concurrentCreates(t *trial) {
	refs := []sdk.Ref{t.newRef(), t.newRef(), t.newRef(), t.newRef()}
	t.ok("Create", errors.Join(together(len(refs), func(i int) error {
		return errorOf(t.plugin.Create(t.ctx, t.createRequest(refs[i])))
	})...))
	t.wantListed(sdk.StatusRunning, refs...)
	for _, ref := range refs {
		t.connect(t.plugin, ref, sdk.Sandbox{}).wantOutput("touch "+ref.ID+"; ls", ref.ID)
	}
}

func racingCreates(t *trial) {
	plugins := []*plugin{t.plugin, t.launchAnother()}
	ref := t.newRef()
	var made [4]sdk.Sandbox
	t.ok("Create", errors.Join(together(len(made), func(i int) (err error) {
		made[i], err = plugins[i%2].Create(t.ctx, t.createRequest(ref))
		return err
	})...))
	for _, info := range made {
		equal(t, "the backend id", info.BackendID, made[0].BackendID)
	}
	t.wantListed(sdk.StatusRunning, ref)
	t.connect(plugins[0], ref, made[0]).write("one", "same")
	t.connect(plugins[1], ref, made[1]).wantContent("one", "same")
}

func anyNameWillDo(t *trial) {
	for _, name := range []string{"", `-Shop/py["3.12"] é ` + strings.Repeat("long", 80)} {
		req := t.createRequest(t.newRef())
		req.Name = name
		t.createWith(t.plugin, req).sh("true")
	}
}

func extremeIDs(t *trial) {
	longest := func() string { return (newName() + strings.Repeat("9", 63))[:63] }
	long := t.track(sdk.Ref{ID: longest(), Owner: longest()})
	b := t.createWith(t.plugin, t.createRequest(long))
	prefix := sdk.Ref{ID: long.ID[:62], Owner: long.Owner}
	t.refused("Inspect of a prefix", errorOf(t.plugin.Inspect(t.ctx, prefix)), sdk.CodeNotFound)
	t.ok("Destroy of a prefix", t.plugin.Destroy(t.ctx, sdk.DestroyRequest{Ref: prefix}))
	equalLists(t, "the sandboxes of the owner's prefix", t.listed(long.Owner[:62]), nil)
	b.sh("true")

	// Other runs may share the backend, so the shortest id is only looked up.
	t.refused("Inspect of a short id", errorOf(t.plugin.Inspect(t.ctx, sdk.Ref{ID: "0", Owner: t.owner})), sdk.CodeNotFound)
	t.listed("0")
}

func invalidIDs(t *trial) {
	// Each is unique and leads nowhere, in case the plugin does act on it.
	n := newName()
	for _, bad := range []string{"", "x/../" + n, n + "/x", n + "X", "-" + n, n + "-", n + " x", n + "\n", n + "_x", n + strings.Repeat("x", 64-len(n))} {
		for _, ref := range []sdk.Ref{{ID: bad, Owner: t.owner}, {ID: newName(), Owner: bad}} {
			what := fmt.Sprintf(" of id %q and owner %q", ref.ID, ref.Owner)
			t.refused("Inspect"+what, errorOf(t.plugin.Inspect(t.ctx, ref)), sdk.CodeInvalid)
			_, err := t.plugin.Create(t.ctx, t.createRequest(ref))
			if err == nil {
				t.track(ref)
			}
			t.refused("Create"+what, err, sdk.CodeInvalid)
			if bad != "" {
				t.refused("Destroy"+what, t.plugin.Destroy(t.ctx, sdk.DestroyRequest{Ref: ref}), sdk.CodeInvalid)
			}
		}
		t.refused(fmt.Sprintf("List of owner %q", bad), errorOf(t.plugin.List(t.ctx, sdk.ListRequest{Owner: bad})), sdk.CodeInvalid)
	}
	t.refused("Inspect of a valid id", errorOf(t.plugin.Inspect(t.ctx, sdk.Ref{ID: n, Owner: t.owner})), sdk.CodeNotFound)
}

func backendIDIsAHint(t *trial) {
	b, other := t.create(), t.create()
	b.write("mine", "yes")
	for _, hint := range []string{"", newName(), other.info.BackendID} {
		b.ref.BackendID = hint
		equal(t, fmt.Sprintf("the backend id found with the hint %q", hint), b.inspect().BackendID, b.info.BackendID)
		b.reconnect(t.plugin).wantContent("mine", "yes")
	}
	b.destroyNow()
	t.wantListed(sdk.StatusRunning, other.ref)
}

func unknownSandbox(t *trial) {
	ref := t.newRef()
	t.wantGone(ref)
	t.wantDead(ref)
	t.refused("Wait", errorOf(t.plugin.Wait(t.ctx, ref)), sdk.CodeNotFound)
	t.ok("Destroy", t.plugin.Destroy(t.ctx, sdk.DestroyRequest{Ref: ref}))
	t.createWith(t.plugin, t.createRequest(ref)).sh("true")
}

func destroyRemovesEverything(b *box) {
	b.sh("mkdir -p locked/in; touch locked/in/file; chmod 0 locked/in; chmod 500 locked")
	b.wantListed(sdk.StatusRunning, b.ref)
	if b.info.HostPath != "" {
		b.ok("finding the host path", errorOf(os.Lstat(b.info.HostPath)))
	}
	b.destroyNow()
	b.wantGone(b.ref)
	b.wantDead(b.ref)
	b.refused("Exec on the old connection", b.execError(shell("true")), sdk.CodeDied)
	if _, err := os.Lstat(b.info.HostPath); !errors.Is(err, fs.ErrNotExist) {
		b.failf("expected %s to be gone, but it is not", b.info.HostPath)
	}
	b.walkHome(func(name string, _ fs.DirEntry) {
		if strings.Contains(filepath.Base(name), b.ref.ID) {
			b.failf("expected nothing of the sandbox in the plugin's home, got %s", name)
		}
	})
}

// walkHome visits what can be seen of the plugin's home.
func (t *trial) walkHome(visit func(name string, entry fs.DirEntry)) {
	_ = filepath.WalkDir(t.target.Home, func(name string, entry fs.DirEntry, err error) error {
		if err == nil {
			visit(name, entry)
		}
		return nil
	})
}

func destroyIsIdempotent(b *box) {
	b.ok("concurrent Destroys", errors.Join(together(3, func(int) error {
		return b.plugin.Destroy(b.ctx, sdk.DestroyRequest{Ref: b.ref})
	})...))
	b.wantGone(b.ref)
	b.destroyNow()
}

func destroyEndsCommands(b *box) {
	c := b.start(shell("trap '' TERM; " + forever)).await("ready")
	b.destroyNow()
	b.refused(c.name, errorOf(c.wait()), sdk.CodeDied)
}

func idIsReusable(b *box) {
	b.setSecrets(map[string]string{"TOKEN": "old"})
	b.output(withSecret("TOKEN", "touch old"))
	b.destroyNow()
	again := b.createWith(b.plugin, b.createRequest(b.ref))
	again.wantNames(".")
	b.refused("Exec with the old secret", again.execError(withSecret("TOKEN", "true")), sdk.CodeNoSecret)
}

func closeLeavesItRunning(b *box) {
	beats := b.children()
	rt, err := b.plugin.Connect(b.ctx, b.ref)
	b.ok("Connect", err)
	req := shell(beats.script)
	req.Dir = b.dir
	b.ok("Exec, then Close", errors.Join(errorOf(rt.Exec(b.ctx, req)), rt.Close()))
	beats.wantAlive()
}

// startWait calls Wait, and requires that it blocks while commands run.
func (b *box) startWait() func() (sdk.Sandbox, error) {
	returned := make(chan error, 1)
	wait := async(b.trial, "Wait", func() (sdk.Sandbox, error) {
		info, err := b.plugin.Wait(b.ctx, b.ref)
		returned <- err
		return info, err
	})
	b.sh("for i in 1 2 3 4 5; do " + nap + "; done")
	select {
	case err := <-returned:
		b.failf("expected Wait to block while the sandbox runs, got %s", describeError(err))
	default:
	}
	return wait
}

func waitSeesDestroy(b *box) {
	wait := b.startWait()
	b.destroyNow()
	// It may catch the sandbox between its end and its removal.
	if info, err := wait(); err != nil || info.Status == sdk.StatusRunning {
		b.refused("Wait", err, sdk.CodeNotFound)
	}
}
