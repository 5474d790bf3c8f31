package e2b_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/sdk"
)

func stoppedWithWork(t *testing.T, throwaway bool) *account {
	a := newAccount(t, e2btest.Options{})
	a.spec.Lifetime.TTL, a.throwaway = time.Hour, throwaway
	a.record(a.create())
	a.wantOutput(sdk.ExecRequest{Line: "printf work >file"}, "")
	must(a.Stop(a.ctx, a.ref))(t)
	return a
}

func (a *account) readWork() sdk.Runtime {
	a.Helper()
	files := must(a.ConnectFiles(a.ctx, a.ref))(a.T)
	var content strings.Builder
	if err := files.ReadFile(a.ctx, sdk.ReadRequest{Path: "file", To: &content}); err != nil || content.String() != "work" {
		a.Fatalf("read %q: %v", content.String(), err)
	}
	return files
}

func (a *account) wantPaused(want bool) {
	a.Helper()
	if got := a.only().State == e2btest.Paused; got != want {
		a.Fatalf("at E2B the sandbox is %s", a.only().State)
	}
}

func TestPausedSandboxIsReadPastItsTTL(t *testing.T) {
	a := stoppedWithWork(t, false)
	a.ref.Notes = strings.Replace(a.ref.Notes, fmt.Sprint(int64(time.Hour)), "1", 1) // as if the hour had passed
	first, second := a.readWork(), a.readWork()
	a.wantStopped(sdk.CauseExpired)
	wantError(t, errorOf(a.Start(a.ctx, a.ref)), sdk.CodeExpired, "ttl")
	check(t, first.Close())
	a.wantPaused(false)
	check(t, second.Close())
	a.wantPaused(true)
	a.wantStopped(sdk.CauseExpired)
}

func TestAbandonedReaderCostsNoFiles(t *testing.T) {
	a := stoppedWithWork(t, false)
	abandoned := a.readWork()
	a.wantLeft(5 * time.Minute)
	a.expire()
	a.wantPaused(true)
	a.wantStopped(sdk.CauseRequested)
	check(t, a.readWork().Close())

	a.record(a.Start(a.ctx, a.ref))
	check(t, abandoned.Close())
	a.wantLeft(time.Hour)
	a.wantOutput(sdk.ExecRequest{Line: "cat file"}, "work")
}

func TestFilesOfAnEarlierStopAreNotRead(t *testing.T) {
	a := stoppedWithWork(t, true)
	check(t, a.readWork().Close())
	a.record(a.Start(a.ctx, a.ref))
	a.expire()
	wantError(t, errorOf(a.ConnectFiles(a.ctx, a.ref)), sdk.CodeDied, "earlier stop")
	a.wantPaused(true)
}

func TestSurveyTakesTwoCommands(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	names := []string{"-n", "a b", "$(id)", "line\nbreak", `back\slash`, "*", "caf\xe9", "0", "!"}
	req := sdk.SurveyRequest{Folders: []string{"."}}
	for _, name := range names {
		check(t, a.runtime().WriteFile(a.ctx, sdk.WriteRequest{Path: name + "/" + name, Content: strings.NewReader(name)}))
		req.Folders, req.Files = append(req.Folders, name), append(req.Files, name+"/"+name)
	}
	before := len(a.Requests())
	survey := must(a.runtime().(sdk.Surveyor).Survey(a.ctx, req))(t)
	if calls := len(a.Requests()) - before; calls != 2 || len(survey.Folders["."]) != len(names) {
		t.Errorf("%d requests gave %+v", calls, survey.Folders["."])
	}
	for _, name := range names {
		if entries := survey.Folders[name]; len(entries) != 1 || entries[0].Name != name || survey.Digests[name+"/"+name] != sha256.Sum256([]byte(name)) {
			t.Errorf("%q has the entries %+v, and its file the digest %x", name, entries, survey.Digests[name+"/"+name])
		}
	}
}
