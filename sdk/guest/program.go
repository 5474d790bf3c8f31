package guest

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
)

// Program is a file of this machine that can be the guest on Linux.
type Program struct {
	Path   string
	Digest string // short, and different for each build
	Loader string // for one that is linked dynamically
}

// FindProgram returns this executable if it runs on that architecture, and
// otherwise the sbx-guest-linux-ARCH beside it.
func FindProgram(architecture string) (Program, error) {
	if runsOn(architecture) {
		return readProgram(self.Executable)
	}
	return programBesideOwn(architecture)
}

// FindStaticProgram is for a backend that sends the guest to each sandbox. It
// prefers sbx-guest-linux-ARCH, which is smaller, and its result has no Loader.
func FindStaticProgram(architecture string) (Program, error) {
	program, err := programBesideOwn(architecture)
	if err != nil && runsOn(architecture) {
		if own, ownErr := readProgram(self.Executable); ownErr == nil && own.Loader == "" {
			return own, nil
		}
	}
	return program, err
}

func runsOn(architecture string) bool {
	return runtime.GOOS == "linux" && runtime.GOARCH == architecture
}

func programBesideOwn(architecture string) (Program, error) {
	executable, err := os.Executable()
	if err != nil {
		return Program{}, fmt.Errorf("finding the plugin's own executable: %w", err)
	}
	if actual, err := filepath.EvalSymlinks(executable); err == nil {
		executable = actual
	}
	return programBeside(executable, architecture)
}

func programBeside(executable, architecture string) (Program, error) {
	file := filepath.Join(filepath.Dir(executable), "sbx-guest-linux-"+architecture)
	program, err := readProgram(file)
	if err == nil && program.Loader != "" {
		err = fmt.Errorf("%s is not linked statically", file)
	}
	if err != nil {
		return program, sdk.Errorf(sdk.CodeUnsupported, "the sandbox needs a guest for linux/%s: %w; take it from a release archive, or build it in sbx's source with `CGO_ENABLED=0 GOOS=linux GOARCH=%[1]s go build -o %[3]s ./cmd/sbx-guest`",
			architecture, err, file)
	}
	return program, nil
}

func readProgram(path string) (Program, error) {
	program := Program{Path: path}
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
		program.Loader = strings.TrimRight(string(name), "\x00")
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
	program.Digest = fmt.Sprintf("%.8x", hash.Sum(nil))
	return program, nil
}

// Architecture turns what `uname -m` prints into Go's name for it.
func Architecture(machine string) string {
	switch machine {
	case "x86_64":
		return "amd64"
	case "aarch64":
		return "arm64"
	case "armv6l", "armv7l", "armv8l":
		return "arm"
	case "i386", "i686":
		return "386"
	case "loongarch64":
		return "loong64"
	default:
		return machine
	}
}
