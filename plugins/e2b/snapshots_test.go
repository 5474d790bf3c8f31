package e2b_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/sdk"
)

const snapshotID = "saved"

func (a *account) snapshot() (sdk.Snapshot, error) {
	return a.Snapshot(a.ctx, sdk.SnapshotRequest{Ref: a.ref, ID: snapshotID})
}

func (a *account) snapshots() []sdk.Snapshot {
	return must(a.Snapshots(a.ctx, sdk.ListRequest{Owner: a.ref.Owner}))(a.T)
}

// becomeCopy saves the sandbox, destroys it, and names one that does not exist yet.
func (a *account) becomeCopy() {
	must(a.snapshot())(a.T)
	check(a.T, a.destroy())
	a.ref = sdk.Ref{ID: "copy", Owner: a.ref.Owner}
}

func (a *account) createCopy() (sdk.Sandbox, error) {
	return a.Create(a.ctx, sdk.CreateRequest{Ref: a.ref, Spec: a.spec, Snapshot: snapshotID, Progress: func(string) {}})
}

func (a *account) evaluate(source string) sdk.Evaluation {
	req := sdk.InterpretRequest{Language: "python", Source: source, Stdout: io.Discard, Stderr: io.Discard}
	return must(a.runtime().(sdk.Interpreter).Interpret(a.ctx, req))(a.T)
}

// The stand-in's copies wake with no processes, so the test puts there what
// E2B's would have, between the create and its reply.
func TestCopyDropsWhatItWakesWith(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	closed := a.only().Egress
	a.becomeCopy()
	a.spec.Policy.Network.Mode, a.spec.Lifetime.TTL = sdk.NetworkOpen, 10*time.Minute

	woken, planted := make(chan struct{}), make(chan struct{})
	a.Inject(e2btest.RouteCreate, 1, func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		reply := httptest.NewRecorder()
		next(reply, r)
		close(woken)
		select {
		case <-planted:
		case <-a.ctx.Done():
		}
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	})
	created := make(chan error, 1)
	go func() { created <- errorOf(a.createCopy()) }()
	select {
	case <-woken:
	case err := <-created:
		t.Fatalf("Create made no sandbox: %v", err)
	}
	const anotherSandboxsMark = "700000001000000001"
	plant := sdk.ExecRequest{Argv: []string{"bash", "-c", "ulimit -Sx " + anotherSandboxsMark + "; setsid sleep 600 &>/dev/null & echo $! >pid"}}
	alive := sdk.ExecRequest{Line: `grep -qs '^State:.[^ZX]' /proc/$(cat pid)/status && echo alive`}
	a.wantOutput(plant, "")
	a.wantOutput(alive, "alive\n")
	a.evaluate("x = 1")
	if got := a.only().Egress; !reflect.DeepEqual(got, closed) {
		t.Errorf("the original's processes woke with the rules %+v", got)
	}
	close(planted)
	check(t, <-created)

	a.wantOutput(alive, "")
	if got := a.evaluate("x").Error; got == nil || got.Name != "NameError" {
		t.Errorf("the original's variable gave the error %+v", got)
	}
	if got := a.only(); reflect.DeepEqual(got.Egress, closed) || got.Metadata["sbx_id"] != "copy" || got.EndAt.Sub(got.StartedAt).Round(time.Minute) != 10*time.Minute {
		t.Errorf("the copy lacks its own rules, metadata or lifetime: %+v", got)
	}

	a.wantOutput(plant, "")
	a.evaluate("x = 2")
	a.record(a.createCopy())
	a.wantOutput(alive, "alive\n")
	if got := a.evaluate("x").Error; got != nil {
		t.Errorf("repeating Create dropped the copy's own kernel: %+v", got)
	}
}

func TestCopyOfATemplateWithNoInterpreter(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.set(object{"template": "base"})
	a.record(a.create())
	a.wantOutput(sdk.ExecRequest{Line: "echo yes >kept"}, "")
	a.becomeCopy()
	a.record(a.createCopy())
	a.record(a.Stop(a.ctx, a.ref))
	a.record(a.Start(a.ctx, a.ref))
	a.wantOutput(sdk.ExecRequest{Line: "cat kept"}, "yes\n")
}

func TestSecretsStayInMemoryUntilAStop(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	for _, secrets := range []map[string]string{{"TOKEN": "held"}, nil} {
		check(t, a.runtime().SetSecrets(a.ctx, sdk.SetSecretsRequest{Secrets: secrets}))
		wantError(t, errorOf(a.snapshot()), sdk.CodeUnsupported, "hold the sandbox's memory")
	}
	a.record(a.Stop(a.ctx, a.ref))
	a.record(a.Start(a.ctx, a.ref))
	check(t, a.runtime().SetSecrets(a.ctx, sdk.SetSecretsRequest{}))
	must(a.snapshot())(t)
}

func TestExpiredSandboxDoesNotResumeFromItsSnapshot(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.throwaway = true
	a.record(a.create())
	must(a.snapshot())(t)
	a.record(a.Stop(a.ctx, a.ref))
	a.record(a.Start(a.ctx, a.ref))

	must(a.Snapshot(a.ctx, sdk.SnapshotRequest{Ref: a.ref, ID: "later"}))(t)
	a.expire()
	wantError(t, errorOf(a.Start(a.ctx, a.ref)), sdk.CodeExpired, "from its last snapshot")
	// Or else every plan would try to start it again.
	wantError(t, errorOf(a.Inspect(a.ctx, a.ref)), sdk.CodeNotFound, "")
	if got := a.snapshots(); len(got) != 2 {
		t.Fatalf("left the snapshots %+v", got)
	}
}

func TestStopAfterAnUnfinishedSnapshotIsNoExpiry(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.throwaway = true
	a.record(a.create())
	a.Inject(e2btest.RouteStart, 1, e2btest.Pass())
	a.Inject(e2btest.RouteStart, e2btest.Always, e2btest.Fail(502))
	must(a.snapshot())(t)
	must(a.Stop(a.ctx, a.ref))(t)
	a.Heal()
	a.record(a.Start(a.ctx, a.ref))
}

func TestAmbiguousSnapshotIsFound(t *testing.T) {
	for name, fault := range map[string]e2btest.Fault{
		"lost reply": e2btest.LoseReply(), "504": e2btest.FailAfterEffect(504), "in transition": e2btest.Fail(409),
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, e2btest.Options{})
			a.record(a.create())
			a.Inject(e2btest.RouteSnapshot, 1, fault)
			if made, listed := must(a.snapshot())(t), a.snapshots(); len(listed) != 1 || listed[0] != made {
				t.Fatalf("made %+v, and listed %+v", made, listed)
			}
		})
	}
}

func TestRemovalWaitsForAnUnansweredSnapshot(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	late := make(chan func(), 1)
	impatient, giveUp := context.WithCancel(a.ctx)
	defer giveUp()
	a.Inject(e2btest.RouteSnapshot, 1, func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		giveUp()
		e2btest.DelayEffect(late)(w, r, next)
	})
	if _, err := a.Snapshot(impatient, sdk.SnapshotRequest{Ref: a.ref, ID: snapshotID}); err == nil {
		t.Fatal("it succeeded with no answer")
	}
	if got := a.snapshots(); len(got) != 1 || !got[0].Partial {
		t.Fatalf("listed %+v", got)
	}
	// It lands just after the removal has first looked for it.
	a.Inject(e2btest.RouteListSnapshots, 1, func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		next(w, r)
		(<-late)()
	})
	check(t, a.RemoveSnapshot(a.ctx, sdk.RemoveSnapshotRequest{ID: snapshotID, Owner: a.ref.Owner}))
	if got := a.snapshots(); len(got) != 0 {
		t.Fatalf("left %+v", got)
	}
}
