package localproc

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Paths inside a confined sandbox.
const (
	insideWorkspace = "/workspace"
	insideSbx       = "/sbx"
	insideHome      = insideSbx + "/home"
	insideGuest     = insideSbx + "/guest"
	insideTemp      = insideSbx + "/tmp" // used if the host's /tmp is shown
)

// systemPaths are shown read-only where they exist. For Nix and Guix only the stores and profiles
// are listed, since their daemons' sockets are next to them.
var systemPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt",
	"/nix/store", "/nix/var/nix/profiles", "/run/current-system", "/gnu/store", "/snap",
	"/sys/devices/system/cpu", "/sys/devices/system/node",
}

// reservedPaths are the sandbox's own, so no host path can appear there.
var reservedPaths = []string{insideWorkspace, insideSbx, "/proc", "/dev"}

// view is the part of the host's files that a confined sandbox sees. A path is shown at its
// resolved location, and the links that lead to it are recreated.
type view struct {
	areas []area
	links []link

	caches cacheStore
	secret []string    // sbx's state, every sandbox's files and every cache
	guards []sdk.Guard // of a mounted workspace
}

// area is a subtree. The deepest area that contains a file decides its access; among equals, the last.
type area struct {
	path   string
	access access
}

type access int

const (
	hidden access = iota
	readable
	writable
)

type link struct {
	path, target string
}

func (b *backend) view(spec boxSpec) (view, error) {
	v := view{caches: b.caches}
	for _, path := range []string{b.stateHome, b.root} {
		if actual, _, err := resolve(path); err == nil && path != "" {
			v.secret = append(v.secret, actual)
		}
	}
	if actual, _, err := resolve(string(b.caches)); err == nil && b.caches != "" && !slices.ContainsFunc(v.secret, containerOf(actual)) {
		v.secret = append(v.secret, actual)
	}
	for _, path := range systemPaths {
		if actual, links, err := resolve(path); err == nil && actual != "/" {
			v.links = append(v.links, links...)
			if v.accessTo(actual) == hidden {
				v.areas = append(v.areas, area{actual, readable})
			}
		}
	}
	if err := v.grant(spec); err != nil {
		return view{}, err
	}
	// Hide the home, unless it is itself an area: then it was asked for, or is a system user's, such as /bin.
	if home, _, err := resolve(userHome()); err == nil && !slices.ContainsFunc(v.areas, func(a area) bool { return a.path == home }) {
		v.hide(home)
	}
	for _, path := range v.secret {
		v.hide(path)
	}
	if spec.Mount != nil {
		if err := v.share(spec); err != nil {
			return view{}, err
		}
	}
	return v, nil
}

func (v view) writable() []string {
	var paths []string
	for _, a := range v.areas {
		if a.access == writable {
			paths = append(paths, a.path)
		}
	}
	return paths
}

// tempPath is where the sandbox's own temp folder is mounted. It holds services' data and jobs'
// journals, so it is never the host's /tmp.
func (v view) tempPath() string {
	if v.accessTo("/tmp") != hidden {
		return insideTemp
	}
	return "/tmp"
}

func (v *view) hide(path string) {
	if v.accessTo(path) != hidden {
		v.areas = append(v.areas, area{path, hidden})
	}
}

func (v *view) grant(spec boxSpec) error {
	var followed []link
	for _, grant := range []struct {
		setting string
		paths   []string
		access  access
	}{{"read_paths", spec.ReadPaths, readable}, {"write_paths", spec.WritePaths, writable}} {
		for _, path := range grant.paths {
			actual, links, err := resolve(path)
			if errors.Is(err, fs.ErrNotExist) {
				return sdk.Errorf(sdk.CodeInvalid, "%s names %s, which does not exist; make it, or remove the entry", grant.setting, path)
			}
			if err == nil {
				err = v.checkGrantable(actual, links)
			}
			if err != nil {
				return sdk.Errorf(sdk.CodeInvalid, "%s cannot show %s: %w", grant.setting, path, err)
			}
			v.areas = append(v.areas, area{actual, grant.access})
			followed = append(followed, links...)
		}
	}
	for _, l := range followed {
		if v.accessTo(l.path) == writable {
			return sdk.Errorf(sdk.CodeInvalid, "the link %s lies in write_paths, so the sandbox could point it anywhere; name its target in read_paths or write_paths instead", l.path)
		}
	}
	v.links = append(v.links, followed...)
	return nil
}

func (v view) checkGrantable(actual string, links []link) error {
	if actual == "/" {
		return errors.New("it is the whole machine; name the folders that are needed")
	}
	paths := []string{actual}
	for _, l := range links {
		paths = append(paths, l.path)
	}
	for _, path := range paths {
		if i := slices.IndexFunc(v.secret, containerOf(path)); i >= 0 {
			return errors.New(v.secret[i] + " holds sbx's state or sandboxes, which stay hidden; keep the files elsewhere")
		}
		if i := slices.IndexFunc(reservedPaths, containerOf(path)); i >= 0 {
			return errors.New("the sandbox has a " + reservedPaths[i] + " of its own; keep the files elsewhere")
		}
	}
	return nil
}

// accessTo takes a path with no link among its parents.
func (v view) accessTo(path string) access {
	var deepest area
	for _, a := range v.areas {
		if contains(a.path, path) && len(a.path) >= len(deepest.path) {
			deepest = a
		}
	}
	return deepest.access
}

// shows reports whether path leads to the same file in the sandbox as here.
func (v view) shows(path string) bool {
	actual, links, err := resolve(path)
	return err == nil && v.accessTo(actual) != hidden && !slices.ContainsFunc(links, v.lacks)
}

func (v view) lacks(l link) bool {
	return v.accessTo(l.path) == hidden && !slices.Contains(v.links, l)
}

// resolve resolves an absolute path, and lists the links that it followed.
func resolve(path string) (actual string, links []link, err error) {
	const maxLinks = 40
	actual = "/"
	for rest := path; rest != ""; {
		var element string
		element, rest, _ = strings.Cut(strings.TrimLeft(rest, "/"), "/")
		next := filepath.Join(actual, element)
		switch target, err := os.Readlink(next); {
		case errors.Is(err, syscall.EINVAL): // not a link
			actual = next
		case err != nil:
			return "", nil, errors.Unwrap(err)
		case len(links) == maxLinks:
			return "", nil, syscall.ELOOP
		default:
			links = append(links, link{next, target})
			rest = target + "/" + rest
			if filepath.IsAbs(target) {
				actual = "/"
			}
		}
	}
	return actual, links, nil
}

// contains reports whether path is dir or lies in it. Both are clean.
func contains(dir, path string) bool {
	return dir == "/" || path == dir || strings.HasPrefix(path, dir+"/")
}

func containerOf(path string) func(dir string) bool {
	return func(dir string) bool { return contains(dir, path) }
}

// userHome is empty if HOME is unset, relative or "/".
func userHome() string {
	if home := filepath.Clean(os.Getenv("HOME")); filepath.IsAbs(home) && home != "/" {
		return home
	}
	return ""
}
