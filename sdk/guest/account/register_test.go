package account

import (
	"os"
	"path/filepath"
	"testing"
)

func TestRegisterAddsOnlyWhatIsMissing(t *testing.T) {
	etc := t.TempDir()
	if err := os.WriteFile(filepath.Join(etc, "passwd"), []byte("sandbox:x:10:10::/:/bin/sh"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, user := range []Account{{UID: 77, GID: 88}, {UID: 77, GID: 88}, {UID: 10, GID: 88}} {
		if err := user.register(etc, "/home/sbx"); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]string{"passwd": "sandbox:x:10:10::/:/bin/sh\nsandbox77:*:77:88::/home/sbx:/bin/sh\n", "group": "sandbox:*:88:\n"} {
		if got, _ := os.ReadFile(filepath.Join(etc, name)); string(got) != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
}
