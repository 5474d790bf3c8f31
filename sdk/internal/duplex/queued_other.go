//go:build !linux

package duplex

import "net"

// queued is zero, since only Linux can splice.
func queued(*net.TCPConn) int64 { return 0 }
