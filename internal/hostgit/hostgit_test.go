package hostgit

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAKilledQueryRunsOnceMore(t *testing.T) {
	dir := t.TempDir()
	const killedThreeTimes = "#!/bin/sh\nfor n in 1 2 3; do [ -e $n ] || { : >$n; kill -KILL $$; }; done\nprintf 'a\\000b\\000'\n"
	if err := os.WriteFile(filepath.Join(dir, "git"), []byte(killedThreeTimes), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	if _, err := Query(t.Context(), dir, "", "ls-files"); !errors.Is(err, errKilled) {
		t.Errorf("killed twice: got %v, want %v", err, errKilled)
	}
	if got, err := Query(t.Context(), dir, "", "ls-files"); err != nil || !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("killed once: got %q, %v, want a and b", got, err)
	}
}
