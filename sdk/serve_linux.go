package sdk

import "golang.org/x/sys/unix"

// wakeWithHost lets a plugin that was stopped along with sbx notice sbx's death.
func wakeWithHost() { _ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGCONT), 0, 0, 0) }
