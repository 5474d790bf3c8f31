package mcp

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

type shownPage struct {
	Stdout, Stderr string
	Dropped        int64 `json:"dropped_bytes"`
	Next           int64 `json:"next_offset"`
	More           bool
}

func pageAt(t *testing.T, o *output, status sdk.JobStatus, offset int64) (shown shownPage) {
	t.Helper()
	encoded := page(jobState{Status: status}, o.from(offset), offset)
	if err := json.Unmarshal([]byte(encoded), &shown); err != nil || len(encoded) > maxText {
		t.Fatalf("a page of %d bytes: %v", len(encoded), err)
	}
	return shown
}

func TestPagesFitAndSplitNoCharacter(t *testing.T) {
	var o output
	want := strings.Repeat("日\x01\"😀", 12000)
	for i := range len(want) {
		o.add(sdk.JobOutput{Data: []byte{want[i]}})
	}
	var got strings.Builder
	for shown := (shownPage{More: true}); shown.More; got.WriteString(shown.Stdout) {
		shown = pageAt(t, &o, sdk.JobEnded, shown.Next)
	}
	if got.String() != want {
		t.Errorf("the pages have %d bytes, want %d", got.Len(), len(want))
	}
}

func TestHalfACharacterWaitsForTheRestWhileAJobRuns(t *testing.T) {
	var o output
	o.add(sdk.JobOutput{Data: []byte("a\xe6\x97")})
	for status, want := range map[sdk.JobStatus]shownPage{sdk.JobRunning: {Stdout: "a", Next: 1}, sdk.JobEnded: {Stdout: "a\ufffd\ufffd", Next: 3}} {
		if got := pageAt(t, &o, status, 0); got != want {
			t.Errorf("%s: got %+v, want %+v", status, got, want)
		}
	}
}

func TestOutputKeepsItsEndsAndCountsTheRest(t *testing.T) {
	var o output
	o.add(sdk.JobOutput{Data: []byte("first")})
	o.add(sdk.JobOutput{Data: make([]byte, 2*keptTail)})
	o.add(sdk.JobOutput{Data: []byte("last"), Stderr: true})
	stdout, stderr, dropped := streams(o.from(0))
	if !strings.HasPrefix(stdout, "first") || stderr != "last" || len(stdout) > keptHead+maxPiece+keptTail || int64(len(stdout)+len(stderr))+dropped != o.end {
		t.Errorf("kept %d bytes and %q, and dropped %d of %d", len(stdout), stderr, dropped, o.end)
	}
	if shown := pageAt(t, &o, sdk.JobEnded, 1<<20); shown.Dropped == 0 || shown.Next != 1<<20+shown.Dropped+int64(len(shown.Stdout)) {
		t.Errorf("a page in the gap drops %d bytes, has %d and ends at %d", shown.Dropped, len(shown.Stdout), shown.Next)
	}
}
