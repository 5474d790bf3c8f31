package guest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk"
)

// maxInMemory is how much content a write holds without a spool file.
const maxInMemory = 1 << 20

var errKernelFile = sdk.Errorf(sdk.CodeDenied, "it is a file of the kernel; write to it with a command")

// overwriting keeps two writes to one file from mixing their content.
var overwriting sync.Mutex

func (s *server) WriteFile(ctx context.Context, req sdk.WriteRequest) error {
	if req.Content == nil {
		req.Content = strings.NewReader("")
	}
	err := s.at(req.Path, followAll, func(p place) error {
		if err := s.checkWritable(p); err != nil {
			return err
		}
		file, err := openRegular(p, os.O_WRONLY)
		if errors.Is(err, fs.ErrNotExist) {
			return s.create(ctx, p, req)
		}
		if err != nil {
			return err
		}
		return cmp.Or(s.writeInPlace(ctx, p, file, req), file.Close())
	})
	return fileError("writing", req.Path, err)
}

// create gives a new file its name only once it is complete.
func (s *server) create(ctx context.Context, p place, req sdk.WriteRequest) error {
	defer s.children.gate.enter()()
	if err := p.root.MkdirAll(filepath.Dir(p.name), 0o755); err != nil {
		return err
	}
	file, temporary, err := createBeside(p)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, req.Content)
	if err = errors.Join(err, file.Chmod(cmp.Or(req.Mode.Perm(), 0o644)), file.Close(), ctx.Err()); err == nil {
		err = p.root.Rename(temporary, p.name)
	}
	if err != nil {
		_ = p.root.Remove(temporary)
	}
	return err
}

func createBeside(p place) (file *os.File, name string, err error) {
	name = filepath.Join(filepath.Dir(p.name), temporaryName())
	file, err = p.root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	return file, name, err
}

// writeInPlace touches the file only once all the content has arrived.
func (s *server) writeInPlace(ctx context.Context, p place, file *os.File, req sdk.WriteRequest) error {
	// The guest may change its own process and the sandbox's limits there, and commands may not.
	if isKernelFile(file) {
		return errKernelFile
	}
	var head bytes.Buffer
	size, err := head.ReadFrom(io.LimitReader(req.Content, maxInMemory))
	if err != nil {
		return err
	}
	var content io.ReadSeeker = bytes.NewReader(head.Bytes())
	if size == maxInMemory {
		spool, err := s.newSpool(p)
		if err != nil {
			return err
		}
		defer spool.Close()
		if size, err = io.Copy(spool, io.MultiReader(&head, req.Content)); err != nil {
			return err
		}
		content = spool
	}

	defer s.children.gate.enter()()
	overwriting.Lock()
	defer overwriting.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	old, err := file.Stat()
	if err != nil {
		return err
	}
	// First, and only if it differs, since only the owner may.
	if mode := req.Mode.Perm(); mode != 0 && mode != old.Mode().Perm() {
		if err := file.Chmod(mode); err != nil {
			return err
		}
	}
	return overwrite(file, old.Size(), content, size)
}

// newSpool returns a file with no name. A writable file's folder may be closed to its user.
func (s *server) newSpool(p place) (*os.File, error) {
	defer s.children.gate.enter()()
	file, name, err := createBeside(p)
	if err == nil {
		return file, p.root.Remove(name)
	}
	for _, dir := range []string{"/var/tmp", "/tmp", s.workspace} {
		if file, err := os.CreateTemp(dir, ".sbx-"); err == nil {
			return file, os.Remove(file.Name())
		}
	}
	return nil, err
}

// overwrite writes the part beyond the old end first, so that a full disk leaves the old content.
func overwrite(file *os.File, oldSize int64, content io.ReadSeeker, size int64) error {
	copyRange := func(start, end int64) error {
		_, fromErr := content.Seek(start, io.SeekStart)
		_, toErr := file.Seek(start, io.SeekStart)
		if err := cmp.Or(fromErr, toErr); err != nil {
			return err
		}
		_, err := io.CopyN(file, content, end-start)
		return err
	}
	if size > oldSize {
		if err := copyRange(oldSize, size); err != nil {
			return errors.Join(err, file.Truncate(oldSize))
		}
	}
	if err := copyRange(0, min(oldSize, size)); err != nil {
		return err
	}
	return file.Truncate(size)
}
