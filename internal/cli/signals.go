package cli

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
	"github.com/sbx-provisioner/sbx/sdk"
)

// relay decides what a signal means. At first it cancels sbx's own work, and a
// second interrupt exits. Once a sandbox's command runs, signals are that
// command's: a second interrupt kills it, and only a third exits.
type relay struct {
	view         *view.View
	cancel       func()
	runsCommand  bool
	ignoredCtrlC bool // when sbx started, as in a script's background job
	incoming     chan os.Signal
	brokenPipes  chan os.Signal
	announced    sync.Once
	hungUp       sync.Once
	jobControl   jobControl

	mu         sync.Mutex
	commands   []chan sdk.Signal
	latest     sdk.Signal // the last that was sent to them
	forwarding bool
	interrupts int
	sawCtrlC   bool
	canceledBy syscall.Signal
	idle       bool // there is nothing to clean up
	beforeExit func()
}

// signalBacklog is how many signals may wait for a slow receiver.
const signalBacklog = 16

func listen(v *view.View, cancel func(), runsCommand bool) *relay {
	r := &relay{
		view: v, cancel: cancel, runsCommand: runsCommand, ignoredCtrlC: signal.Ignored(syscall.SIGINT),
		incoming: make(chan os.Signal, signalBacklog), brokenPipes: make(chan os.Signal, 1),
	}
	wanted := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		wanted = append(wanted, syscall.SIGHUP)
	}
	if runsCommand {
		wanted = append(wanted, syscall.SIGQUIT)
	}
	signal.Notify(r.incoming, wanted...)
	// A closed stdout then fails the write, instead of ending sbx before cleanup.
	signal.Notify(r.brokenPipes, syscall.SIGPIPE)
	go func() {
		for received := range r.incoming {
			if number, ok := received.(syscall.Signal); ok {
				r.handle(number)
			}
		}
	}()
	return r
}

func (r *relay) handle(received syscall.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	interrupt := received == syscall.SIGINT || received == syscall.SIGTERM
	if interrupt {
		r.interrupts++
	}
	r.sawCtrlC = r.sawCtrlC || received == syscall.SIGINT
	switch {
	case r.forwarding && (!interrupt || r.interrupts == 1):
		r.send(signalName(received))
	case r.forwarding && r.interrupts == 2:
		r.send(sdk.SignalKill)
	case r.interrupts > 1:
		if r.beforeExit != nil {
			r.beforeExit()
		}
		r.canceledBy = received
		r.dieIfInterruptedLocked(r.failureCodeLocked())
		os.Exit(r.failureCodeLocked()) //nolint:gocritic // nothing needs the lock afterwards
	case r.canceledBy == 0:
		r.canceledBy = received
		r.cancel()
		// A stderr that nobody reads must not hold up the next signal.
		go r.announce()
	}
}

// dieIfInterrupted ends sbx by SIGINT if it got one, and the exit code says that this ended
// the command. Only that stops a calling script: a shell takes exit code 130 to mean that
// the program dealt with Ctrl-C.
func (r *relay) dieIfInterrupted(code int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dieIfInterruptedLocked(code)
}

func (r *relay) dieIfInterruptedLocked(code int) {
	// A container's first process cannot kill itself.
	if !r.sawCtrlC || code != exitSignalBase+int(syscall.SIGINT) || os.Getpid() == 1 {
		return
	}
	signal.Reset(syscall.SIGINT)
	if !r.ignoredCtrlC && syscall.Kill(os.Getpid(), syscall.SIGINT) == nil {
		time.Sleep(time.Second) // another thread may get it
	}
}

// hangUp acts on a terminal that was closed, of which only the leader of its session is sure to be told.
func (r *relay) hangUp() {
	if !signal.Ignored(syscall.SIGHUP) {
		r.hungUp.Do(func() { r.handle(syscall.SIGHUP) })
	}
}

// announce says, once, that sbx was interrupted, if it was.
func (r *relay) announce() {
	r.mu.Lock()
	canceled := r.canceledBy != 0 && !r.idle
	r.mu.Unlock()
	if canceled {
		r.announced.Do(func() { r.view.Notice("\nInterrupted: stopping and cleaning up. Interrupt again to exit at once.") })
	}
}

// setIdle leaves out that announcement while there is nothing to clean up: at a
// prompt, or in a command that only watches.
func (r *relay) setIdle(idle bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idle = idle
}

// exitsAsCommand makes sbx's own failures exit as they do for exec.
func (r *relay) exitsAsCommand() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runsCommand = true
}

func signalName(received syscall.Signal) sdk.Signal {
	switch received {
	case syscall.SIGINT:
		return sdk.SignalInterrupt
	case syscall.SIGHUP:
		return sdk.SignalHangup
	case syscall.SIGQUIT:
		return sdk.SignalQuit
	default:
		return sdk.SignalTerminate
	}
}

func (r *relay) send(name sdk.Signal) {
	r.latest = name
	for _, command := range r.commands {
		select {
		case command <- name:
		default: // it has ended, and reads no more
		}
	}
}

// subscribe returns the signals for one command.
func (r *relay) subscribe() <-chan sdk.Signal {
	r.mu.Lock()
	defer r.mu.Unlock()
	signals := make(chan sdk.Signal, signalBacklog)
	if r.latest != "" { // a member of a run that starts after the others were signalled
		signals <- r.latest
	}
	r.commands = append(r.commands, signals)
	return signals
}

// signaled reports whether sbx, or the commands that have started, were told to end.
func (r *relay) signaled() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest != "" || r.canceledBy != 0
}

// forward sends signals to the commands from now on. If sbx has to exit at
// once, it first calls beforeExit.
func (r *relay) forward(beforeExit func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.forwarding && r.canceledBy != 0 { // it came too late to prevent the start
		r.send(signalName(r.canceledBy))
	}
	r.forwarding, r.beforeExit = true, beforeExit
}

// kill ends every command.
func (r *relay) kill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.send(sdk.SignalKill)
}

// failureCode is the exit code for a failure of sbx itself.
func (r *relay) failureCode() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failureCodeLocked()
}

func (r *relay) failureCodeLocked() int {
	switch {
	case !r.runsCommand:
		return exitFailure
	case r.canceledBy != 0:
		return exitSignalBase + int(r.canceledBy)
	default:
		return exitSbxFailure
	}
}
