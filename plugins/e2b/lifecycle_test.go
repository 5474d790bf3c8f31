package e2b_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestNoKeyMakesNoRequest(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	settings := settingsFor(a.Server)
	settings["api_key"] = ""
	keyless := configure(t, settings)
	for _, err := range []error{
		errorOf(keyless.Probe(a.ctx)), errorOf(keyless.List(a.ctx, sdk.ListRequest{Owner: "me"})), errorOf(keyless.Connect(a.ctx, a.ref)),
		errorOf(keyless.Create(a.ctx, sdk.CreateRequest{Ref: a.ref, Spec: a.spec})), keyless.Destroy(a.ctx, sdk.DestroyRequest{Ref: a.ref}),
	} {
		wantError(t, err, sdk.CodeDenied, "E2B_API_KEY")
	}
	if got := a.Requests(); len(got) != 0 {
		t.Fatalf("made the requests %v", got)
	}
	settings["api_key"] = "e2b_" + strings.Repeat("0", 40)
	wantError(t, errorOf(configure(t, settings).Probe(a.ctx)), sdk.CodeDenied, "401")
}

func TestScopeIsTheAccount(t *testing.T) {
	a, other := newAccount(t, e2btest.Options{}), standIn(t, e2btest.Options{})
	scope := must(a.Probe(a.ctx))(t).Scope
	if scope == must(configure(t, settingsFor(other)).Probe(a.ctx))(t).Scope || strings.Contains(scope, a.APIKey[4:16]) {
		t.Fatalf("the scope %q is shared, or shows the key", scope)
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	var asked atomic.Bool
	redirector := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Store(true)
		http.Redirect(w, r, a.APIURL+r.URL.Path, http.StatusTemporaryRedirect)
	}))
	defer redirector.Close()
	settings := settingsFor(a.Server)
	settings["api_url"] = redirector.URL
	wantError(t, errorOf(configure(t, settings).Probe(a.ctx)), sdk.CodeUnavailable, "307")
	if !asked.Load() || len(a.Requests()) != 0 {
		t.Fatal("the key went on to the redirect's target")
	}
}

func TestSandboxesAreSecured(t *testing.T) {
	for name, generation := range map[string]e2btest.Generation{"old routes": e2btest.OldRoutes, "new routes": e2btest.NewRoutes} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, e2btest.Options{Generation: generation})
			made := a.record(a.create())
			a.record(a.Stop(a.ctx, a.ref))
			a.record(a.Start(a.ctx, a.ref))
			got := a.only()
			if got.AccessToken == "" || got.TrafficToken == "" || got.AutoResume || got.Template != "code-interpreter-v1" {
				t.Fatalf("made %+v", got)
			}
			if strings.Contains(made.Notes, got.AccessToken) || strings.Contains(made.Notes, got.TrafficToken) {
				t.Fatal("the notes hold a token")
			}
			for _, request := range a.Requests() {
				if request.ToSandbox == (request.Header.Get("X-API-Key") != "") {
					t.Fatalf("%s: the key must go to the API, and only there", &request.URL)
				}
			}
		})
	}
}

func TestPublicPortsOnlyWhenAsked(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.set(object{"public_ports": true})
	a.record(a.create())
	if got := a.only(); got.TrafficToken != "" || got.AccessToken == "" {
		t.Fatalf("made %+v", got)
	}
}

func TestAmbiguousCreateMakesOne(t *testing.T) {
	for name, fault := range map[string]e2btest.Fault{
		"lost reply": e2btest.LoseReply(), "cut reply": e2btest.CutBody(10),
		"500": e2btest.FailAfterEffect(500), "504": e2btest.FailAfterEffect(504),
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, e2btest.Options{})
			a.Inject(e2btest.RouteCreate, 1, fault)
			a.record(a.create())
			a.wantCount(1)
			a.wantOutput(sdk.ExecRequest{Line: "pwd"}, "/workspace\n")
			check(t, a.destroy())
			a.wantCount(0)
		})
	}
}

// delayedCreate gives up on a create whose request takes effect only when land is called.
func (a *account) delayedCreate() (land func()) {
	late, whole := make(chan func(), 1), a.ctx
	a.Inject(e2btest.RouteCreate, 1, e2btest.DelayEffect(late))
	var cancel context.CancelFunc
	a.ctx, cancel = context.WithCancel(whole)
	failed := make(chan error)
	go func() { failed <- errorOf(a.create()) }()
	land = <-late
	cancel()
	if <-failed == nil {
		a.Fatal("a create with no answer succeeded")
	}
	a.ctx = whole
	a.wantCount(0)
	return land
}

// afterNextList calls f once a search has been answered.
func (a *account) afterNextList(f func()) {
	a.Inject(e2btest.RouteList, 1, func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		next(w, r)
		f()
	})
}

func TestDestroyWaitsForALateCreate(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.afterNextList(a.delayedCreate())
	check(t, a.destroy())
	a.wantCount(0)
	if len(a.Requests(e2btest.RouteDelete)) != 1 {
		t.Fatal("the late sandbox was not deleted")
	}
}

func TestTimeSpentUnderARateLimitDoesNotAgeACreate(t *testing.T) {
	a, home := newAccount(t, e2btest.Options{}), t.TempDir()
	a.backend = configureIn(t, home, settingsFor(a.Server))
	a.Inject(e2btest.RouteCreate, 1, func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		// As if the wait had been long.
		noted, _ := filepath.Glob(filepath.Join(home, "e2b", a.ref.ID+".*"))
		if len(noted) != 1 || os.Chtimes(noted[0], time.Time{}, time.Now().Add(-2*time.Minute)) != nil {
			t.Errorf("cannot age the attempts %v", noted)
		}
		e2btest.RateLimited(0)(w, r, next)
	})
	a.afterNextList(a.delayedCreate())
	check(t, a.destroy())
	a.wantCount(0)
}

func TestCreateAdoptsALateCreate(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.afterNextList(a.delayedCreate())
	a.record(a.create())
	a.wantCount(1)
}

func TestCreateRemovesAnEvenLaterCreate(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for seconds")
	}
	a := newAccount(t, e2btest.Options{})
	land := a.delayedCreate()
	a.Inject(e2btest.RouteCreate, 1, func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		land()
		next(w, r)
	})
	if made := a.record(a.create()); a.only().ID != made.BackendID {
		t.Fatal("the wrong one was kept")
	}
}

func TestFailedCreateLeavesNothing(t *testing.T) {
	for want, c := range map[string]struct {
		settings object
		code     sdk.Code
	}{
		`no template "missing"`: {object{"template": "missing"}, sdk.CodeInvalid},
		"403":                   {object{"template": "theirs"}, sdk.CodeDenied},
		"rebuild the template":  {object{"template": "old"}, sdk.CodeUnsupported},
		`no user "ghost"`:       {object{"user": "ghost"}, sdk.CodeInvalid},
	} {
		t.Run(want, func(t *testing.T) {
			a := newAccount(t, e2btest.Options{Templates: []e2btest.Template{{Name: "theirs", Forbidden: true}, {Name: "old", EnvdVersion: "0.4.2"}}})
			a.set(c.settings)
			wantError(t, errorOf(a.create()), c.code, want)
			a.wantCount(0)
		})
	}
}

func TestRateLimitsAreWaitedOutAndQuotasReported(t *testing.T) {
	a := newAccount(t, e2btest.Options{MaxRunning: 1})
	a.Inject(e2btest.RouteCreate, 2, e2btest.RateLimited(1))
	a.record(a.create())
	a.ref = sdk.Ref{ID: "second", Owner: "me"}
	wantError(t, errorOf(a.create()), sdk.CodeQuota, "stop or destroy a sandbox")
	if got := len(a.Requests(e2btest.RouteCreate)); got != 4 {
		t.Fatalf("sent %d creates, want 3 for the first sandbox and 1 for the second", got)
	}
}

func TestDeleteStatuses(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	a.Inject(e2btest.RouteDelete, 1, e2btest.Fail(500))
	wantError(t, a.destroy(), sdk.CodeUnavailable, "500")
	a.wantCount(1)
	a.Inject(e2btest.RouteDelete, 1, e2btest.FailAfterEffect(404))
	check(t, a.destroy())
	a.wantCount(0)
}

func TestOutageIsNeverGone(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	a.Inject(e2btest.RouteGet, 1, e2btest.Fail(503))
	wantError(t, errorOf(a.Inspect(a.ctx, a.ref)), sdk.CodeUnavailable, "503")
	a.Inject(e2btest.RouteList, e2btest.Always, e2btest.Fail(404))
	wantError(t, errorOf(a.Inspect(a.ctx, sdk.Ref{ID: "box", Owner: "me"})), sdk.CodeUnavailable, "404")
	wantError(t, errorOf(a.List(a.ctx, sdk.ListRequest{Owner: "me"})), sdk.CodeUnavailable, "404")
}

func TestListIsPaged(t *testing.T) {
	a := newAccount(t, e2btest.Options{PageSize: 2})
	for _, id := range []string{"a", "b", "c"} {
		a.ref.ID = id
		must(a.create())(t)
	}
	if got := must(a.List(a.ctx, sdk.ListRequest{Owner: "me"}))(t); len(got) != 3 {
		t.Fatalf("listed %v", got)
	}
}

func TestDestroyFindsWhatTheListMisses(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	release := a.HoldInSnapshot(a.record(a.create()).BackendID)
	a.Inject(e2btest.RouteDelete, 1, func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		release()
		next(w, r)
	})
	check(t, a.destroy())
	a.wantCount(0)
}
