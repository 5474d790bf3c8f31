package seccomp

import (
	"errors"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// patrolInterval bounds how long a signal waits behind an accept, and a connection for a listener
// that is gone. The kernel reports neither.
const patrolInterval = 25 * time.Millisecond

// handler makes a call, and returns its error. It may also have answered the call itself.
type handler func(call) error

// Serve answers the calls that the filter passes to the guest. It returns if the listener fails,
// and from then on those calls fail too.
func Serve(listener int, sandbox Sandbox) {
	defer func() { _ = unix.Close(listener) }()
	blockSignals()
	// From Linux 6.6, the caller and the guest can take turns on one CPU, which is much faster.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)

	sockets := newSockets()
	handlers := sockets.handlers()
	for number, attribute := range attributeCalls() {
		handlers[number] = func(c call) error { return attribute.perform(c, sandbox.Writable) }
	}
	handlers[unix.SYS_IOCTL] = openPeer
	for _, open := range openCalls() {
		handlers[open.call] = func(c call) error {
			if c.arguments[open.flags()]&unnamedFile == unnamedFile {
				return open.openUnnamed(c, sandbox.Temp)
			}
			return open.openTerminal(c)
		}
	}

	for patrolled := time.Now(); ; {
		if sockets.needPatrol() {
			if time.Since(patrolled) >= patrolInterval {
				sockets.patrol()
				patrolled = time.Now()
			}
			if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, int(patrolInterval.Milliseconds())); ready <= 0 {
				continue
			}
		}
		c := call{listener: listener}
		switch err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &c.notification); {
		case errors.Is(err, unix.ENOENT): // the caller was interrupted
			continue
		case err != nil:
			return
		}
		if err := handlers[c.number](c); !errors.Is(err, errWaiting) {
			c.answer(err)
		}
	}
}

// blockSignals keeps them from the calling goroutine for good. One that interrupted
// [call.answerWithFile] would leave the call marked as answered, with zero for its descriptor.
func blockSignals() {
	runtime.LockOSThread()
	var all unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &all, nil) // the arguments are valid
}
