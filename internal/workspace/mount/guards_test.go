package mount

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/unicode/norm"

	"github.com/sbx-provisioner/sbx/sdk"
)

// respelling is a folder that finds a file under other names than it lists.
type respelling struct {
	files fs.FS
	spell func(string) string
}

func (r respelling) Open(name string) (fs.File, error) { return r.files.Open(r.spell(name)) }

func TestGuardsThatAnotherSpellingGetsPastAreRefused(t *testing.T) {
	files := fstest.MapFS{"app/.env": {}, "cl\u00e9": {}}
	for _, test := range []struct {
		guarded, other string
		spell          func(string) string
	}{
		{"app/.env", "app/.ENV", strings.ToLower},
		{"cl\u00e9", "cle\u0301", norm.NFC.String},
	} {
		guards := []sdk.Guard{{Path: test.guarded, Kind: sdk.GuardHidden}}
		if err := checkSpellings("/p", respelling{files, test.spell}, guards); err == nil || !strings.Contains(err.Error(), test.other) {
			t.Errorf("want a refusal that names %s, got %v", test.other, err)
		}
		if err := checkSpellings("/p", files, guards); err != nil {
			t.Errorf("in a folder that tells names apart: %v", err)
		}
	}
}

func TestGuardsTellTwoFilesFromTwoSpellings(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{".env", ".ENV"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	files, _ := os.ReadDir(dir)
	if _, err := Guards(dir, []string{".env"}, nil); (err == nil) != (len(files) == 2) {
		t.Errorf("with %d files, the error is %v", len(files), err)
	}
}
