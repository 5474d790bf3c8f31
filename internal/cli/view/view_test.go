package view

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

func check(t *testing.T, got, want string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestControlCharactersAreSpelledOut(t *testing.T) {
	const text = "é\t\x1b\r\n\x7f\u009b\u202e"
	check(t, termtext.Escape(text+"\xff"), "é\t"+`\x1b\r\n\x7f\u009b\u202e\xff`)
	check(t, jsonout.Encode(text+"<", ""), `"é\t\u001b\r\n\u007f\u009b\u202e<"`+"\n")
}

func TestEncodedValuesLoseHTMLEscapes(t *testing.T) {
	check(t, jsonout.Encode(json.RawMessage(`"\u0026 \\u0026"`), ""), `"& \\u0026"`+"\n")
}

func TestRemainingTimeIsRounded(t *testing.T) {
	for left, want := range map[time.Duration]string{
		7*day - time.Second: "7d", 2*time.Hour - time.Second: "2h", time.Hour - time.Second: "1h",
		80 * time.Second: "1m", 59 * time.Second: "59s", -time.Second: "0s",
	} {
		check(t, remaining(left), want)
	}
}

func TestDiagnostic(t *testing.T) {
	check(t, formatDiagnostic(diag.Diagnostic{
		Severity: diag.Error, Summary: "Bad value", Address: "sandbox.box",
		Detail:   "A sentence that is too long for one line.\n  output that stays as it is",
		Location: &diag.Location{File: "sbx.hcl", Line: 12, Column: 6, EndColumn: 9, Snippet: "\té = bad"},
	}, false, 20), `Error: Bad value

  on sbx.hcl line 12, in sandbox.box:
  12 |   é = bad
     |       ^^^

A sentence that is
too long for one
line.
  output that stays as it is
`)
}

func TestUnderlineStaysOnAPlaceInALongLine(t *testing.T) {
	filler := strings.Repeat(".", 1000)
	line, marks := underline(diag.Location{Column: 1001, EndColumn: 1004, Snippet: filler + "bad" + filler}, maxSnippet)
	check(t, string([]rune(line)[strings.Index(marks, "^"):len(marks)]), "bad")
	if termtext.Length(line) > 202 {
		t.Errorf("the line has %d characters", termtext.Length(line))
	}
}

func TestPlan(t *testing.T) {
	check(t, formatPlan(&provision.Plan{
		Changes: []plan.Change{{
			Address: model.Address{Block: "web", Kind: model.IndexKey}, Action: plan.Replace, Reason: "it has failed",
			Before: &model.Observed{Record: model.Record{ID: "abc"}},
			Attributes: []plan.Attribute{
				{Path: "env.OLD", Before: []byte(`"x"`)},
				{Path: "image", Before: []byte(`"a"`), After: []byte(`"b"`), ForcesReplacement: true},
				{Path: "mode", Before: []byte(`"none"`), After: []byte(`"open"`), Widens: true},
			},
			Contents:    plan.Contents{Added: 2},
			Enforcement: []plan.Rule{{Name: string(sdk.CapLevelFull), EnforcedBy: "a container"}},
			Warnings:    []string{"weak"},
		}},
		Outputs: []provision.OutputChange{{Name: "key", After: &model.Output{Sensitive: true}}, {Name: "url", After: &model.Output{}}},
		Counts:  plan.Counts{Replace: 1},
	}, false, false), `sbx will perform the following actions:

  # sandbox.web[0] must be replaced
  # (because it has failed)
-/+ sandbox "web" {
      ~ id      = "abc" -> (known after apply)
      - env.OLD = "x"
      ~ image   = "a" -> "b" # forces replacement
      ~ mode    = "none" -> "open" # widens the policy

      # Files: 2 to add
      # Policy in force:
      #   level.full  a container
      # Warning: weak
    }

Changes to outputs:
  + key = (sensitive)
  + url = (known after apply)

Plan: 1 to replace.
`)
}

func TestLiveProgressFitsTheTerminal(t *testing.T) {
	var p progress
	start := time.Unix(0, 0)
	for _, block := range []string{"a", "b", "c", "d", "e"} {
		p.track(engine.Event{Type: engine.EventStarted, Time: start, Address: model.Address{Block: block}, Action: plan.Create})
	}
	p.track(engine.Event{Type: engine.EventDone, Address: model.Address{Block: "a"}})
	p.track(engine.Event{Type: engine.EventOutput, Address: model.Address{Block: "b"}, Message: "\x1b[2J and much more than fits"})
	check(t, strings.Join(p.lines(40, 4, start.Add(3*time.Second)), "\n"), `sandbox.b: Creating [3s]  \x1b[2J and …
sandbox.c: Creating [3s]
and 2 more`)
}

func TestDelayedProgressIsShownOnlyIfTheWorkLasts(t *testing.T) {
	for lasts, want := range map[bool]string{false: "", true: "sandbox.a: Creating...\n"} {
		file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
		if err != nil {
			t.Fatal(err)
		}
		v := &View{Err: termtext.NewStream(file)}
		v.BeginProgress(time.Hour)
		v.Event(engine.Event{Type: engine.EventStarted, Address: model.Address{Block: "a"}, Action: plan.Create})
		if lasts {
			v.tick(v.progress)
		}
		v.EndProgress()
		v.Event(engine.Event{Type: engine.EventStarted, Address: model.Address{Block: "a"}, Action: plan.Delete})
		got, err := os.ReadFile(file.Name())
		if err = errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
		check(t, string(got), want)
	}
}
