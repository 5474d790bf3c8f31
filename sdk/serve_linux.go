package sdk

import "golang.org/x/sys/unix"

// wakeWithHost has the kernel resume this process when sbx dies, so that a plugin which
// was stopped along with sbx can exit.
func wakeWithHost() { _ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGCONT), 0, 0, 0) }
