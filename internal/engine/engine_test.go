package engine

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestWalkSkipsOnlyWhatDependsOnAFailure(t *testing.T) {
	steps := []plan.Step{
		{Kind: plan.Apply, Change: 0},
		{Kind: plan.Barrier, After: []int{0}},
		{Kind: plan.Apply, Change: 1, After: []int{1, 3}},
		{Kind: plan.Apply, Change: 2},
		{Kind: plan.Apply, Change: 3, After: []int{3}},
	}
	outcomes := walk(t.Context(), steps, 2, func(step plan.Step) error {
		if step.Change == 0 {
			return errors.New("broken")
		}
		return nil
	})
	if outcomes[0].err == nil || !outcomes[2].skipped || outcomes[2].culprit.Change != 0 || !outcomes[3].succeeded() || !outcomes[4].succeeded() {
		t.Errorf("outcomes: %+v", outcomes)
	}
}

func TestWalkFillsItsParallelismAndStopsWhenCancelled(t *testing.T) {
	const parallelism = 3
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var together sync.WaitGroup
	together.Add(parallelism) // one step more would take the counter below zero
	outcomes := walk(ctx, slices.Repeat([]plan.Step{{Kind: plan.Apply}}, 10), parallelism, func(plan.Step) error {
		together.Done()
		together.Wait()
		cancel()
		return nil
	})
	if taken := len(slices.DeleteFunc(outcomes, func(o outcome) bool { return o.skipped })); taken != parallelism {
		t.Errorf("%d steps were taken, want %d", taken, parallelism)
	}
}

func TestTranscriptMasksSecretsHoweverTheyArrive(t *testing.T) {
	const token, key = "hunter2-token", "-----BEGIN-----\nc2VjcmV0a2V5\n{\n"
	var lines []string
	output := newTranscript([]string{token, key, "2-token-more", ""}, func(line string) { lines = append(lines, line) })
	stream := output.stream()
	padding := strings.Repeat("x", maxLine-3)
	for _, b := range fmt.Appendf(nil, "a %s b\r%s%s-more\n%s\n%s%s\nlast", token, key, token, base64.StdEncoding.EncodeToString([]byte(token+"\n")), padding, token) {
		if _, err := stream.Write([]byte{b}); err != nil {
			t.Fatal(err)
		}
	}
	tail := output.finish()
	want := []string{"a *** b", "***", "***", "{", "***", "***bgo=", padding + "***…", "last"}
	if !slices.Equal(lines, want) {
		t.Errorf("got  %.40q\nwant %.40q", lines, want)
	}
	if !strings.HasSuffix(tail, "\n  last") {
		t.Errorf("the tail is %q", tail)
	}
}

func TestOutageIsNeverGone(t *testing.T) {
	record := model.Record{Phase: model.PhaseReady}
	for code, want := range map[sdk.Code]model.Status{
		sdk.CodeNotFound: model.StatusGone, sdk.CodeUnavailable: model.StatusUnreachable,
		sdk.CodeInternal: model.StatusUnreachable, sdk.CodeDenied: model.StatusUnreachable,
	} {
		if got := interpret(record, sdk.Sandbox{}, sdk.Errorf(code, "no")).Status; got != want {
			t.Errorf("%s reads as %s, want %s", code, got, want)
		}
	}
}

func TestCopyKeepsASandboxsArchiveInsideItsName(t *testing.T) {
	for name, want := range map[string]string{
		"top/file": "copy/file", "sibling": "copy", "top/../.profile": "copy", "../out": "", "/etc/passwd": "",
	} {
		var packed, renamed bytes.Buffer
		w := tar.NewWriter(&packed)
		if err := errors.Join(w.WriteHeader(&tar.Header{Name: name}), w.Close()); err != nil {
			t.Fatal(err)
		}
		err := renameTop(&renamed, &packed, "copy")
		if want == "" {
			if sdk.CodeOf(err) != sdk.CodeDenied {
				t.Errorf("%s: got %v, want it denied", name, err)
			}
			continue
		}
		header, readErr := tar.NewReader(&renamed).Next()
		if err != nil || readErr != nil || header.Name != want {
			t.Errorf("%s became %+v (%v, %v), want %s", name, header, err, readErr, want)
		}
	}
}

func TestCopyDoesNotFinishAnArchiveWhoseSourceFailed(t *testing.T) {
	broken := errors.New("broken")
	packed := produce(func(w io.Writer) error { return errors.Join(tar.NewWriter(w).Close(), broken) })
	if err := renameTop(io.Discard, packed, "copy"); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}
