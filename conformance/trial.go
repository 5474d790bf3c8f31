package conformance

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// waitLimit bounds the wait for something that should happen at once.
	waitLimit = 30 * time.Second

	// The polling interval grows from shortestPoll to longestPoll as a wait goes on.
	shortestPoll, longestPoll = 10 * time.Millisecond, 200 * time.Millisecond
)

// trial is one check in progress. Its methods end the check when they fail, so
// only the check's own goroutine may call them.
type trial struct {
	*suite
	turn
	ctx        context.Context
	plugin     *plugin
	owner      string
	result     Result
	stage      string // goes before the reason for a failure
	cleanups   []func(context.Context) error
	background sync.WaitGroup // ends with ctx, before the cleanups

	lastCleanups []func(context.Context) error // run after the others
}

func (t *trial) end(status Status, format string, args ...any) {
	t.result.Status, t.result.Reason = status, t.stage+fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func (t *trial) failf(format string, args ...any) { t.end(StatusFail, format, args...) }

func (t *trial) cleanup(f func(context.Context) error) { t.cleanups = append(t.cleanups, f) }

// finally is cleanup for a step that cannot fail.
func (t *trial) finally(f func()) {
	t.cleanup(func(context.Context) error {
		f()
		return nil
	})
}

// need skips the check on a backend that lacks any of the capabilities, or has failed its check.
func (t *trial) need(capabilities ...sdk.Capability) {
	if err := t.host.Require(capabilities...); err != nil {
		t.end(StatusSkip, "%v", err)
	}
	for _, capability := range capabilities {
		t.relyOn("capability/" + string(capability))
	}
}

func (t *trial) ok(what string, err error) {
	if err != nil {
		t.failf("%s: expected success, got %s", what, describeError(err))
	}
}

func (t *trial) refused(what string, err error, want sdk.Code) {
	if sdk.CodeOf(err) != want {
		t.failf("%s: expected the error %q, got %s", what, want, describeError(err))
	}
}

func describeError(err error) string {
	if err == nil {
		return "success"
	}
	return fmt.Sprintf("the error %q: %v", sdk.CodeOf(err), err)
}

func equal[V comparable](t *trial, what string, got, want V) {
	if got != want {
		t.failf("%s: expected %.300q, got %.300q", what, fmt.Sprint(want), fmt.Sprint(got))
	}
}

func equalLists(t *trial, what string, got, want []string) {
	if !slices.Equal(got, want) {
		t.failf("%s: expected %.300q, got %.300q", what, want, got)
	}
}

// as is a type assertion that fails the check instead of panicking.
func as[V any](t *trial, value any) V {
	converted, ok := value.(V)
	if !ok {
		t.failf("expected a %s, got a %T", reflect.TypeFor[V](), value)
	}
	return converted
}

// errorOf drops a call's value.
func errorOf[V any](_ V, err error) error { return err }

// eventually polls until a condition holds.
func (t *trial) eventually(expected string, holds func() bool) {
	began := time.Now()
	for !holds() {
		if time.Since(began) > waitLimit || t.ctx.Err() != nil {
			t.failf("expected %s, but that did not happen within %s", expected, waitLimit)
		}
		time.Sleep(min(max(time.Since(began)/8, shortestPoll), longestPoll))
	}
}

// async starts a call, and returns a function that waits for its outcome.
func async[V any](t *trial, what string, call func() (V, error)) func() (V, error) {
	var value V
	var err error
	done := make(chan struct{})
	t.background.Go(func() {
		defer close(done)
		value, err = call()
	})
	return func() (V, error) {
		select {
		case <-done:
		case <-time.After(waitLimit):
			t.failf("expected %s to return, but it had not after %s", what, waitLimit)
		}
		return value, err
	}
}

// together makes n calls at once, and returns their errors.
func together(n int, call func(i int) error) []error {
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { errs[i] = call(i) })
	}
	calls.Wait()
	return errs
}

// launchAnother starts one more process of the plugin.
func (t *trial) launchAnother() *plugin { return t.launchAs(t.target.BackendSettings, nil) }

func (t *trial) launchAs(settings sdk.Settings, log io.Writer) *plugin {
	p, err := t.launchWith(t.ctx, settings, log)
	t.ok("starting another plugin process", err)
	t.finally(p.client.Close)
	return p
}

// newRef returns an unused id, whose sandbox is destroyed after the check.
func (t *trial) newRef() sdk.Ref {
	return t.track(sdk.Ref{ID: newName(), Owner: t.owner})
}

func (t *trial) track(ref sdk.Ref) sdk.Ref {
	t.relyOn(creatingWorks)
	t.cleanup(func(ctx context.Context) error {
		// A check that failed may have left a request in flight.
		return t.destroy(ctx, sdk.DestroyRequest{Ref: ref, Unsettled: t.result.Status == StatusFail})
	})
	return ref
}

func (t *trial) createRequest(ref sdk.Ref) sdk.CreateRequest {
	return sdk.CreateRequest{Ref: ref, Spec: t.spec, Name: "conformance"}
}

// newRequest asks for a sandbox with an unused id.
func (t *trial) newRequest(spec sdk.Spec) sdk.CreateRequest {
	req := t.createRequest(t.newRef())
	req.Spec = spec
	return req
}

// create makes a sandbox for this check alone.
func (t *trial) create() *box { return t.createFrom(t.spec) }

func (t *trial) createWith(p *plugin, req sdk.CreateRequest) *box {
	info, err := p.Create(t.ctx, req)
	t.ok("Create", err)
	req.Ref.BackendID = info.BackendID
	return t.connect(p, req.Ref, info)
}

func (t *trial) connect(p *plugin, ref sdk.Ref, info sdk.Sandbox) *box {
	rt, err := p.Connect(t.ctx, ref)
	t.ok("Connect", err)
	t.cleanup(func(context.Context) error { return rt.Close() })
	return &box{trial: t, rt: rt, ref: ref, info: info}
}

// shared returns a folder of this check's own in the shared sandbox.
func (t *trial) shared() *box {
	t.relyOn(creatingWorks)
	t.sharedOnce.Do(func() {
		t.sharedRef = sdk.Ref{ID: newName(), Owner: newName()}
		t.sharedInfo, t.sharedErr = t.plugin.Create(t.ctx, t.createRequest(t.sharedRef))
		t.sharedRef.BackendID = t.sharedInfo.BackendID
	})
	t.ok("creating the shared sandbox", t.sharedErr)
	b := t.connect(t.plugin, t.sharedRef, t.sharedInfo)
	dir := newName()
	b.sh("mkdir " + dir)
	b.removeLater(dir)
	b.dir = dir
	return b
}

// inShared adapts a check that needs only a folder in some sandbox, and capabilities.
func inShared(run func(*box), needs ...sdk.Capability) func(*trial) {
	return func(t *trial) {
		t.need(needs...)
		run(t.shared())
	}
}

// inOwn adapts a check that needs a sandbox to itself, and capabilities.
func inOwn(run func(*box), needs ...sdk.Capability) func(*trial) {
	return func(t *trial) {
		t.need(needs...)
		run(t.create())
	}
}

// listed returns an owner's sandboxes as sorted "id status" lines.
func (t *trial) listed(owner string) []string {
	sandboxes, err := t.plugin.List(t.ctx, sdk.ListRequest{Owner: owner})
	t.ok("List", err)
	var lines []string
	for _, sandbox := range sandboxes {
		lines = append(lines, sandbox.ID+" "+string(sandbox.Status))
	}
	slices.Sort(lines)
	return lines
}

func (t *trial) wantListed(status sdk.Status, refs ...sdk.Ref) {
	var want []string
	for _, ref := range refs {
		want = append(want, ref.ID+" "+string(status))
	}
	slices.Sort(want)
	equalLists(t, "the owner's sandboxes", t.listed(t.owner), want)
}

func (t *trial) wantGone(ref sdk.Ref) {
	t.refused("Inspect", errorOf(t.plugin.Inspect(t.ctx, ref)), sdk.CodeNotFound)
	equalLists(t, "the owner's sandboxes", t.listed(ref.Owner), nil)
}

// wantDead requires that commands and file calls fail as died.
func (t *trial) wantDead(ref sdk.Ref) {
	rt, err := t.plugin.Connect(t.ctx, ref)
	if err != nil {
		t.refused("Connect", err, sdk.CodeDied)
		return
	}
	defer rt.Close()
	t.refused("Exec", errorOf(rt.Exec(t.ctx, shell("true"))), sdk.CodeDied)
	t.refused("Stat", errorOf(rt.Stat(t.ctx, sdk.StatRequest{Path: "."})), sdk.CodeDied)
}
