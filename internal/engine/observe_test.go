package engine

import (
	"testing"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestOutageIsNeverGone(t *testing.T) {
	record := model.Record{Phase: model.PhaseReady}
	for code, want := range map[sdk.Code]model.Status{
		sdk.CodeNotFound: model.StatusGone, sdk.CodeUnavailable: model.StatusUnreachable,
		sdk.CodeInternal: model.StatusUnreachable, sdk.CodeDenied: model.StatusUnreachable,
	} {
		if got := Interpret(record, sdk.Sandbox{}, sdk.Errorf(code, "no")).Status; got != want {
			t.Errorf("%s reads as %s, want %s", code, got, want)
		}
	}
}
