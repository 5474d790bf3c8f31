package e2b_test

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/sdk"
)

// wantLeft allows a minute for the test itself.
func (a *account) wantLeft(want time.Duration) {
	a.Helper()
	if got := time.Until(a.only().EndAt); got > want+time.Second || got < want-time.Minute {
		a.Fatalf("the sandbox has %s left, want %s", got, want)
	}
}

func TestLifetimes(t *testing.T) {
	for name, c := range map[string]struct {
		lifetime sdk.Lifetime
		want     time.Duration
	}{
		"default":              {sdk.Lifetime{}, time.Hour},
		"ttl":                  {sdk.Lifetime{TTL: 3 * time.Hour}, 3 * time.Hour},
		"beyond the plan":      {sdk.Lifetime{TTL: 48 * time.Hour}, 24 * time.Hour},
		"keep_alive":           {sdk.Lifetime{KeepAlive: 30 * time.Minute}, 31 * time.Minute},
		"keep_alive above ttl": {sdk.Lifetime{TTL: 10 * time.Minute, KeepAlive: time.Hour}, 10 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, e2btest.Options{MaxLifetime: 24 * time.Hour})
			a.spec.Lifetime = c.lifetime
			if made := a.record(a.create()); made.ExpiresAt.Sub(a.only().EndAt).Abs() > time.Second {
				t.Fatalf("it reports its end as %s, and E2B has %s", made.ExpiresAt, a.only().EndAt)
			}
			a.wantLeft(c.want)
			a.wantOutput(sdk.ExecRequest{Line: "true"}, "")
			a.wantLeft(c.want)
			a.record(a.Stop(a.ctx, a.ref))
			a.record(a.Start(a.ctx, a.ref))
			a.wantLeft(c.want)
		})
	}
}

func TestOnlyUseRenews(t *testing.T) {
	for _, keep := range []time.Duration{30 * time.Minute, 3 * time.Hour} {
		t.Run(keep.String(), func(t *testing.T) {
			a := newAccount(t, e2btest.Options{MaxLifetime: 24 * time.Hour})
			a.record(a.create())
			a.spec.Lifetime.KeepAlive = keep
			a.record(a.update())
			a.Elapse(20 * time.Minute)
			must(a.Inspect(a.ctx, a.ref))(t)
			must(a.List(a.ctx, sdk.ListRequest{Owner: "me"}))(t)
			a.wantLeft(keep - 19*time.Minute)
			must(a.runtime().Stat(a.ctx, sdk.StatRequest{Path: "."}))(t)
			a.wantLeft(keep + time.Minute)
			if len(a.Requests(e2btest.RouteConnect)) > 0 {
				t.Fatal("connect was used for a refresh")
			}
		})
	}
}

func TestUseNeverShortens(t *testing.T) {
	for _, keep := range []time.Duration{10 * time.Second, 2 * time.Hour} {
		t.Run(keep.String(), func(t *testing.T) {
			a := newAccount(t, e2btest.Options{MaxLifetime: 24 * time.Hour})
			a.spec.Lifetime.KeepAlive = keep
			a.record(a.create())
			// Somebody else gives it longer, and this process keeps its old notes.
			a.spec.Lifetime.KeepAlive = 5 * time.Hour
			must(a.update())(t)
			a.wantOutput(sdk.ExecRequest{Line: "true"}, "")
			a.wantLeft(5*time.Hour + time.Minute)
		})
	}
}

func TestRunningCommandRenews(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for seconds")
	}
	a := newAccount(t, e2btest.Options{})
	a.spec.Lifetime.KeepAlive = 10 * time.Second
	a.record(a.create())
	ctx, cancel := context.WithCancel(a.ctx)
	a.ctx = ctx
	a.Inject(e2btest.RouteRefreshes, 1, e2btest.Pass())
	a.Inject(e2btest.RouteRefreshes, 1, func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		next(w, r)
		cancel()
	})
	// With no second renewal, the sandbox would die first.
	wantError(t, errorOf(a.exec(sdk.ExecRequest{Line: "sleep 600"})), sdk.CodeCanceled, "")
}

func (a *account) wantStopped(cause sdk.Cause) {
	a.Helper()
	if got := must(a.Inspect(a.ctx, a.ref))(a.T); got.Status != sdk.StatusStopped || got.Cause != cause {
		a.Fatalf("the sandbox is %s with the cause %q, want stopped with %q", got.Status, got.Cause, cause)
	}
}

func TestExpiryIsNotTakenForAnEarlierPause(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.throwaway = true
	a.record(a.create())
	must(a.Stop(a.ctx, a.ref))(t)
	a.wantStopped(sdk.CauseRequested)
	a.record(a.Start(a.ctx, a.ref))
	a.expire()
	if a.only().State != e2btest.Paused {
		t.Fatal("the stand-in shows no earlier pause")
	}
	a.wantStopped(sdk.CauseExpired)
	wantError(t, errorOf(a.Start(a.ctx, a.ref)), sdk.CodeExpired, "earlier stop")
	wantError(t, errorOf(a.update()), sdk.CodeExpired, "earlier stop")
	check(t, a.destroy())
	a.wantCount(0)
}

func TestTTLCountsThroughAStop(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.spec.Lifetime.TTL = time.Hour
	a.record(a.create())
	must(a.Stop(a.ctx, a.ref))(t)
	a.wantStopped(sdk.CauseRequested)
	// As if the hour had passed.
	a.ref.Notes = strings.Replace(a.ref.Notes, fmt.Sprint(int64(time.Hour)), "1", 1)
	a.wantStopped(sdk.CauseExpired)
	wantError(t, errorOf(a.Start(a.ctx, a.ref)), sdk.CodeExpired, "ttl")
}

func TestTimeoutExpiresAndKeepsTheFiles(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	a.record(a.Stop(a.ctx, a.ref))
	a.record(a.Start(a.ctx, a.ref))
	a.wantOutput(sdk.ExecRequest{Line: "printf work >file; printf held >/dev/shm/memory"}, "")
	a.Elapse(61 * time.Minute)
	a.wantStopped(sdk.CauseExpired)
	wantError(t, errorOf(a.Start(a.ctx, a.ref)), sdk.CodeExpired, "timeout")
	files := a.readWork()
	wantError(t, errorOf(files.Stat(a.ctx, sdk.StatRequest{Path: "/dev/shm/memory"})), sdk.CodeNotFound, "")
	check(t, files.Close())
	check(t, a.destroy())
	a.wantCount(0)
}

// A read moves the time of E2B's pause, here to after the timeout.
func TestStopIsNotTakenForATimeout(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	running := a.record(a.create())
	stopped := must(a.Stop(a.ctx, a.ref))(t)
	a.wantStopped(sdk.CauseRequested) // with the notes from before, as after a kill
	past := func(notes string) string {
		return regexp.MustCompile(`"timeout":"\d+`).ReplaceAllString(notes, `"timeout":"2000`)
	}
	a.ref.Notes = past(running.Notes)
	a.wantStopped(sdk.CauseExpired)
	a.ref.Notes = past(stopped.Notes)
	a.wantStopped(sdk.CauseRequested)
}

func TestAutoPauseStopsInstead(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.set(object{"auto_pause": true})
	a.record(a.create())
	a.wantOutput(sdk.ExecRequest{Line: "echo kept >file"}, "")
	a.Elapse(61 * time.Minute)
	a.wantStopped("")
	a.record(a.Start(a.ctx, a.ref))
	a.wantOutput(sdk.ExecRequest{Line: "cat file"}, "kept\n")
}
