package sdk

import (
	"testing"
	"time"
)

func TestStampVouchesOnlyForWhatHasSettled(t *testing.T) {
	fine, coarse := time.Unix(1000, 1), time.Unix(1000, 0)
	for _, c := range []struct {
		changed time.Time
		age     time.Duration
		stamped bool
	}{
		{fine, -time.Hour, false},
		{fine, 10 * time.Millisecond, false},
		{fine, 30 * time.Millisecond, true},
		{coarse, time.Second, false},
		{coarse, 3 * time.Second, true},
		{time.Unix(0, 0), time.Hour, false},
	} {
		if stamp := (FileStatus{Inode: 1, Changed: c.changed}).Stamp(c.changed.Add(c.age)); (stamp != 0) != c.stamped {
			t.Errorf("%s after a change at %s, the stamp is %d", c.age, c.changed, stamp)
		}
	}
}
