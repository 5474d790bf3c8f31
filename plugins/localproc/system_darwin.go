package localproc

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

const (
	stopSignal  = unix.SIGXCPU
	defaultLang = "en_US.UTF-8"
)

// RunIfRequested does nothing on macOS, where sandboxes have no init stage.
func RunIfRequested() {}

// LeaveProfile does nothing on macOS, which has no AppArmor.
func LeaveProfile() {}

// FindRepair finds none on macOS.
func FindRepair(context.Context) (*Repair, error) { return nil, nil }

func probeConfinement(context.Context, string) confinement {
	absent := sdk.Unsupported("macOS has no namespaces to confine processes with", unconfinedFix)
	return confinement{namespaces: absent, levels: absent}
}

func (*stage) confine(box, boxSpec, view, string, guest.Config) error {
	return sdk.Errorf(sdk.CodeUnsupported, "macOS has no namespaces to confine processes with; %s", unconfinedFix)
}

func (*backend) startInScope(context.Context, box, hostfs.Hold, boxSpec) error {
	return errors.ErrUnsupported
}

func probeLimits() map[sdk.Capability]sdk.Support       { return nil }
func (box) hasForeignListener(uint16, boxSpec) bool     { return false }
func probeNAT(context.Context) error                    { return errors.ErrUnsupported }
func checkLimits(context.Context, boxSpec) error        { return nil }
func needsScope(boxSpec) bool                           { return false }
func (box) removeCgroups(context.Context) error         { return nil }
func (box) removeUnlistedCgroups(context.Context) error { return nil }
func idsInUse() []string                                { return nil }
func chownToSandbox(string, isolation) error            { return nil }
func chownCache(string) error                           { return nil }
func checkShared(boxSpec, view) error                   { return nil }
func mountSupport() sdk.Support                         { return sdk.Support{} }
func confinementWarnings(boxSpec) []string              { return nil }

// process is a pid, with a kqueue that reports its exit.
type process struct {
	pid, queue int
	ended      bool
}

// openProcess returns nil if there is no such process.
func openProcess(pid int) (*process, error) {
	queue, err := unix.Kqueue()
	if err != nil {
		return nil, err
	}
	exit := unix.Kevent_t{Ident: uint64(pid), Filter: unix.EVFILT_PROC, Flags: unix.EV_ADD, Fflags: unix.NOTE_EXIT}
	if _, err := unix.Kevent(queue, []unix.Kevent_t{exit}, nil, nil); err != nil {
		_ = unix.Close(queue)
		if errors.Is(err, unix.ESRCH) {
			return nil, nil
		}
		return nil, err
	}
	return &process{pid: pid, queue: queue}, nil
}

func (p *process) close() { _ = unix.Close(p.queue) }

func (p *process) endsWithin(timeout time.Duration) bool {
	if !p.ended {
		limit := unix.NsecToTimespec(timeout.Nanoseconds())
		events, _ := unix.Kevent(p.queue, nil, make([]unix.Kevent_t, 1), &limit)
		p.ended = events > 0
	}
	return p.ended
}

// signal succeeds if the process has ended.
func (p *process) signal(number unix.Signal) error {
	if p.endsWithin(0) {
		return nil
	}
	if err := unix.Kill(p.pid, number); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// wait returns once the process has ended.
func (p *process) wait(ctx context.Context) error {
	for !p.endsWithin(250 * time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}
