package workspace

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// upload streams entries into the workspace as one archive.
func upload(ctx context.Context, rt sdk.Runtime, dir string, entries []entry, kept *packWriter) error {
	if len(entries) == 0 {
		return nil
	}
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := pack(ctx, writer, dir, entries, kept)
		writer.CloseWithError(err)
		packed <- err
	}()
	err := rt.Upload(ctx, sdk.UploadRequest{Dir: ".", Archive: reader})
	_ = reader.Close()

	// A fault on this side reaches the sandbox only as a cut archive.
	if packErr := <-packed; packErr != nil && (err == nil || !errors.Is(packErr, io.ErrClosedPipe)) {
		err = packErr
	}
	if err != nil {
		return fmt.Errorf("copying files into the workspace: %w", err)
	}
	return nil
}

func pack(ctx context.Context, w io.Writer, dir string, entries []entry, kept *packWriter) error {
	files := source{dir: dir, kept: kept}
	defer files.close()
	buffered := bufio.NewWriterSize(w, 2*bufferSize)
	archive := tar.NewWriter(buffered)
	now := time.Now()
	for i := range entries {
		e := &entries[i]
		header := &tar.Header{Name: e.path, Mode: int64(e.mode), ModTime: now, Format: tar.FormatPAX}
		if e.hasModTime() {
			header.ModTime = time.Unix(0, e.mtime)
		}
		switch e.kind {
		case kindFile:
			header.Typeflag, header.Size = tar.TypeReg, e.size
		case kindLink:
			header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, e.target, 0o777
		case kindFolder:
			header.Typeflag, header.Name = tar.TypeDir, e.path+"/"
		}
		err := archive.WriteHeader(header)
		if err == nil && e.kind == kindFile {
			err = files.copy(ctx, archive, e)
		}
		if err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}
