package mcp

import (
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestListedNamesCanBePassedBack(t *testing.T) {
	for name, want := range map[string]string{"café 日本.txt": "café 日本.txt\t0\n", "two\nlinés": `"two\nlinés"` + "\t0\n"} {
		if got := entryLine(name, sdk.FileInfo{}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
