package account

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// assumeFileRights changes the calling thread alone.
func assumeFileRights(user Account) error {
	if err := unix.Setgroups(user.groups); err != nil {
		return fmt.Errorf("taking the groups of uid %d: %w", user.UID, err)
	}
	// These calls report no failure, but each returns the value before it.
	_ = unix.Setfsgid(user.GID)
	_ = unix.Setfsuid(user.UID)
	gid, _ := unix.SetfsgidRetGid(user.GID)
	uid, _ := unix.SetfsuidRetUid(user.UID)
	if uid != user.UID || gid != user.GID {
		return fmt.Errorf("the guest may not act as %d:%d; it needs CAP_SETUID and CAP_SETGID", user.UID, user.GID)
	}
	return nil
}
