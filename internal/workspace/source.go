package workspace

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// source reads the content of entries from the folder that was scanned. It
// opens that only if an entry needs it, and follows no link below it.
type source struct {
	dir  string
	kept *packWriter

	// open leads from dir down to the latest file, for its neighbours.
	open  []sourceFolder
	whole []byte // room for a file that the baseline keeps
}

type sourceFolder struct {
	descriptor
	prefix string // its path and a slash; empty for the top
}

var errChanged = errors.New("changed")

// copy writes an entry's content, and fails unless it is what was scanned.
func (s *source) copy(ctx context.Context, w io.Writer, e *entry) (err error) {
	if e.overlay != nil {
		err = copyOverlay(ctx, w, e)
	} else {
		err = s.copyFile(ctx, w, e)
	}
	switch {
	case err == nil:
		return nil
	case isMissing(err), errors.Is(err, errChanged), errors.Is(err, errNotRegular), errors.Is(err, unix.ELOOP), errors.Is(err, tar.ErrWriteTooLong):
		return fmt.Errorf("%s changed while being copied; run it again", e.path)
	default:
		return fmt.Errorf("%s: %w", e.path, err)
	}
}

func copyOverlay(ctx context.Context, w io.Writer, e *entry) error {
	if e.overlay.Source == "" {
		return copyVerified(ctx, w, strings.NewReader(e.overlay.Content), e.digest)
	}
	file, _, err := openRegular(os.OpenFile, e.overlay.Source)
	if err != nil {
		return err
	}
	defer file.Close()
	return copyVerified(ctx, w, file, e.digest)
}

func copyVerified(ctx context.Context, w io.Writer, r io.Reader, want digest) error {
	sum, _, err := copyHashed(ctx, w, r)
	if err == nil && sum != want {
		return errChanged
	}
	return err
}

func (s *source) copyFile(ctx context.Context, w io.Writer, e *entry) error {
	prefix, name := path.Split(e.path)
	parent, err := s.enter(prefix)
	if err != nil {
		return err
	}
	file, err := parent.open(name, 0)
	if err != nil {
		return err
	}
	defer file.close()
	var stat unix.Stat_t
	switch err := unix.Fstat(int(file), &stat); {
	case err != nil:
		return err
	case stat.Mode&unix.S_IFMT != unix.S_IFREG:
		return errNotRegular
	case e.size < 0 || e.size > maxBaselineFile:
		return copyVerified(ctx, w, file, e.digest)
	}

	if s.whole == nil {
		s.whole = make([]byte, maxBaselineFile+1)
	}
	content, err := readExpecting(file, s.whole, e.size)
	if err != nil {
		return err
	}
	if sha256.Sum256(content) != e.digest {
		return errChanged
	}
	s.kept.add(e.digest, content)
	if _, err := w.Write(content); err != nil {
		return err
	}
	return ctx.Err()
}

// enter returns the folder with this prefix, valid until the next call.
func (s *source) enter(prefix string) (descriptor, error) {
	if len(s.open) == 0 {
		top, err := openFolder(s.dir)
		if err != nil {
			return 0, err
		}
		s.open = append(s.open, sourceFolder{descriptor: top})
	}
	for {
		last := s.open[len(s.open)-1]
		rest, below := strings.CutPrefix(prefix, last.prefix)
		switch {
		case !below:
			last.close()
			s.open = s.open[:len(s.open)-1]
		case rest == "":
			return last.descriptor, nil
		default:
			name, _, _ := strings.Cut(rest, "/")
			next, err := last.open(name, unix.O_DIRECTORY)
			if err != nil {
				return 0, err
			}
			s.open = append(s.open, sourceFolder{next, prefix[:len(last.prefix)+len(name)+1]})
		}
	}
}

func (s *source) close() {
	for _, folder := range s.open {
		folder.close()
	}
}
