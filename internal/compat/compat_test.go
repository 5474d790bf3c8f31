package compat_test

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/compat"
	"github.com/sbx-provisioner/sbx/internal/rig"
)

const checkout = "../.."

// forEachRelease runs a subtest with the folder of each release's source.
func forEachRelease(t *testing.T, test func(t *testing.T, source string)) {
	for _, commit := range compat.Releases {
		t.Run(commit[:7], func(t *testing.T) {
			source, err := compat.Source(t.Context(), checkout, commit)
			if errors.Is(err, compat.ErrNoHistory) {
				rig.Skip(t, "release "+commit[:7], err.Error())
			}
			must(t, err)
			test(t, source)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run returns the standard output of a program that must succeed.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(output)
}

func TestMissingHistoryIsExplained(t *testing.T) {
	if _, err := compat.Source(t.Context(), t.TempDir(), compat.Releases[0]); !errors.Is(err, compat.ErrNoHistory) {
		t.Errorf("got %v, want %v", err, compat.ErrNoHistory)
	}
}
