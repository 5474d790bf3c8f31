package mcp

import (
	"context"
	"errors"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestStuckWriteHoldsUpOnlyItsOwnSandbox(t *testing.T) {
	stuck, other := model.Address{Block: "stuck"}, model.Address{Block: "other"}
	write := serialized(&server{}, func(_ context.Context, _ model.Address, meanwhile func()) (*mcp.CallToolResult, error) {
		meanwhile()
		return text("written"), nil
	})
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := write(t.Context(), stuck, func() {
		if _, err := write(t.Context(), other, func() {}); err != nil {
			t.Errorf("in another sandbox: %v", err)
		}
		if _, err := write(cancelled, stuck, func() { t.Error("two writes at once") }); !errors.Is(err, context.Canceled) {
			t.Errorf("a write that was cancelled while it waited gives %v", err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestListedNamesCanBePassedBack(t *testing.T) {
	for name, want := range map[string]string{"café 日本.txt": "café 日本.txt\t0\n", "two\nlinés": `"two\nlinés"` + "\t0\n"} {
		if got := entryLine(name, sdk.FileInfo{}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
