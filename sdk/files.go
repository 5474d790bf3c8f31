package sdk

import "context"

// Files is the file calls of a [Runtime], which says what their paths and errors mean.
type Files interface {
	// Stat describes a file. It follows a final link only if asked to.
	Stat(ctx context.Context, req StatRequest) (FileInfo, error)

	// ReadDir describes a folder's entries, sorted by name.
	ReadDir(ctx context.Context, req PathRequest) ([]FileInfo, error)

	// MakeDir makes a folder and its parents. An existing folder is success.
	MakeDir(ctx context.Context, req PathRequest) error

	// Move renames a file or folder, making the parents of the new name and
	// replacing a file that is there.
	Move(ctx context.Context, req MoveRequest) error

	// Remove deletes paths in order. It removes a link, not its target, and
	// refuses the workspace itself with [CodeInvalid].
	Remove(ctx context.Context, req RemoveRequest) error

	// ReadFile streams a regular file.
	ReadFile(ctx context.Context, req ReadRequest) error

	// WriteFile writes a regular file, creating its parents. An existing file is written in
	// place, as a command would: it must be writable, and keeps its owner and hard links. If
	// the content is interrupted, the old file is unchanged.
	WriteFile(ctx context.Context, req WriteRequest) error

	// Download streams a file or folder as a tar archive with one top-level
	// entry, named as the last element of the path. It follows no link inside.
	Download(ctx context.Context, req ReadRequest) error

	// Upload unpacks a tar archive into a folder, which it creates if needed, keeping
	// modes, links and modification times. Entries replace files and links, merge into
	// folders, and cannot leave the folder ([CodeDenied]). A truncated archive is an
	// error, even between two entries, and leaves no file half written. Other hard links to
	// a file that is replaced keep the old content.
	Upload(ctx context.Context, req UploadRequest) error
}

// UserSwitcher is a [Runtime] that can make file calls as another user. It needs
// [CapUser]. A [GuestClient] is one.
type UserSwitcher interface {
	// FilesAs returns file calls with the permissions of user, which is written as in
	// [ExecRequest]. What they create belongs to that user. They last until the Runtime
	// is closed.
	FilesAs(ctx context.Context, user string) (Files, error)
}

var errNoUserSwitch = Errorf(CodeUnsupported, "this backend cannot read or write files as another user; run a command as that user instead")

// FilesAs returns r's file calls as user, or r itself if user is empty. If r is not a
// [UserSwitcher], a user is [CodeUnsupported].
func FilesAs(ctx context.Context, r Runtime, user string) (Files, error) {
	if user == "" {
		return r, nil
	}
	if switcher, ok := r.(UserSwitcher); ok {
		return switcher.FilesAs(ctx, user)
	}
	return nil, errNoUserSwitch
}
