package guest

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestHoldPutsOffIdling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var expired atomic.Bool
		l := &expiryTimer{expire: func() {
			expired.Store(true)
			runtime.Goexit() // as the real one never returns
		}}
		held, release := context.WithCancel(t.Context())
		if err := errors.Join(l.SetExpiry(held, sdk.Expiry{KeepAlive: time.Second}), l.Hold(held)); err != nil {
			t.Fatal(err)
		}
		<-time.After(time.Hour)
		if expired.Load() {
			t.Fatal("it expired while it was held")
		}
		release()
		<-time.After(2 * time.Second)
		if !expired.Load() {
			t.Fatal("it lives on after the hold")
		}
	})
}

func TestHoldFromAfarTellsSleepFromDeath(t *testing.T) {
	const keepAlive, grace = 10 * time.Second, time.Hour
	for name, c := range map[string]struct{ closesAfter, endsAfter time.Duration }{
		"its holder dies":                  {time.Second, time.Second + keepAlive},
		"it sleeps, and a proxy hangs up":  {time.Minute, grace},
		"it sleeps, and the call is stuck": {2 * grace, grace},
	} {
		synctest.Test(t, func(t *testing.T) {
			expired := make(chan time.Time, 1)
			l := &expiryTimer{expire: func() {
				expired <- time.Now()
				runtime.Goexit()
			}}
			if err := l.SetExpiry(t.Context(), sdk.Expiry{KeepAlive: keepAlive}); err != nil {
				t.Fatal(err)
			}
			earlier, releaseEarlier := context.WithCancel(t.Context())
			l.hold(earlier, grace)
			<-time.After(grace / 2) // a sleep that it wakes from
			last, release := context.WithTimeout(context.Background(), c.closesAfter)
			defer release()
			began := time.Now()
			l.hold(last, grace)
			releaseEarlier()
			if took := (<-expired).Sub(began); took != c.endsAfter {
				t.Errorf("%s: it ended after %s, want %s", name, took, c.endsAfter)
			}
			l.mu.Lock()
			defer l.mu.Unlock()
			l.expiry = sdk.Expiry{}
		})
	}
}
