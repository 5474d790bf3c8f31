package subcommand

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"
)

// Top is the owner and the mode of a volume's own folder.
type Top struct{ UID, GID, Mode uint32 }

func topOf(dir string) (Top, error) {
	var stat unix.Stat_t
	err := unix.Stat(dir, &stat)
	return Top{stat.Uid, stat.Gid, uint32(stat.Mode & 0o7777)}, err //nolint:unconvert // its type depends on the system
}

// IsNew reports whether the folder is as an engine makes it.
func (t Top) IsNew() bool { return t == Top{Mode: 0o755} }

// SetTops changes those of the folders that are still new.
func SetTops(tops map[string]Top) error {
	for dir, want := range tops {
		now, err := topOf(dir)
		if err == nil && now.IsNew() {
			err = cmp.Or(unix.Chown(dir, int(want.UID), int(want.GID)), unix.Chmod(dir, want.Mode))
		}
		if err != nil {
			return fmt.Errorf("giving %s its owner and mode: %w", dir, err)
		}
	}
	return nil
}
