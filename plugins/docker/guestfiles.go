package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/rand"
	"debug/elf"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// Names in the guest's volume.
const (
	currentLink = "current"
	guestName   = "sbx"
	loaderName  = "loader"
)

// guestProgram is an executable that can be the guest on some engine.
type guestProgram guest.Program

func (g guestProgram) volume() string { return "sbx-guest-" + g.Digest }

// command starts the program in a container, whatever C library its image has.
func (g guestProgram) command() []string {
	dir := path.Join(guestPath, currentLink)
	if g.Loader == "" {
		return []string{path.Join(dir, guestName)}
	}
	return []string{path.Join(dir, loaderName), "--library-path", dir, path.Join(dir, guestName)}
}

// pack writes the volume's contents. They go into a folder that nobody else
// writes to, and the link to it comes last, so a partial copy is never used.
func (g guestProgram) pack(w io.Writer) error {
	files := map[string]string{}
	if g.Loader != "" {
		var err error
		if files, err = loadedLibraries(); err != nil {
			return fmt.Errorf("finding sbx's own libraries: %w", err)
		}
		files[loaderName] = g.Loader
	}
	files[guestName] = g.Path

	archive, dir := tar.NewWriter(w), rand.Text()[:8]
	if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755}); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := addProgram(archive, dir+"/"+name, files[name]); err != nil {
			return err
		}
	}
	return cmp.Or(archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: currentLink, Linkname: dir, Mode: 0o777}), archive.Close())
}

func addProgram(archive *tar.Writer, name, source string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return addFile(archive, tar.Header{Name: name, Mode: 0o755, Size: info.Size()}, file)
}

// loadedLibraries returns the files that the loader found for this process, by
// the names that it looks for.
func loadedLibraries() (map[string]string, error) {
	mappings, err := os.ReadFile("/proc/self/maps")
	libraries := map[string]string{}
	for line := range strings.Lines(string(mappings)) {
		before, file, named := strings.Cut(strings.TrimSuffix(strings.TrimSpace(line), " (deleted)"), " /")
		if !named || !strings.Contains(before, " r-xp ") {
			continue
		}
		library, err := elf.Open("/" + file)
		if err != nil {
			continue // the executable itself may be gone
		}
		if names, _ := library.DynString(elf.DT_SONAME); len(names) > 0 {
			libraries[names[0]] = "/" + file
		}
		_ = library.Close()
	}
	return libraries, err
}

func guestLabels(res reservation) map[string]string {
	return map[string]string{labelOwner: res.ref.Owner, labelRole: roleGuest}
}

func (g guestProgram) mount(res reservation, readOnly bool) mount.Mount {
	return mount.Mount{Type: mount.TypeVolume, Source: g.volume(), Target: guestPath, ReadOnly: readOnly, VolumeOptions: &mount.VolumeOptions{
		NoCopy: true, Labels: guestLabels(res),
	}}
}

// provideGuest fills the guest's volume if the engine has none. One that exists
// is assumed to be complete until a container fails to start from it.
func (b *backend) provideGuest(ctx context.Context, e *engine, res reservation, program guestProgram) error {
	if b.guestSeen.Load() {
		return nil
	}
	_, err := e.VolumeInspect(ctx, program.volume())
	if errdefs.IsNotFound(err) {
		return b.fillGuest(ctx, e, res, program)
	}
	b.guestSeen.Store(err == nil)
	return e.Wrap(err, "looking for the guest's volume")
}

// isGuestMissing reports whether a start failed because the guest's volume is still
// being filled, or filling it was interrupted.
func isGuestMissing(err error) bool { return dockerclient.Mentions(err, guestPath+"/"+currentLink) }

func (b *backend) fillGuest(ctx context.Context, e *engine, res reservation, program guestProgram) error {
	_, err := e.VolumeCreate(ctx, volume.CreateOptions{Name: program.volume(), Labels: guestLabels(res)})
	if err != nil && !dockerclient.IsVolumeExists(err) {
		return e.Wrap(err, "making the guest's volume")
	}
	asked := time.Now()
	filled := func() bool { return b.guestChecked.After(asked) }
	return b.withHelper(ctx, e, helper{reservation: res, mounts: []mount.Mount{program.mount(res, false)}}, filled, func(id string) error {
		_, err := e.ContainerStatPath(ctx, id, path.Join(guestPath, currentLink, guestName))
		if err != nil {
			archive, packing := io.Pipe()
			defer archive.Close()
			go func() { packing.CloseWithError(program.pack(packing)) }()
			err = e.CopyToContainer(ctx, id, guestPath, archive, container.CopyToContainerOptions{})
		}
		if err == nil {
			b.guestChecked = time.Now()
		}
		return e.Wrap(err, "copying the guest to the engine")
	})
}

// guest finds the program for the engine's architecture. It runs natively even in an
// emulated image of another platform.
func (e *engine) guest(ctx context.Context) (guestProgram, error) {
	info, err := e.CachedInfo(ctx, false)
	if err != nil {
		return guestProgram{}, err
	}
	program, err := guest.FindProgram(guest.Architecture(info.Architecture))
	return guestProgram(program), err
}
