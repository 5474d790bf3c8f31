package localproc

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestNoProfileForAPathThatAnyoneCanTake(t *testing.T) {
	if repair, err := profileRepair("/usr/bin/env"); err != nil || repair.Warning != "" || !strings.Contains(repair.Script, `"/usr/bin/env"`) {
		t.Errorf("for a program of root's: %+v, %v", repair, err)
	}
	dir := t.TempDir()
	program := filepath.Join(dir, "sbx")
	if err := os.WriteFile(program, nil, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(dir, 0o777|os.ModeSticky); err != nil {
		t.Fatal(err)
	}
	if _, err := profileRepair(program); sdk.CodeOf(err) != sdk.CodeInvalid || !strings.Contains(err.Error(), "every user can write "+dir+",") {
		t.Errorf("in a folder that all can write: %v", err)
	}
}
