package docker

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Names in the guest's volume.
const (
	currentLink = "current"
	guestName   = "sbx"
	loaderName  = "loader"
)

// guestProgram is an executable that can be the guest on some engine.
type guestProgram struct {
	path   string
	digest string
	loader string // for one that is linked dynamically
}

func findGuest(architecture string) (guestProgram, error) {
	if runtime.GOOS == "linux" && runtime.GOARCH == architecture {
		return readGuest("/proc/self/exe") // right even if the file has been replaced since
	}
	executable, err := os.Executable()
	if err != nil {
		return guestProgram{}, fmt.Errorf("finding sbx's own executable: %w", err)
	}
	return guestBeside(resolved(executable), architecture)
}

func guestBeside(executable, architecture string) (guestProgram, error) {
	file := filepath.Join(filepath.Dir(executable), "sbx-guest-linux-"+architecture)
	program, err := readGuest(file)
	if err == nil && program.loader != "" {
		err = fmt.Errorf("%s is not linked statically", file)
	}
	if err != nil {
		return program, sdk.Errorf(sdk.CodeUnsupported, "the engine needs a guest for linux/%s: %w; take it from a release archive, or build it in sbx's source with `CGO_ENABLED=0 GOOS=linux GOARCH=%[1]s go build -o %[3]s ./cmd/sbx-guest`",
			architecture, err, file)
	}
	return program, nil
}

func readGuest(path string) (guestProgram, error) {
	program := guestProgram{path: path}
	file, err := os.Open(path)
	if err != nil {
		return program, err
	}
	defer file.Close()
	binary, err := elf.NewFile(file)
	if err != nil {
		return program, fmt.Errorf("reading %s: %w", path, err)
	}
	if section := binary.Section(".interp"); section != nil {
		name, err := section.Data()
		if err != nil {
			return program, fmt.Errorf("reading %s: %w", path, err)
		}
		program.loader = strings.TrimRight(string(name), "\x00")
	}
	// Go's build id ends in a hash of the content, which saves reading it all.
	// An id that a packager has fixed is shorter.
	var content io.Reader = file
	if id := binary.Section(".note.go.buildid"); id != nil && id.Size >= 80 {
		content = id.Open()
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, content); err != nil {
		return program, fmt.Errorf("reading %s: %w", path, err)
	}
	program.digest = fmt.Sprintf("%.8x", hash.Sum(nil))
	return program, nil
}

func (g guestProgram) volume() string { return "sbx-guest-" + g.digest }

// command starts the program in a container, whatever C library its image has.
func (g guestProgram) command() []string {
	dir := path.Join(guestPath, currentLink)
	if g.loader == "" {
		return []string{path.Join(dir, guestName)}
	}
	return []string{path.Join(dir, loaderName), "--library-path", dir, path.Join(dir, guestName)}
}

// pack writes the volume's contents. They go into a folder that nobody else
// writes to, and the link to it comes last, so no part is taken for the whole.
func (g guestProgram) pack(w io.Writer) error {
	files := map[string]string{}
	if g.loader != "" {
		var err error
		if files, err = loadedLibraries(); err != nil {
			return fmt.Errorf("finding sbx's own libraries: %w", err)
		}
		files[loaderName] = g.loader
	}
	files[guestName] = g.path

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
