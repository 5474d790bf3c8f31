package rig

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A skip is something that went untested. Test is empty when the rig itself noticed.
type skip struct{ What, Reason, Test string }

// Skip skips the test because this machine lacks something, and adds it to the list
// that the rig prints at its end. With SBX_TEST_STRICT=1 it fails the test instead.
func Skip(t testing.TB, what, reason string) {
	t.Helper()
	if m, inside := currentManifest(t); inside {
		if err := m.record(skip{what, reason, t.Name()}); err != nil {
			t.Fatalf("recording that %s was skipped (%s): %v", what, reason, err)
		}
	}
	if strict() {
		t.Fatalf("%s: %s (%s=1 allows no skip)", what, reason, strictVariable)
	}
	t.Skipf("%s: %s", what, reason)
}

func strict() bool { return os.Getenv(strictVariable) == "1" }

func (m manifest) skipsFile() string { return filepath.Join(m.Dir, "skips") }

// record appends in a single write, so that test processes need no lock.
func (m manifest) record(s skip) error {
	file, err := os.OpenFile(m.skipsFile(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(s), file.Close())
}

// reportSkips lists what was skipped, and says whether anything was.
func (m manifest) reportSkips(w io.Writer) (bool, error) {
	file, err := os.Open(m.skipsFile())
	if err != nil {
		return false, err
	}
	defer file.Close()
	tests := map[string][]string{}
	for decoder := json.NewDecoder(file); decoder.More(); {
		var s skip
		if err := decoder.Decode(&s); err != nil {
			return false, fmt.Errorf("reading the list of skips: %w", err)
		}
		cause := s.What + ": " + strings.ReplaceAll(s.Reason, "\n", "\n      ")
		tests[cause] = append(tests[cause], s.Test)
	}
	if len(tests) == 0 {
		fmt.Fprintln(w, "rig: nothing was skipped")
		return false, nil
	}
	fmt.Fprintln(w, "rig: skipped")
	for _, cause := range slices.Sorted(maps.Keys(tests)) {
		fmt.Fprintf(w, "  %s\n", cause)
		for _, test := range slices.Compact(slices.Sorted(slices.Values(tests[cause]))) {
			if test != "" {
				fmt.Fprintf(w, "    %s\n", test)
			}
		}
	}
	return true, nil
}
