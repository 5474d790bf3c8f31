package hostfs

import (
	"errors"
	"io/fs"
	"os"
)

// Moved reports whether the folder that was at one path may now be at another:
// nothing is left at the first, or only a link to the second.
func Moved(from, to string) bool {
	now, err := os.Stat(to)
	if from == "" || err != nil {
		return false
	}
	left, err := os.Stat(from)
	return errors.Is(err, fs.ErrNotExist) || err == nil && os.SameFile(left, now)
}
