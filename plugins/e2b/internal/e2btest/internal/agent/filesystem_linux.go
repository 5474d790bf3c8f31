package agent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/filesystem"
)

// filesystemService has everything but watchers.
type filesystemService struct {
	filesystem.UnimplementedFilesystemHandler
	Config
}

func (s filesystemService) Stat(_ context.Context, r *connect.Request[filesystem.StatRequest]) (*connect.Response[filesystem.StatResponse], error) {
	a, err := s.caller(r.Header())
	if err != nil {
		return nil, err
	}
	entry, err := describe(a.resolve(r.Msg.GetPath()))
	return connect.NewResponse(&filesystem.StatResponse{Entry: entry}), err
}

func (s filesystemService) MakeDir(_ context.Context, r *connect.Request[filesystem.MakeDirRequest]) (*connect.Response[filesystem.MakeDirResponse], error) {
	a, err := s.caller(r.Header())
	if err != nil {
		return nil, err
	}
	path := a.resolve(r.Msg.GetPath())
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, rpcError(connect.CodeAlreadyExists, "directory already exists: %s", path)
	} else if err == nil {
		return nil, rpcError(connect.CodeInvalidArgument, "path already exists but it is not a directory: %s", path)
	}
	if err := a.makeDirs(path); err != nil {
		return nil, connect.NewError(connect.CodeInternal, err)
	}
	entry, err := describe(path)
	return connect.NewResponse(&filesystem.MakeDirResponse{Entry: entry}), err
}

func (s filesystemService) Move(_ context.Context, r *connect.Request[filesystem.MoveRequest]) (*connect.Response[filesystem.MoveResponse], error) {
	a, err := s.caller(r.Header())
	if err != nil {
		return nil, err
	}
	destination := a.resolve(r.Msg.GetDestination())
	if err := a.makeDirs(filepath.Dir(destination)); err != nil {
		return nil, connect.NewError(connect.CodeInternal, err)
	}
	if err := os.Rename(a.resolve(r.Msg.GetSource()), destination); err != nil {
		return nil, fileError(err)
	}
	entry, err := describe(destination)
	return connect.NewResponse(&filesystem.MoveResponse{Entry: entry}), err
}

func (s filesystemService) ListDir(_ context.Context, r *connect.Request[filesystem.ListDirRequest]) (*connect.Response[filesystem.ListDirResponse], error) {
	a, err := s.caller(r.Header())
	if err != nil {
		return nil, err
	}
	path := a.resolve(r.Msg.GetPath())
	if info, err := os.Stat(path); err != nil {
		return nil, fileError(err)
	} else if !info.IsDir() {
		return nil, rpcError(connect.CodeInvalidArgument, "path is not a directory: %s", path)
	}
	return connect.NewResponse(&filesystem.ListDirResponse{Entries: list(path, r.Msg.GetDepth())}), nil
}

// list leaves out what vanishes meanwhile.
func list(dir string, depth uint32) (entries []*filesystem.EntryInfo) {
	children, _ := os.ReadDir(dir)
	for _, child := range children {
		path := filepath.Join(dir, child.Name())
		if entry, err := describe(path); err == nil {
			entries = append(entries, entry)
		}
		if child.IsDir() && depth > 1 {
			entries = append(entries, list(path, depth-1)...)
		}
	}
	return entries
}

func (s filesystemService) Remove(_ context.Context, r *connect.Request[filesystem.RemoveRequest]) (*connect.Response[filesystem.RemoveResponse], error) {
	a, err := s.caller(r.Header())
	if err != nil {
		return nil, err
	}
	if err := os.RemoveAll(a.resolve(r.Msg.GetPath())); err != nil {
		return nil, connect.NewError(connect.CodeInternal, err)
	}
	return connect.NewResponse(&filesystem.RemoveResponse{}), nil
}

func fileError(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return rpcError(connect.CodeNotFound, "file not found: %w", err)
	}
	return connect.NewError(connect.CodeInternal, err)
}

func describe(path string) (*filesystem.EntryInfo, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, fileError(err)
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return nil, rpcError(connect.CodeInternal, "the owner of %s is unknown", path)
	}
	entry := &filesystem.EntryInfo{
		Name: info.Name(), Path: path, Size: info.Size(), Permissions: info.Mode().String(),
		Owner: strconv.Itoa(int(stat.Uid)), Group: strconv.Itoa(int(stat.Gid)), ModifiedTime: timestamppb.New(info.ModTime()),
	}
	if owner, err := user.LookupId(entry.GetOwner()); err == nil {
		entry.Owner = owner.Username
	}
	if group, err := user.LookupGroupId(entry.GetGroup()); err == nil {
		entry.Group = group.Name
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		entry.SymlinkTarget = &path
		target, err := filepath.EvalSymlinks(path)
		if err != nil {
			return entry, nil
		}
		if info, err = os.Stat(target); err != nil {
			return nil, fileError(err)
		}
		entry.SymlinkTarget = &target
	}
	entry.Mode = uint32(info.Mode().Perm())
	if info.IsDir() {
		entry.Type = filesystem.FileType_FILE_TYPE_DIRECTORY
	} else if info.Mode().IsRegular() {
		entry.Type = filesystem.FileType_FILE_TYPE_FILE
	}
	return entry, nil
}
