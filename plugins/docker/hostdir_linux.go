package docker

import "golang.org/x/sys/unix"

const openPathOnly = unix.O_PATH
