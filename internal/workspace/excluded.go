package workspace

import "strings"

// Excludes returns a test of whether patterns leave a file out, by its own
// name or by that of a folder above it.
func Excludes(patterns []string) func(path string) bool {
	excluded := (*rules)(nil).with(strings.Join(patterns, "\n"), 0)
	return func(path string) bool {
		names := strings.Split(path, "/")
		for end := 1; end <= len(names); end++ {
			if excluded.ignores(names[:end], end < len(names)) {
				return true
			}
		}
		return false
	}
}
