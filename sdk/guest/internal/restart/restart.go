// Package restart is the schedule of sdk.ServiceRequest.RestartOnFailure.
package restart

import (
	"fmt"
	"io"
	"time"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 5 * time.Second
	mostFailures = 10
	healthyRun   = 10 * time.Second
)

// Schedule counts a service's failures in a row.
type Schedule struct{ failures int }

// After says whether to start a service again that has ended, and when. It tells the service's log.
func (s *Schedule) After(exitCode int, ran time.Duration, log io.Writer) (pause time.Duration, again bool) {
	if exitCode == 0 {
		return 0, false
	}
	if ran >= healthyRun {
		s.failures = 0
	}
	if s.failures++; s.failures == mostFailures {
		fmt.Fprintf(log, "sbx: exited with code %d; after %d failures in a row it stays down\n", exitCode, mostFailures)
		return 0, false
	}
	pause = min(firstPause<<(s.failures-1), longestPause)
	fmt.Fprintf(log, "sbx: exited with code %d; restarting in %s\n", exitCode, pause)
	return pause, true
}
