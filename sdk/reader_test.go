package sdk

import (
	"context"
	"io"
	"strings"
	"testing"
)

// cutFiles gives its content, and then its failure.
type cutFiles struct {
	Runtime
	content string
	failure error
}

func (f cutFiles) ReadFile(_ context.Context, req ReadRequest) error {
	_, _ = io.WriteString(req.To, f.content)
	return f.failure
}

func (cutFiles) Close() error { return nil }

func TestOnlyTheBackendSaysThatFilesAreGone(t *testing.T) {
	lost := Errorf(CodeDied, "lost the connection")
	for name, c := range map[string]struct {
		first, second cutFiles
		reconnecting  error
		content       string
		code          Code
	}{
		"lost before the content": {first: cutFiles{failure: lost}, second: cutFiles{content: "whole"}, content: "whole"},
		"lost within it":          {first: cutFiles{content: "wh", failure: lost}, second: cutFiles{content: "whole"}, content: "wh", code: CodeUnavailable},
		"lost twice":              {first: cutFiles{failure: lost}, second: cutFiles{failure: lost}, code: CodeUnavailable},
		"a helper is missing":     {first: cutFiles{failure: lost}, reconnecting: Errorf(CodeNotFound, "no image"), code: CodeUnavailable},
		"gone":                    {first: cutFiles{failure: lost}, reconnecting: Errorf(CodeDied, "no files"), code: CodeDied},
	} {
		reader := &fileReader{open: &readerConnection{c.first}, connect: func() (Runtime, error) { return c.second, c.reconnecting }}
		var content strings.Builder
		if err := reader.ReadFile(t.Context(), ReadRequest{Path: "file", To: &content}); CodeOf(err) != c.code || content.String() != c.content {
			t.Errorf("%s: got %q and the error %q, want %q and %q", name, content.String(), CodeOf(err), c.content, c.code)
		}
	}
}
