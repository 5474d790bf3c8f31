package workspace

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
)

// stampsFile is a manifest of the sandbox's files as they were last seen, with their
// stamps, and then its checksum. Like git's index it only saves hashing, so it may be
// missing or damaged.
const stampsFile = "stamps"

// SaveStamps remembers the digests of a sandbox's files, if the baseline exists.
func (b Baseline) SaveStamps(found Manifest) error {
	data := found.Encode()
	return atomicfile.WriteCache(filepath.Join(b.Dir, stampsFile), binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

// RecallDigests fills in the digests of the files whose stamps are as they were saved.
func (b Baseline) RecallDigests(found Manifest) {
	data, err := os.ReadFile(filepath.Join(b.Dir, stampsFile))
	end := len(data) - crc32.Size
	if b.Dir == "" || err != nil || end <= 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return
	}
	d, count, _ := newDecoder(data[:end]) // another format has no entries
	for rest := found.Entries; count > 0 && d.next(); count-- {
		for len(rest) > 0 && rest[0].Path < d.entry.Path {
			rest = rest[1:]
		}
		if seen := &d.entry; len(rest) > 0 && rest[0].Path == seen.Path && seen.ChangeTime != 0 && rest[0].ChangeTime == seen.ChangeTime {
			rest[0].Digest = seen.Digest
		}
	}
}
