package scaffold

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb/dirhash"
	modzip "golang.org/x/mod/zip"

	"github.com/sbx-provisioner/sbx/internal/hostgit"
)

// pin returns the version by which Go knows the checkout's commit, and its lines of go.sum.
func (c checkout) pin(ctx context.Context) (version, sums string, _ error) {
	head, err := hostgit.Query(ctx, c.dir, "", "log", "-1", "-z", "--no-show-signature", "--format=%H%x00%ct")
	if err != nil || len(head) != 2 {
		return "", "", errors.Join(err, errors.New("git names no commit"))
	}
	seconds, err := strconv.ParseInt(head[1], 10, 64)
	if err != nil {
		return "", "", err
	}
	sdk := module.Version{Path: sdkModule, Version: module.PseudoVersion("v0", "", time.Unix(seconds, 0), head[0][:12])}
	// modzip needs the main work tree, which a linked one shares its commits with.
	places, err := hostgit.Query(ctx, c.dir, "", "rev-parse", "--path-format=absolute", "--git-common-dir", "--show-prefix")
	gitDir, below, _ := strings.Cut(strings.Join(places, ""), "\n")
	if err != nil || strings.TrimSpace(below) != "" {
		return "", "", errors.Join(err, errors.New("the checkout is a folder of another repository"))
	}
	var zipped bytes.Buffer
	if err := modzip.CreateFromVCS(&zipped, sdk, filepath.Dir(gitDir), head[0], ""); err != nil {
		return "", "", err
	}
	files, err := zip.NewReader(bytes.NewReader(zipped.Bytes()), int64(zipped.Len()))
	if err != nil {
		return "", "", err
	}
	var names []string
	for _, file := range files.File {
		names = append(names, file.Name)
	}
	whole, err := dirhash.Hash1(names, func(name string) (io.ReadCloser, error) { return files.Open(name) })
	goMod, modErr := dirhash.Hash1([]string{"go.mod"}, func(name string) (io.ReadCloser, error) { return files.Open(sdk.String() + "/" + name) })
	return sdk.Version, fmt.Sprintf("%s %s %s\n%[1]s %[2]s/go.mod %[4]s\n", sdk.Path, sdk.Version, whole, goMod), errors.Join(err, modErr)
}
