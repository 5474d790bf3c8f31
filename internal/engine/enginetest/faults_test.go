package enginetest_test

import (
	"context"
	"slices"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/sdk"
)

func ref(id string) sdk.Ref { return sdk.Ref{ID: id, Owner: "me"} }

func create(ctx context.Context, b *enginetest.Backend, id string) error {
	spec := sdk.Spec{Policy: sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkOpen}}}
	return errorOf(b.Create(ctx, sdk.CreateRequest{Ref: ref(id), Spec: spec}))
}

func errorOf[Answer any](_ Answer, err error) error { return err }

func wantCode(t *testing.T, err error, want sdk.Code) {
	t.Helper()
	if sdk.CodeOf(err) != want {
		t.Errorf("got %v, want the code %q", err, want)
	}
}

func TestFaultsComeBeforeOrAfterTheEffect(t *testing.T) {
	for name, test := range map[string]struct {
		fault func(cancel func()) enginetest.Fault
		code  sdk.Code
		ids   []string
	}{
		"FailBefore":   {func(func()) enginetest.Fault { return enginetest.FailBefore(enginetest.ErrOutage) }, sdk.CodeUnavailable, []string{"a", "c"}},
		"FailAfter":    {func(func()) enginetest.Fault { return enginetest.FailAfter(enginetest.ErrOutage) }, sdk.CodeUnavailable, []string{"a", "b", "c"}},
		"CancelBefore": {enginetest.CancelBefore, sdk.CodeCanceled, []string{"a", "c"}},
		"CancelAfter":  {enginetest.CancelAfter, sdk.CodeCanceled, []string{"a", "b", "c"}},
	} {
		t.Run(name, func(t *testing.T) {
			b := enginetest.New(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			b.Inject(enginetest.Nth(2, "Create"), test.fault(cancel))
			wantCode(t, errorOf(b.Probe(ctx)), "")
			wantCode(t, create(ctx, b, "a"), "")
			wantCode(t, create(ctx, b, "b"), test.code)
			wantCode(t, create(t.Context(), b, "c"), "")
			if !slices.Equal(b.SandboxIDs(), test.ids) || len(b.Calls("Create")) != 3 {
				t.Errorf("the calls %v left the sandboxes %v", b.Calls(), b.SandboxIDs())
			}
		})
	}
}

func TestBlockHoldsACallUntilItIsReleased(t *testing.T) {
	b := enginetest.New(t)
	fault, blocked, release := enginetest.Block()
	b.Inject(enginetest.Every("Create"), fault)
	done := make(chan error)
	go func() { done <- create(t.Context(), b, "a") }()
	<-blocked
	wantCode(t, errorOf(b.Inspect(t.Context(), ref("a"))), sdk.CodeNotFound)
	release()
	wantCode(t, <-done, "")
}

func TestRewriteEditsAnswersUntilItIsRemoved(t *testing.T) {
	b := enginetest.New(t)
	remove := b.Inject(enginetest.Every(), enginetest.Rewrite(func(host *sdk.Host) { host.Scope = "elsewhere" }))
	wantCode(t, create(t.Context(), b, "a"), "")
	moved, _ := b.Probe(t.Context())
	remove()
	if host, _ := b.Probe(t.Context()); moved.Scope != "elsewhere" || host.Scope == moved.Scope {
		t.Errorf("the scope was %q and then %q", moved.Scope, host.Scope)
	}
}

func TestExpiredSandboxCanOnlyBeReadAndDestroyed(t *testing.T) {
	ctx, b := t.Context(), enginetest.New(t)
	leaseEnded, err := b.Lease(ctx, sdk.LeaseRequest{Ref: ref("a"), Pending: true})
	if err != nil || create(ctx, b, "a") != nil || !b.Leased("a") {
		t.Fatalf("there is no leased sandbox: %v", err)
	}
	runtime, _ := b.Connect(ctx, ref("a"))
	wantCode(t, errorOf(runtime.Exec(ctx, sdk.ExecRequest{Line: "sleep 1000", Started: func() { b.Expire("a") }})), sdk.CodeDied)
	wantCode(t, errorOf(b.Start(ctx, ref("a"))), sdk.CodeExpired)
	files, _ := b.ConnectFiles(ctx, ref("a"))
	wantCode(t, errorOf(files.Stat(ctx, sdk.StatRequest{Path: "."})), "")
	wantCode(t, files.MakeDir(ctx, sdk.PathRequest{Path: "new"}), sdk.CodeDenied)
	b.Disable(sdk.CapStoppedFiles)
	wantCode(t, errorOf(b.ConnectFiles(ctx, ref("a"))), sdk.CodeUnsupported)

	wantCode(t, b.Destroy(ctx, sdk.DestroyRequest{Ref: ref("a")}), "")
	if err := leaseEnded(); err != nil || b.Leased("a") {
		t.Errorf("the lease did not end with its sandbox: %v", err)
	}
}
