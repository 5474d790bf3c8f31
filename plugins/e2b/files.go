package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// removeBatch keeps one subcommand's arguments well within the kernel's limit.
const removeBatch = 100

// files makes a sandbox's file calls as one user.
type files struct {
	sandbox *runtime
	user    string // empty for the sandbox's own
}

func (r *runtime) FilesAs(_ context.Context, user string) (sdk.Files, error) {
	return files{sandbox: r, user: user}, nil
}

func (f files) do(ctx context.Context, e subcommand) error {
	e.user = f.user
	return f.sandbox.do(ctx, e)
}

// fileError names the path as the caller did.
func fileError(doing, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", doing, name, err)
}

func (f files) Stat(ctx context.Context, req sdk.StatRequest) (sdk.FileInfo, error) {
	follow := "parents"
	if req.FollowLink {
		follow = "all"
	}
	entries, err := f.describe(ctx, "stat_file", req.Path, follow)
	if err == nil && len(entries) != 1 {
		err = sdk.Errorf(sdk.CodeNotFound, "it has just been removed")
	}
	if err != nil {
		return sdk.FileInfo{}, fileError("inspecting", req.Path, err)
	}
	entries[0].Name = cmp.Or(lastElement(req.Path), entries[0].Name)
	return entries[0], nil
}

// lastElement is the last name in a path as the caller wrote it, before links are resolved. It is
// empty if there is none.
func lastElement(path string) string {
	for _, element := range slices.Backward(strings.Split(path, "/")) {
		switch element {
		case "", ".":
		case "..":
			return ""
		default:
			return element
		}
	}
	return ""
}

func (f files) ReadDir(ctx context.Context, req sdk.PathRequest) ([]sdk.FileInfo, error) {
	entries, err := f.describe(ctx, "read_dir", req.Path)
	slices.SortFunc(entries, byName)
	return entries, fileError("listing", req.Path, err)
}

func byName(a, b sdk.FileInfo) int { return strings.Compare(a.Name, b.Name) }

func (f files) describe(ctx context.Context, name string, args ...string) ([]sdk.FileInfo, error) {
	var listing reply
	if err := f.do(ctx, subcommand{name: name, args: args, output: &listing}); err != nil {
		return nil, err
	}
	return parseListing(listing.text.String())
}

// parseListing reads what the script's describe prints.
func parseListing(listing string) (entries []sdk.FileInfo, err error) {
	fields := strings.Split(listing, "\x00")
	now, _ := parseTime(fields[0]) // without the sandbox's clock there are no stamps
	for fields = fields[1:]; len(fields) > 2; fields = fields[2:] {
		entry, err := parseEntry(fields[0], fields[1], now)
		if err != nil {
			return nil, fmt.Errorf("the sandbox describes a file as %.100q: %w", fields[0], err)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// parseEntry reads what find prints for "%y %m %s %i %T@ %C@ %f".
func parseEntry(text, linkTarget string, now time.Time) (sdk.FileInfo, error) {
	fields := strings.SplitN(text, " ", 7)
	if len(fields) < 7 {
		return sdk.FileInfo{}, errors.New("fields are missing")
	}
	mode, modeErr := strconv.ParseUint(fields[1], 8, 32)
	size, sizeErr := strconv.ParseInt(fields[2], 10, 64)
	inode, inodeErr := strconv.ParseUint(fields[3], 10, 64)
	modified, modifiedErr := parseTime(fields[4])
	changed, changedErr := parseTime(fields[5])
	info := sdk.FileInfo{Name: fields[6], Mode: fs.FileMode(mode).Perm(), Size: size, ModTime: modified, LinkTarget: linkTarget}
	switch fields[0] {
	case "f":
		info.Stamp = sdk.FileStatus{Inode: inode, Size: size, Modified: modified, Changed: changed}.Stamp(now)
	case "d":
		info.Mode |= fs.ModeDir
	case "l":
		info.Mode |= fs.ModeSymlink
	default:
		info.Mode |= fs.ModeIrregular
	}
	return info, errors.Join(modeErr, sizeErr, inodeErr, modifiedErr, changedErr)
}

// parseTime reads seconds since 1970, with any fraction.
func parseTime(text string) (time.Time, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	seconds, secondsErr := strconv.ParseInt(whole, 10, 64)
	nanos, nanosErr := strconv.ParseInt((fraction + "000000000")[:9], 10, 64)
	return time.Unix(seconds, nanos), errors.Join(secondsErr, nanosErr)
}

func (f files) MakeDir(ctx context.Context, req sdk.PathRequest) error {
	return fileError("making the folder", req.Path, f.do(ctx, subcommand{name: "make_dir", args: []string{req.Path}}))
}

func (f files) Move(ctx context.Context, req sdk.MoveRequest) error {
	return fileError(fmt.Sprintf("moving %q to", req.From), req.To, f.do(ctx, subcommand{name: "move", args: []string{req.From, req.To}}))
}

func (f files) Remove(ctx context.Context, req sdk.RemoveRequest) error {
	mode := map[sdk.RemoveMode]string{sdk.RemoveSingle: "single", sdk.RemoveTree: "tree", sdk.RemovePrune: "prune"}[req.Mode]
	for paths := range slices.Chunk(req.Paths, removeBatch) {
		var done reply
		if err := f.do(ctx, subcommand{name: "remove", args: append([]string{mode}, paths...), output: &done}); err != nil {
			return fileError("removing", paths[min(done.text.Len(), len(paths)-1)], err)
		}
	}
	return nil
}

func (f files) ReadFile(ctx context.Context, req sdk.ReadRequest) error {
	return fileError("reading", req.Path, f.do(ctx, subcommand{name: "read_file", args: []string{req.Path}, output: req.To}))
}

func (f files) WriteFile(ctx context.Context, req sdk.WriteRequest) error {
	mode := ""
	if req.Mode != 0 {
		mode = fmt.Sprintf("%o", req.Mode.Perm())
	}
	return fileError("writing", req.Path, f.do(ctx, subcommand{name: "write_file", args: []string{req.Path, mode}, input: req.Content}))
}

func (f files) Download(ctx context.Context, req sdk.ReadRequest) error {
	packed, sink := io.Pipe()
	fetched := make(chan error, 1)
	go func() {
		err := f.do(ctx, subcommand{name: "download", args: []string{req.Path}, output: sink})
		sink.CloseWithError(err)
		fetched <- err
	}()
	err := repack(req.To, packed, lastElement(req.Path))
	packed.CloseWithError(err)
	return fileError("copying from", req.Path, cmp.Or(<-fetched, err))
}

func (f files) Upload(ctx context.Context, req sdk.UploadRequest) error {
	validated, sink := io.Pipe()
	defer validated.Close()
	go func() { sink.CloseWithError(encodeUpload(sink, req.Archive)) }()
	return fileError("copying into", req.Dir, f.do(ctx, subcommand{name: "upload", args: []string{req.Dir}, input: validated}))
}
