package pluginsource

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/textfile"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	checksumsFile      = "checksums.txt"
	versionPlaceholder = "{version}"
	archiveSuffix      = ".tar.gz"

	maxChecksums = 1 << 20
	maxArchive   = 512 << 20
)

// archives is a list of checksums on a server, with the archives that it names beside it.
type archives struct {
	program string
	folder  string // an address with no slash at its end
	list    string // a name in it
}

func parseArchives(plugin, source string) (origin, error) {
	address, err := url.Parse(strings.ReplaceAll(source, versionPlaceholder, "0"))
	problem := ""
	switch {
	case err != nil || address.Host == "" || strings.ContainsFunc(source, func(r rune) bool { return r <= ' ' || r > '~' }):
		problem = "is not a URL in ASCII"
	case address.Scheme != "https":
		problem = "must start with https://, or be a Go module's path"
	case address.User != nil || strings.ContainsAny(source, "?#"):
		problem = "cannot have a user, a password, a query or a fragment, since the lock file and state hold it"
	case strings.HasSuffix(source, archiveSuffix) || strings.HasSuffix(source, ".zip"):
		problem = "names one archive; name the folder that has the archives and their " + checksumsFile
	}
	if problem != "" {
		return nil, sdk.Errorf(sdk.CodeInvalid, "the source %s", problem)
	}
	a := archives{program: ProgramPrefix + plugin, folder: strings.TrimRight(source, "/"), list: checksumsFile}
	if strings.HasSuffix(address.Path, ".txt") || strings.HasSuffix(address.Path, "SHA256SUMS") {
		a.list = path.Base(source)
		a.folder = strings.TrimSuffix(source, "/"+a.list)
	}
	return a, nil
}

func (a archives) address(name, version string) string {
	return strings.ReplaceAll(a.folder+"/"+name, versionPlaceholder, version)
}

func (a archives) resolve(ctx context.Context, wanted Constraint) (string, map[string]string, error) {
	if strings.Contains(a.folder+a.list, versionPlaceholder) && wanted.exact() == "" {
		return "", nil, sdk.Errorf(sdk.CodeInvalid, `a source with %s needs an exact version, such as version = "1.2.0"`, versionPlaceholder)
	}
	address := a.address(a.list, wanted.exact())
	var list bytes.Buffer
	if err := download(ctx, address, maxChecksums, &list); err != nil {
		return "", nil, err
	}
	releases, err := a.readChecksums(string(textfile.Clean(list.Bytes())))
	if err != nil {
		return "", nil, sdk.Errorf(sdk.CodeInvalid, "%s %w", address, err)
	}
	version, err := wanted.newest(address, slices.Collect(maps.Keys(releases)))
	return version, releases[version], err
}

// readChecksums reads what sha256sum prints, and returns each version's digests.
func (a archives) readChecksums(list string) (map[string]map[string]string, error) {
	entry := regexp.MustCompile(`^([0-9a-fA-F]{64})\s+\*?(?:\./)?` + regexp.QuoteMeta(a.program) + `_([^_]+)_([a-z0-9]+)_([a-z0-9]+)\.tar\.gz$`)
	releases := map[string]map[string]string{}
	for line := range strings.Lines(list) {
		match := entry.FindStringSubmatch(strings.TrimSpace(line))
		if match == nil || !isVersion(match[2]) {
			continue // another program's, or another kind of file
		}
		digest, version, platform := "sha256:"+strings.ToLower(match[1]), match[2], match[3]+"/"+match[4]
		if releases[version] == nil {
			releases[version] = map[string]string{}
		}
		if first, listed := releases[version][platform]; listed && first != digest {
			return nil, fmt.Errorf("has two checksums for version %s on %s", version, platform)
		}
		releases[version][platform] = digest
	}
	if len(releases) == 0 {
		return nil, fmt.Errorf("has no SHA-256 checksum of a file named %s_VERSION_OS_ARCH%s", a.program, archiveSuffix)
	}
	return releases, nil
}

func (a archives) fetch(ctx context.Context, version, digest, dir string) error {
	file, err := os.CreateTemp(dir, "download-")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	address := a.address(a.program+"_"+version+"_"+strings.ReplaceAll(model.Platform, "/", "_")+archiveSuffix, version)
	hash := sha256.New()
	if err := download(ctx, address, maxArchive, io.MultiWriter(file, hash)); err != nil {
		return err
	}
	if have := fmt.Sprintf("sha256:%x", hash.Sum(nil)); have != digest {
		return mismatch(address, have, digest)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	err = unpack(file, a.program, dir, maxUnpacked)
	if _, ours := errors.AsType[*os.PathError](err); err != nil && !ours {
		return sdk.Errorf(sdk.CodeInvalid, "unpacking %s: %w", address, err)
	}
	return err
}
