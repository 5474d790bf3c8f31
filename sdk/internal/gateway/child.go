package gateway

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk/internal/inherited"
)

// startTimeout bounds the wait for a sandbox, which is not trusted to answer.
const startTimeout = 30 * time.Second

// Child is the side of [Lock.Launch] that becomes the gateway.
type Child struct {
	starting sync.Once // done once it has reported, or has given up
}

// Begin reads what Launch was given. Until [Child.Ready], the process exits if
// its parent goes away or too much time passes.
func Begin(input any) (*Child, error) {
	c := &Child{}
	_ = os.Unsetenv(Variable) // the name is valid
	hideEnvironment()
	unix.CloseOnExec(reportFD)
	unix.CloseOnExec(holdFD)
	inherited.Close()
	if err := json.NewDecoder(os.Stdin).Decode(input); err != nil {
		return nil, fmt.Errorf("reading the gateway's input: %w; %s is only for a plugin to set", err, Variable)
	}
	giveUp := func() { c.starting.Do(func() { os.Exit(1) }) }
	timeout := time.AfterFunc(startTimeout, giveUp)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		timeout.Stop()
		giveUp()
	}()
	return c, nil
}

// Ready answers Launch, and releases this process's share of the folder's lock.
func (c *Child) Ready(report []byte) {
	c.starting.Do(func() {
		_ = unix.Close(holdFD)
		_, _ = unix.Write(reportFD, report) // if the parent has died, the lock file shows that this process runs
		_ = unix.Close(reportFD)
	})
}

// Exit ends the process. If it was not yet ready, Launch gets the report once
// it is gone.
func (c *Child) Exit(report []byte) {
	c.starting.Do(func() {
		_, _ = unix.Write(reportFD, report) // the parent may have died
		os.Exit(1)
	})
	os.Exit(0)
}

// markRunning locks the gateway's lock file until this process exits. That tells others
// that it is serving, so its ports must be open by then.
func (f Folder) markRunning() error {
	// A bare descriptor, which no finaliser can close.
	fd, err := unix.Open(f.path(lockFile), unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err == nil {
		err = unix.FcntlFlock(uintptr(fd), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	}
	if err == nil {
		err = f.Postpone(time.Now()) // what was postponed was an earlier gateway's restart
	}
	if err != nil {
		return fmt.Errorf("locking %s: %w", f.path(lockFile), err)
	}
	return nil
}

// hideEnvironment blanks the copy of the environment that Linux shows in
// process lists; Go has its own. The backend may need sbx's variables, but
// some are secrets, and a gateway outlives the command that was given them.
func hideEnvironment() {
	const startField, firstAfterName = 50, 3 // see proc_pid_stat(5)
	stat, _ := os.ReadFile("/proc/self/stat")
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) < startField-firstAfterName+2 {
		return
	}
	start, _ := strconv.ParseInt(fields[startField-firstAfterName], 10, 64)
	end, _ := strconv.ParseInt(fields[startField-firstAfterName+1], 10, 64)
	memory, err := os.OpenFile("/proc/self/mem", os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer memory.Close()
	if start > 0 && end > start {
		_, _ = memory.WriteAt(make([]byte, end-start), start)
	}
}
