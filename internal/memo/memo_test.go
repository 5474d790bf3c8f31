package memo_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sbx-provisioner/sbx/internal/memo"
)

func TestAFailureIsSharedAndThenRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const outage = 5 * time.Second
		var m memo.Map[string, int]
		tries, down := 0, errors.New("down")
		open := func() (int, error) {
			if tries++; tries > 1 {
				return 42, nil
			}
			<-time.After(outage)
			return 0, down
		}
		for range 1000 {
			if _, err := m.Get("state", open); !errors.Is(err, down) {
				t.Fatalf("got %v after %d tries, want the first failure", err, tries)
			}
		}
		for range 2 {
			<-time.After(outage)
			if value, err := m.Get("state", open); value != 42 || err != nil || tries != 2 {
				t.Fatalf("got %d, %v after %d tries, want 42 from the second", value, err, tries)
			}
		}
	})
}

func TestACancellationIsNotShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m memo.Map[string, int]
		_, _ = m.Get("state", func() (int, error) {
			<-time.After(time.Minute)
			return 0, context.Canceled
		})
		if value, err := m.Get("state", func() (int, error) { return 42, nil }); value != 42 || err != nil {
			t.Errorf("got %d, %v", value, err)
		}
	})
}
