package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/account"
)

// copyFiles puts files into a container that has not started, and gives them to its user.
func (e *engine) copyFiles(ctx context.Context, id, user string, files []sdk.ServiceFile) error {
	if len(files) == 0 {
		return nil
	}
	var owner account.Account
	if user != "" {
		// The start reports a user that the image lacks.
		owner, _ = account.In(user, e.textIn(ctx, id, "/etc/passwd"), e.textIn(ctx, id, "/etc/group"))
	}
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := packFiles(writer, files, owner)
		packed <- err
		writer.CloseWithError(err)
	}()
	err := e.CopyToContainer(ctx, id, "/", reader, container.CopyToContainerOptions{})
	select {
	case failure := <-packed:
		if failure != nil {
			return sdk.Errorf(sdk.CodeInvalid, "reading its files: %w", failure)
		}
	default:
	}
	return cmp.Or(e.Wrap(err, "copying its files in"), reader.Close())
}

// textIn is the content of a container's small file, or "".
func (e *engine) textIn(ctx context.Context, id, name string) string {
	content, _, err := e.CopyFromContainer(ctx, id, name)
	if err != nil {
		return ""
	}
	defer content.Close()
	archive := tar.NewReader(content)
	if _, err := archive.Next(); err != nil {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(archive, 4<<20))
	return string(text)
}

func packFiles(to io.Writer, files []sdk.ServiceFile, owner account.Account) error {
	archive, now := tar.NewWriter(to), time.Now().Truncate(time.Second)
	for _, file := range files {
		header := &tar.Header{Name: strings.TrimPrefix(file.Path, "/"), Mode: int64(file.Mode.Perm()), Uid: owner.UID, Gid: owner.GID, ModTime: now}
		if err := packFile(archive, header, file); err != nil {
			return err
		}
	}
	return archive.Close()
}

func packFile(archive *tar.Writer, header *tar.Header, file sdk.ServiceFile) error {
	var content io.Reader = strings.NewReader("")
	switch {
	case file.Mode.IsDir():
		header.Typeflag = tar.TypeDir
	case file.Mode&fs.ModeSymlink != 0:
		header.Typeflag, header.Linkname = tar.TypeSymlink, file.Content
	case file.Source == "":
		content, header.Size = strings.NewReader(file.Content), int64(len(file.Content))
	default:
		source, err := os.Open(file.Source)
		if err != nil {
			return err
		}
		defer source.Close()
		info, err := source.Stat()
		if err != nil {
			return err
		}
		content, header.Size = source, info.Size()
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.CopyN(archive, content, header.Size)
	return err
}
