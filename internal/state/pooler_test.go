package state

import (
	"errors"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

func TestPoolerThatSharesSessionsIsRefused(t *testing.T) {
	for _, settings := range []string{
		"pool_mode = transaction", "pool_mode = statement", "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 2",
	} {
		url := rig.Pooled(t, settings)
		for _, options := range []string{"", "&default_query_exec_mode=exec"} {
			if _, err := Open(t.Context(), t.TempDir(), url+options); err == nil || !strings.Contains(err.Error(), "in session mode") {
				t.Errorf("with %q and %q, got %v", settings, options, err)
			}
		}
	}
}

func TestPoolerInSessionModeKeepsLocks(t *testing.T) {
	// The second store finds the pool full when it tries another connection.
	at := place{home: t.TempDir(), url: rig.Pooled(t, "pool_mode = session", "default_pool_size = 2")}
	first, second, request := open(t, at), open(t, at), LockRequest{Name: InstanceLock(shop)}
	unlock, err := first.Lock(t.Context(), request)
	must(t, err)
	if _, err := second.Lock(t.Context(), request); !errors.As(err, new(*LockedError)) {
		t.Errorf("a lock that is held: %v", err)
	}
	unlock()
	_, err = second.Lock(t.Context(), request)
	must(t, err)
}
