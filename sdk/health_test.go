package sdk

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// slowGuest takes an hour over everything.
type slowGuest struct{ Guest }

func (slowGuest) Stat(ctx context.Context, _ StatRequest) (FileInfo, error) {
	return FileInfo{}, Sleep(ctx, time.Hour)
}

func (slowGuest) Survey(ctx context.Context, _ SurveyRequest) (Survey, error) {
	return Survey{}, Sleep(ctx, time.Hour)
}

func (slowGuest) Exec(ctx context.Context, req ExecRequest) (ExecResult, error) {
	req.Started()
	return ExecResult{Reason: ExitNormal}, Sleep(ctx, time.Hour)
}

// icyConn is a guest's end of a connection. While it is frozen, nothing leaves.
type icyConn struct {
	net.Conn
	mu     sync.Mutex
	thawed time.Time
}

func (c *icyConn) freeze(length time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.thawed = time.Now().Add(length)
}

func (c *icyConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	left := time.Until(c.thawed)
	c.mu.Unlock()
	time.Sleep(left)
	return c.Conn.Write(p)
}

func TestGuestThatIsFrozenFailsCallsAndOneThatIsSlowDoesNot(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for seconds")
	}
	type call func(context.Context, Guest, *icyConn) error
	stat := func(ctx context.Context, g Guest, _ *icyConn) error {
		_, err := g.Stat(ctx, StatRequest{Path: "."})
		return err
	}
	survey := func(ctx context.Context, g Guest, _ *icyConn) error {
		_, err := g.Survey(ctx, SurveyRequest{Folders: []string{"."}})
		return err
	}
	freezeOnceStarted := func(signals ...Signal) call {
		return func(ctx context.Context, g Guest, far *icyConn) error {
			sent := make(chan Signal, 1)
			_, err := g.Exec(ctx, ExecRequest{Line: "work", Signals: sent, Started: func() {
				far.freeze(time.Minute)
				for _, signal := range signals {
					sent <- signal
				}
			}})
			return err
		}
	}
	for name, c := range map[string]struct {
		call   call
		frozen time.Duration // from the start
		want   Code
	}{
		"a slow call":         {stat, 0, ""},
		"a slow survey":       {survey, 0, ""},
		"a short freeze":      {stat, guestTimeout / 2, ""},
		"a frozen call":       {stat, time.Minute, CodeUnavailable},
		"a frozen survey":     {survey, time.Minute, CodeUnavailable},
		"a command's start":   {freezeOnceStarted(), time.Minute, CodeUnavailable},
		"a running command":   {freezeOnceStarted(), 0, ""},
		"a signalled command": {freezeOnceStarted(SignalInterrupt), 0, CodeUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				near, pipe := net.Pipe()
				far := &icyConn{Conn: pipe}
				far.freeze(c.frozen)
				sole := &soleConn{streamConn: streamConn{far, far}, closed: make(chan struct{})}
				go func() { _ = ServeGuest(sole, slowGuest{}, func() func() { return func() {} }) }()
				guest, err := DialGuest(near)
				if err != nil {
					t.Fatal(err)
				}
				began := time.Now()
				err = c.call(t.Context(), guest, far)
				if took := time.Since(began); CodeOf(err) != c.want || err != nil && took > guestTimeout+2*time.Second {
					t.Errorf("got %v after %s, want %q", err, took, c.want)
				}
				if err := errors.Join(guest.Close(), pipe.Close()); err != nil {
					t.Error(err)
				}
				time.Sleep(time.Hour) // until the guest has thawed, and ended
			})
		})
	}
}
