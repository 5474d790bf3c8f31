// Package agent stands in for envd. It acts on the system that it runs in with
// all its rights, so it belongs inside a machine.
package agent

import (
	"fmt"
	"slices"
)

// A Version is envd's, such as "0.6.13".
type Version string

// The first version with each feature.
const (
	SinceSecure      Version = "0.2.0"
	sinceStdinFalse  Version = "0.3.0"
	sinceDefaultUser Version = "0.4.0"
	SinceSnapshots   Version = "0.5.0"
	sinceCloseStdin  Version = "0.5.2"
	sinceOctetStream Version = "0.5.7"
	SinceHeaderRules Version = "0.5.13"
)

// Before says whether v is the older.
func (v Version) Before(other Version) bool { return slices.Compare(v.numbers(), other.numbers()) < 0 }

func (v Version) numbers() []int {
	n := make([]int, 3)
	_, _ = fmt.Sscanf(string(v), "%d.%d.%d", &n[0], &n[1], &n[2]) // what is missing counts as 0
	return n
}
