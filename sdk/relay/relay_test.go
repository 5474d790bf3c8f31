package relay

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

var ref = sdk.Ref{ID: "id", Owner: "owner"}

// source opens relays to itself, and counts them.
type source struct {
	sdk.GuestClient
	idle           time.Duration
	ended          chan struct{}
	opened, closed atomic.Int32
}

func (s *source) Close() error {
	s.closed.Add(1)
	return nil
}

func (s *source) open() (Relay, error) {
	s.opened.Add(1)
	s.ended = make(chan struct{})
	return Relay{Guest: s, Ended: s.ended, IdleTimeout: s.idle}, nil
}

func (s *source) use(t *testing.T, pool *Pool) sdk.GuestClient {
	t.Helper()
	guest, err := pool.Get(t.Context(), ref, s.open)
	if err != nil {
		t.Fatal(err)
	}
	return guest
}

// want lets an hour of the test's fake time pass first.
func (s *source) want(t *testing.T, opened, closed int32) {
	t.Helper()
	<-time.After(time.Hour)
	if s.opened.Load() != opened || s.closed.Load() != closed {
		t.Errorf("opened %d and closed %d, want %d and %d", s.opened.Load(), s.closed.Load(), opened, closed)
	}
}

func TestRelayIsClosedOnceIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, s := &Pool{}, &source{idle: time.Second}
		_ = s.use(t, pool).Close()
		held := s.use(t, pool)
		s.want(t, 1, 0)
		_ = held.Close()
		s.want(t, 1, 1)
		s.use(t, pool)
		pool.Forget(ref)
		s.use(t, pool)
		s.want(t, 3, 1)
	})
}

func TestRelayWithoutIdleTimeoutIsKeptUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, s := &Pool{}, &source{}
		_ = s.use(t, pool).Close()
		s.want(t, 1, 0)
		close(s.ended)
		s.use(t, pool)
		close(s.ended)
		s.want(t, 2, 2)
	})
}

func TestConcurrentCallersShareAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, began, failure := &Pool{}, time.Now(), errors.New("no answer")
		var callers sync.WaitGroup
		for range 5 {
			callers.Go(func() {
				_, err := pool.Get(t.Context(), ref, func() (Relay, error) {
					<-time.After(time.Minute)
					return Relay{}, failure
				})
				if !errors.Is(err, failure) || time.Since(began) != time.Minute {
					t.Errorf("got %v after %s, want the failure after a minute", err, time.Since(began))
				}
			})
		}
		callers.Wait()
	})
}

func TestOneCallersCancellationDoesNotFailAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, s := &Pool{}, &source{idle: time.Second}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go func() {
			_, _ = pool.Get(ctx, ref, func() (Relay, error) {
				<-ctx.Done()
				return Relay{}, ctx.Err()
			})
		}()
		synctest.Wait()
		s.use(t, pool)
		s.want(t, 1, 0)
	})
}
