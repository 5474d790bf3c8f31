package guest

import (
	"strings"
	"testing"
)

func TestServiceOutputIsItsValidEnd(t *testing.T) {
	var output recentOutput
	for _, text := range []string{"first", strings.Repeat("é", keptOutput), "end"} {
		must(output.Write([]byte(text)))(t)
	}
	if got, want := output.String(), "?"+strings.Repeat("é", keptOutput/2-2)+"end"; got != want {
		t.Errorf("got %d bytes, %.10q...; want %d, %.10q...", len(got), got, len(want), want)
	}
}
