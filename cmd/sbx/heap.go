package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// paceCollections lets the heap reach 20 MB instead of 4 before the first garbage
// collection, since most commands exit before then.
func paceCollections() {
	if os.Getenv("GOGC") == "" {
		const first = 500
		debug.SetGCPercent(first)
		adjustAfterNextCollection(first)
	}
}

// adjustAfterNextCollection lets a small heap double, as is usual, and a large one grow by
// half. That is mostly lists of files, which are quick to mark.
func adjustAfterNextCollection(percent int) {
	const usualGrowth = 48 << 20
	// Too large for the tiny allocator, which could keep it alive along with another object.
	garbage := new([64]byte)
	runtime.AddCleanup(garbage, func(before int) {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		now := int(max(50, 100*usualGrowth/max(live[0].Value.Uint64(), usualGrowth)))
		if now != before { // setting it stops the world
			debug.SetGCPercent(now)
		}
		adjustAfterNextCollection(now)
	}, percent)
}
