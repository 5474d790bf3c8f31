package sandbox

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestCopyKeepsASandboxsArchiveInsideItsName(t *testing.T) {
	for name, want := range map[string]string{
		"top/file": "copy/file", "sibling": "copy", "top/../.profile": "copy", "../out": "", "/etc/passwd": "",
	} {
		var packed, renamed bytes.Buffer
		w := tar.NewWriter(&packed)
		if err := errors.Join(w.WriteHeader(&tar.Header{Name: name}), w.Close()); err != nil {
			t.Fatal(err)
		}
		err := renameTop(&renamed, &packed, "copy")
		if want == "" {
			if sdk.CodeOf(err) != sdk.CodeDenied {
				t.Errorf("%s: got %v, want it denied", name, err)
			}
			continue
		}
		header, readErr := tar.NewReader(&renamed).Next()
		if err != nil || readErr != nil || header.Name != want {
			t.Errorf("%s became %+v (%v, %v), want %s", name, header, err, readErr, want)
		}
	}
}

func TestCopyDoesNotFinishAnArchiveWhoseSourceFailed(t *testing.T) {
	broken := errors.New("broken")
	packed := produce(func(w io.Writer) error { return errors.Join(tar.NewWriter(w).Close(), broken) })
	if err := renameTop(io.Discard, packed, "copy"); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}
