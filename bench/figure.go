package main

import "fmt"

// A figure is one line of the table.
type figure struct {
	work string
	unit string
	ours float64

	peer   string // empty for none
	theirs float64

	// target is the most that sbx may take: a multiple of the peer's, or with no
	// peer an amount. Zero is no target.
	target float64
}

func timeBeside(work string, ours sample, peer string, theirs sample, target float64) figure {
	return figure{work: work, unit: "ms", ours: ours.took.Seconds() * 1000, peer: peer, theirs: theirs.took.Seconds() * 1000, target: target}
}

func memoryUnder(work string, bytes int64, megabytes float64) figure {
	return figure{work: work, unit: "MB", ours: float64(bytes) / 1e6, target: megabytes}
}

// cells are the columns from SBX on.
func (f figure) cells() string {
	value, beside, target := f.ours, "-\t-\t-", fmt.Sprint(f.target, " ", f.unit)
	if f.peer != "" {
		value, target = f.ours/f.theirs, fmt.Sprint(f.target)
		beside = fmt.Sprintf("%s\t%.1f %s\t%.3f", f.peer, f.theirs, f.unit, value)
	}
	verdict := "met"
	switch {
	case f.target == 0:
		target, verdict = "-", ""
	case value > f.target:
		verdict = "MISSED"
	}
	return fmt.Sprintf("%.1f %s\t%s\t%s\t%s", f.ours, f.unit, beside, target, verdict)
}
