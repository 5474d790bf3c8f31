package hostfs

import "golang.org/x/sys/unix"

// Stopped reports whether a signal has stopped a process. A debugger does not count.
func Stopped(pid int) bool {
	const stopped, traced = 4, 0x800 // SSTOP and P_TRACED, in sys/proc.h
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	return err == nil && info.Proc.P_stat == stopped && info.Proc.P_flag&traced == 0
}
