package localproc

import (
	"bytes"
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
)

// A sandbox gets copies of the hidden files that /etc links to, such as resolv.conf. A mount of the
// file itself would stay with the old one when the host replaces it, and a mount of its folder
// would show the sockets there. A copy is named by the escaped path of its original.

// refreshLinked brings the copies up to date. One that cannot be written keeps its content.
func (x box) refreshLinked() {
	copies, _ := os.ReadDir(x.path(linkedDir)) // only a sandbox in namespaces has any
	for _, entry := range copies {
		original, _ := url.PathUnescape(entry.Name())
		if _, links, err := resolve(original); err != nil || len(links) > 0 {
			continue
		}
		name := filepath.Join(x.path(linkedDir), entry.Name())
		old, _ := os.ReadFile(name)
		if content, ok := readPublic(original); ok && !bytes.Equal(content, old) {
			_ = overwrite(name, content)
		}
	}
}

// overwrite keeps the file that is mounted, and never leaves it empty for a moment.
func overwrite(name string, content []byte) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Truncate(int64(len(content))), file.Chmod(0o644), file.Close())
}

// readPublic reads a regular file of up to 1 MiB that every user may read.
func readPublic(path string) (content []byte, ok bool) {
	const limit = 1 << 20
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Mode()&0o004 == 0 || info.Size() > limit {
		return nil, false
	}
	content, err = io.ReadAll(io.LimitReader(file, limit))
	return content, err == nil
}
