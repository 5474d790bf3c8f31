package rig

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// The rig's images. No registry has them.
const (
	// Busybox has a static busybox with its applets, the users root and nobody, and /tmp.
	Busybox = "sbx.test/busybox:latest"
	// Debian has bash, python3, curl, git and CA certificates. It is large, so an
	// engine has it only once a test names it: rig.Docker(t, rig.Debian).
	Debian = "sbx.test/debian:latest"
	// Empty has no file at all.
	Empty = "sbx.test/empty:latest"
)

// openImage returns an image's files as a tar stream, and its settings as Dockerfile lines.
func openImage(image, debianTar string) (archive io.ReadCloser, changes []string, err error) {
	const path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	var buffer bytes.Buffer
	switch image {
	case Busybox:
		err = writeBusybox(&buffer, 0o644, func(*tar.Writer) error { return nil })
		return io.NopCloser(&buffer), []string{path, `CMD ["sh"]`}, err
	case pauseImage:
		err = writeBusybox(&buffer, 0o644, func(*tar.Writer) error { return nil })
		return io.NopCloser(&buffer), []string{path, `ENTRYPOINT ["sh", "-c", "while :; do sleep 1000000 & wait; done"]`}, err
	case Debian:
		archive, err = os.Open(debianTar)
		return archive, []string{path, `CMD ["bash"]`}, err
	case PostgresImage, RedisImage, MySQLImage:
		return openServerImage(image)
	case System:
		err = writeSystem(&buffer)
		return io.NopCloser(&buffer), []string{path}, err
	case Empty:
		err = tar.NewWriter(&buffer).Close()
		return io.NopCloser(&buffer), nil, err
	default:
		return nil, nil, errors.New("the rig has no such image")
	}
}

// writeBusybox writes the files of [Busybox], and then those that more adds.
func writeBusybox(w io.Writer, passwdMode int64, more func(*tar.Writer) error) error {
	path, err := exec.LookPath("busybox")
	if err != nil || !isStatic(path) {
		return errors.New("busybox-static is not installed")
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	applets, err := exec.Command(path, "--list").Output()
	if err != nil {
		return fmt.Errorf("listing busybox's applets: %w", err)
	}

	archive := tar.NewWriter(w)
	add := func(header tar.Header, content []byte) {
		header.Size = int64(len(content))
		err = errors.Join(err, archive.WriteHeader(&header))
		_, failure := archive.Write(content)
		err = errors.Join(err, failure)
	}
	for _, name := range []string{"bin/", "etc/", "home/", "usr/", "usr/bin/", "var/"} {
		add(tar.Header{Name: name, Mode: 0o755}, nil)
	}
	add(tar.Header{Name: "root/", Mode: 0o700}, nil)
	add(tar.Header{Name: "tmp/", Mode: 0o1777}, nil)
	add(tar.Header{Name: "etc/passwd", Mode: passwdMode}, []byte("root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/home:/bin/false\n"))
	add(tar.Header{Name: "etc/group", Mode: 0o644}, []byte("root:x:0:\nnogroup:x:65534:\n"))
	add(tar.Header{Name: "bin/busybox", Mode: 0o755}, program)
	add(tar.Header{Name: "usr/bin/env", Typeflag: tar.TypeSymlink, Linkname: "../../bin/busybox", Mode: 0o777}, nil)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			add(tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox", Mode: 0o777}, nil)
		}
	}
	return errors.Join(err, more(archive), archive.Close())
}

func isStatic(path string) bool {
	program, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer program.Close()
	return program.Section(".interp") == nil
}
