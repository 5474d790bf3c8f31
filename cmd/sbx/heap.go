package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

// postponeFirstCollection lets the heap reach 20 MB instead of 4 before the first garbage
// collection. Most commands exit before then, and the others continue with the usual setting.
func postponeFirstCollection() {
	if os.Getenv("GOGC") != "" {
		return
	}
	usual := debug.SetGCPercent(500)
	// Too large for the tiny allocator, which could keep it alive along with another object.
	garbage := new([64]byte)
	runtime.AddCleanup(garbage, func(percent int) { debug.SetGCPercent(percent) }, usual)
}
