package mount

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
)

func TestScanWaitsForNoFIFO(t *testing.T) {
	dir := fixture.Tree{"clone/.git/": ""}.Into(t, t.TempDir())
	if err := unix.Mkfifo(dir+"/clone/.git/config", 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Scan(t.Context(), dir, nil, nil, func(string) bool { return false }); err != nil {
		t.Fatal(err)
	}
}
