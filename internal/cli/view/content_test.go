package view

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

func jsonView(t *testing.T) (v *View, written func() []byte) {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = out.Close() })
	return &View{Options: Options{JSON: true}, Out: termtext.NewStream(out)}, func() []byte {
		text, _ := os.ReadFile(out.Name())
		return text
	}
}

func TestContentInPiecesIsTheSameJSON(t *testing.T) {
	const path = `"content":"`
	long := strings.Repeat("é\u202e😀\\u003c<\n", maxBuffered/10)
	for content, encoding := range map[string]string{"": "utf-8", "a": "utf-8", long: "utf-8", "\xff": "base64", long + "\xf0\x9f": "base64"} {
		v, written := jsonView(t)
		if err := v.Content(path, func(to io.Writer) error {
			_, err := io.Copy(to, io.LimitReader(strings.NewReader(content), 1<<30))
			return err
		}); err != nil {
			t.Fatal(err)
		}
		if encoding == "base64" {
			content = base64.StdEncoding.EncodeToString([]byte(content))
		}
		if got := written(); !json.Valid(got) || string(got) != jsonout.Object(contentJSON{path, encoding, content})+"\n" {
			t.Errorf("%d bytes of %s came out as %.200s", len(content), encoding, got)
		}
	}
}

func TestContentIsNotHeldInMemory(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	v, written := jsonView(t)
	before, cut := heap(), errors.New("cut off")
	err := v.Content("large", func(to io.Writer) error {
		for range 16 {
			if _, err := to.Write(make([]byte, 1<<20)); err != nil {
				return err
			}
		}
		if held := heap() - before; held > 4<<20 {
			t.Errorf("%d bytes are held", held)
		}
		return cut
	})
	if !errors.Is(err, cut) || len(written()) > 0 {
		t.Errorf("a failed read gave %v, and wrote %d bytes", err, len(written()))
	}
}
