package loginshell

import (
	"slices"
	"testing"
)

func TestOnlyALoginShellsLineIsChanged(t *testing.T) {
	for _, argv := range [][]string{{"sh", "-c", "ls", "-l"}, {"bash", "-l", "script", "-c", "x"}, {"bash", "-lc"}, {"bash", "-lco"}, {"wc", "-lc", "file"}, {"fish", "-lc", "ls"}} {
		if got := KeepPath(argv, []string{"/first"}); !slices.Equal(got, argv) {
			t.Errorf("%q became %q", argv, got)
		}
	}
}
