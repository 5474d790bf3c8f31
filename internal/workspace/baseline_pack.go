package workspace

import (
	"bufio"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
)

// A pack is its contents end to end; then the digest and size of each; then
// their number and packMagic. Numbers are 32 bits, big-endian. Packs are not
// flushed to disk, so readers check all that they take from one.
const (
	packMagic       = "sbxpack1"
	packSuffix      = ".pack"
	packRecordSize  = sha256.Size + 4
	packTrailerSize = 4 + len(packMagic)
)

// extent is where one content is stored.
type extent struct {
	pack   *os.File
	offset int64
	size   uint32
}

// packWriter makes a pack in dir once there is something to put in it. It keeps
// its first error for finish.
type packWriter struct {
	dir   string
	file  *os.File
	out   *bufio.Writer
	index []byte
	has   map[Digest]bool
	err   error
}

func (p *packWriter) add(sum Digest, content []byte) {
	if p.dir == "" || p.err != nil || len(content) > MaxBaselineFile || p.has[sum] {
		return
	}
	if p.file == nil {
		if p.err = os.MkdirAll(p.dir, 0o700); p.err != nil {
			return
		}
		if p.file, p.err = os.CreateTemp(p.dir, "*.part"); p.err != nil {
			return
		}
		p.out, p.has = bufio.NewWriterSize(p.file, 1<<20), map[Digest]bool{}
	}
	_, p.err = p.out.Write(content)
	p.has[sum] = true
	p.index = binary.BigEndian.AppendUint32(append(p.index, sum[:]...), uint32(len(content)))
}

// finish renames the pack into place, or else removes it.
func (p *packWriter) finish() error {
	if p.file == nil {
		return p.err
	}
	_, _ = p.out.Write(append(binary.BigEndian.AppendUint32(p.index, uint32(len(p.has))), packMagic...)) // Flush reports it
	err := errors.Join(p.out.Flush(), p.file.Close())
	if err == nil {
		err = os.Rename(p.file.Name(), filepath.Join(p.dir, rand.Text()+packSuffix))
	}
	if err != nil {
		_ = os.Remove(p.file.Name())
	}
	return err
}

// indexOf lists the contents of packs, each up to its first damage.
func indexOf(packs []*os.File) map[Digest]extent {
	records, ends, count := make([][]byte, len(packs)), make([]int64, len(packs)), 0
	for i, pack := range packs {
		records[i], ends[i] = readRecords(pack)
		count += len(records[i]) / packRecordSize
	}
	index := make(map[Digest]extent, count)
	for i, pack := range packs {
		var offset int64
		for record := range slices.Chunk(records[i], packRecordSize) {
			size := binary.BigEndian.Uint32(record[sha256.Size:])
			if size > MaxBaselineFile || offset+int64(size) > ends[i] {
				break
			}
			index[Digest(record)] = extent{pack, offset, size}
			offset += int64(size)
		}
	}
	return index
}

// readRecords returns a pack's records, and where they start. One that cannot be read has none.
func readRecords(pack *os.File) (records []byte, start int64) {
	info, err := pack.Stat()
	if err != nil {
		return nil, 0
	}
	var trailer [packTrailerSize]byte
	end := info.Size() - int64(len(trailer))
	if _, err := pack.ReadAt(trailer[:], end); err != nil {
		return nil, 0
	}
	start = end - int64(binary.BigEndian.Uint32(trailer[:]))*packRecordSize
	if string(trailer[4:]) != packMagic || start < 0 {
		return nil, 0
	}
	records = make([]byte, end-start)
	if _, err := pack.ReadAt(records, start); err != nil {
		return nil, 0
	}
	return records, start
}
