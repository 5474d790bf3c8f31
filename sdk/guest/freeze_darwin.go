package guest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// stopAll stops the commands' process groups, which is all that macOS lets it find. Call
// resume even after an error.
func (s *supervisor) stopAll(context.Context) (resume func(), err error) {
	const stoppedState = 4 // SSTOP
	s.mu.Lock()
	defer s.mu.Unlock()
	var groups []int
	spared := map[int32]bool{} // those that were stopped already
	resume = func() {
		for _, group := range groups {
			members, _ := unix.SysctlKinfoProcSlice("kern.proc.pgrp", group)
			if len(members) == 0 {
				_ = unix.Kill(-group, unix.SIGCONT) // in case it was the listing that failed
			}
			for _, member := range slices.Backward(members) {
				if !spared[member.Proc.P_pid] {
					_ = unix.Kill(int(member.Proc.P_pid), unix.SIGCONT) // it may have been killed
				}
			}
		}
	}
	for _, t := range s.trees.trees {
		if s.running[t.group] == nil && !errors.Is(unix.Kill(t.group, 0), unix.ESRCH) {
			continue // the group id has been reused
		}
		members, err := unix.SysctlKinfoProcSlice("kern.proc.pgrp", t.group)
		if err != nil {
			return resume, fmt.Errorf("listing processes: %w", err)
		}
		for _, member := range members {
			spared[member.Proc.P_pid] = member.Proc.P_stat == stoppedState
		}
		if unix.Kill(-t.group, unix.SIGSTOP) == nil { // it fails if the group is empty
			groups = append(groups, t.group)
		}
	}
	return resume, nil
}
