package guest

import (
	"os"
	"syscall"
)

// growPipe does nothing: macOS sizes pipes by itself.
func growPipe(int, int) {}

// queued returns zero, since a pipe on macOS holds no more than maxUncounted.
func queued(int) int { return 0 }

// isKernelFile is false, since macOS has no such file systems.
func isKernelFile(*os.File) bool { return false }

// openWithoutLinks opens a folder whose absolute path has no link.
func openWithoutLinks(dir string) (*os.File, error) {
	const noFollowAny = 0x20000000 // O_NOFOLLOW_ANY, in sys/fcntl.h
	return os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|noFollowAny, 0)
}
