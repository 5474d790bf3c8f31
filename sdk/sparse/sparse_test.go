package sparse_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk/sparse"
)

func TestContentIsExactAndZerosTakeNoRoom(t *testing.T) {
	hole, text := make([]byte, 4<<20+1), bytes.Repeat([]byte("a\x00"), 5000)
	for _, content := range [][]byte{nil, {0}, text, hole, slices.Concat(hole, text), slices.Concat(text, hole, text, hole)} {
		for _, piece := range []int{1000, 4096, 1 << 20} {
			file, err := os.Create(filepath.Join(t.TempDir(), "copy"))
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			if err := sparse.Fill(file, func(w io.Writer) error {
				_, err := io.CopyBuffer(w, struct{ io.Reader }{bytes.NewReader(content)}, make([]byte, piece))
				return err
			}); err != nil {
				t.Fatal(err)
			}
			if got, err := io.ReadAll(file); err != nil || !bytes.Equal(got, content) {
				t.Errorf("%d bytes in pieces of %d came back as %d other ones: %v", len(content), piece, len(got), err)
			}
			if info, err := file.Stat(); err != nil || info.Sys().(*syscall.Stat_t).Blocks*512 > 1<<20 {
				t.Errorf("%d bytes in pieces of %d have no holes: %v", len(content), piece, err)
			}
		}
	}
}
