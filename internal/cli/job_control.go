package cli

import (
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// pauseTimeout is how long Ctrl-Z waits for a plugin to take the request.
const pauseTimeout = 2 * time.Second

// jobControl stops and continues the running commands along with sbx.
type jobControl struct {
	listening sync.Once

	mu       sync.Mutex
	commands []*pausable
}

// pausable is one command's side of job control.
type pausable struct {
	pauses chan bool
	ended  chan struct{}
}

func newPausable() *pausable { return &pausable{pauses: make(chan bool), ended: make(chan struct{})} }

// send reports whether the value was taken. A nil timeout never passes.
func (p *pausable) send(paused bool, timeout <-chan time.Time) bool {
	select {
	case p.pauses <- paused:
		return true
	case <-p.ended:
	case <-timeout:
	}
	return false
}

// add takes in a command that has started.
func (j *jobControl) add(command *pausable) {
	j.listening.Do(j.listen)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.commands = append(j.commands, command)
}

func (j *jobControl) listen() {
	// In its session's first group sbx has no shell to continue it, so the kernel discards Ctrl-Z.
	if session, err := unix.Getsid(0); err != nil || session == syscall.Getpgrp() {
		return
	}
	signals := make(chan os.Signal, signalBacklog)
	signal.Notify(signals, syscall.SIGTSTP, syscall.SIGCONT)
	go func() {
		for received := range signals {
			if received == syscall.SIGTSTP {
				j.suspend(signals)
			}
		}
	}()
}

// suspend returns once sbx and the commands have been stopped and continued.
func (j *jobControl) suspend(signals <-chan os.Signal) {
	j.mu.Lock()
	commands := slices.Clone(j.commands)
	j.mu.Unlock()

	taken := make([]bool, len(commands))
	var pausing sync.WaitGroup
	for i, command := range commands {
		pausing.Go(func() {
			// The second is taken only once the first has left this process.
			if taken[i] = command.send(true, time.After(pauseTimeout)); taken[i] {
				command.send(true, time.After(pauseTimeout))
			}
		})
	}
	pausing.Wait()

	continued := false
	for len(signals) > 0 {
		continued = <-signals == syscall.SIGCONT
	}
	// STOP, since Go cannot give TSTP its default action back.
	if !continued && syscall.Kill(os.Getpid(), syscall.SIGSTOP) == nil {
		for !continued {
			continued = <-signals == syscall.SIGCONT
		}
	}
	for i, command := range commands {
		if taken[i] {
			command.send(false, nil)
		}
	}
}
