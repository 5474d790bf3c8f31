package sdk

import (
	"crypto/sha256"
	"encoding/binary"
	"time"
)

// FileStatus is what stat(2) says of a regular file. It leaves out the device,
// whose number may differ each time that a sandbox's files are mounted.
type FileStatus struct {
	Inode             uint64
	Size              int64
	Modified, Changed time.Time // mtime and ctime
}

// Stamp returns a [FileInfo.Stamp]. now is the time on the sandbox's clock just before
// the status was read. The stamp is zero for a file that changed so recently that
// another write could get the same timestamp.
func (s FileStatus) Stamp(now time.Time) uint64 {
	tick := 20 * time.Millisecond
	if s.Changed.Nanosecond() == 0 {
		tick = 2 * time.Second // the file system may have a resolution of 1 or 2 seconds
	}
	if s.Changed.Unix() <= 0 || !s.Changed.Before(now.Add(-tick)) {
		return 0
	}
	fields := make([]byte, 0, 5*8)
	for _, field := range [...]int64{int64(s.Inode), s.Size, s.Modified.Unix(), int64(s.Modified.Nanosecond()), s.Changed.UnixNano()} {
		fields = binary.LittleEndian.AppendUint64(fields, uint64(field))
	}
	digest := sha256.Sum256(fields)
	return binary.LittleEndian.Uint64(digest[:])
}
