package rig

import (
	"os"
	"regexp"
)

// WholeMatrix reports whether SBX_TEST_MATRIX=1 asks for every check in every
// variation of a backend, which takes longer than CI may.
func WholeMatrix() bool { return os.Getenv("SBX_TEST_MATRIX") == "1" }

// Repeating selects the groups of conformance checks to repeat in a variation of a backend that
// has already passed them all. It is nil when the whole matrix is requested.
func Repeating(groups string) *regexp.Regexp {
	if WholeMatrix() {
		return nil
	}
	return regexp.MustCompile("^(" + groups + ")/")
}
