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
		l := &lease{expire: func() {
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
