package rig

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// debianRecipe runs in an empty folder, with a release and a mirror as its arguments.
const debianRecipe = `
debootstrap --variant=minbase --include=bash,python3,curl,git,ca-certificates "$1" root "$2"
cd root
rm -rf var/cache/apt/archives/*.deb var/lib/apt/lists/* var/log/bootstrap.log usr/share/doc usr/share/man usr/share/locale
: >etc/apt/sources.list
: >etc/resolv.conf
tar --create --numeric-owner --one-file-system --exclude='./dev/*' --file ../image.tar .
`

// debianTarball returns the path of the cached files of [Debian], building them if need be.
func debianTarball(ctx context.Context) (string, error) {
	release, err := exec.CommandContext(ctx, "sh", "-c", `. /etc/os-release && printf %s "$VERSION_CODENAME"`).Output()
	if err != nil {
		return "", fmt.Errorf("reading /etc/os-release: %w", err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "sbx-rig")
	tarball := filepath.Join(cache, fmt.Sprintf("%s-%s-%.4x.tar", release, runtime.GOARCH, sha256.Sum256([]byte(debianRecipe))))
	if _, err := os.Stat(tarball); err == nil {
		return tarball, nil
	}

	if err := canIsolate(); err != nil {
		return "", err
	}
	if _, err := exec.LookPath("debootstrap"); err != nil {
		return "", errors.New("debootstrap is not installed")
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	fmt.Fprintf(os.Stderr, "rig: building %s, which takes a few minutes, once\n", tarball)
	held, err := lock(ctx, cache)
	if err != nil {
		return "", err
	}
	defer held.Close()
	if _, err := os.Stat(tarball); err == nil {
		return tarball, nil
	}
	return tarball, bootstrap(ctx, string(release), tarball)
}

func bootstrap(ctx context.Context, release, tarball string) (err error) {
	sources, err := exec.CommandContext(ctx, "apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(COMPONENT) $(REPO_URI)").Output()
	if err != nil {
		return fmt.Errorf("asking apt for its mirror: %w", err)
	}
	mirror, err := findMirror(string(sources), release)
	if err != nil {
		return err
	}
	work := filepath.Join(filepath.Dir(tarball), "work")
	if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()

	runtime.LockOSThread() // See runAttached.
	defer runtime.UnlockOSThread()
	cmd := exec.CommandContext(ctx, "sh", "-ec", "exec >log 2>&1"+debianRecipe, "sh", release, mirror)
	cmd.Dir = work
	cmd.SysProcAttr = contained()
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("debootstrap failed: %w\n%s", err, lastLines(filepath.Join(work, "log")))
	}
	return os.Rename(filepath.Join(work, "image.tar"), tarball)
}

// findMirror picks the system's own archive from lines of "RELEASE COMPONENT URI".
func findMirror(sources, release string) (string, error) {
	var mirrors []string
	for line := range strings.Lines(sources) {
		if uri, found := strings.CutPrefix(strings.TrimSpace(line), release+" main "); found {
			mirrors = append(mirrors, strings.TrimSuffix(uri, "/"))
		}
	}
	if len(mirrors) == 0 {
		return "", fmt.Errorf("apt has no source for %q to build the image from", release)
	}
	path, isList := strings.CutPrefix(mirrors[0], "mirror+file:")
	if !isList {
		return mirrors[0], nil
	}
	list, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("reading apt's list of mirrors: %w", err)
	}
	for line := range strings.Lines(string(list)) {
		if fields := strings.Fields(line); len(fields) > 0 && !strings.HasPrefix(fields[0], "#") {
			return strings.TrimSuffix(fields[0], "/"), nil
		}
	}
	return "", fmt.Errorf("%s lists no mirror", path)
}
