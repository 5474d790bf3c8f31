package sdk

import "context"

// Files is the file calls of a [Runtime], which documents them.
type Files interface {
	Stat(ctx context.Context, req StatRequest) (FileInfo, error)
	ReadDir(ctx context.Context, req PathRequest) ([]FileInfo, error)
	MakeDir(ctx context.Context, req PathRequest) error
	Move(ctx context.Context, req MoveRequest) error
	Remove(ctx context.Context, req RemoveRequest) error
	ReadFile(ctx context.Context, req ReadRequest) error
	WriteFile(ctx context.Context, req WriteRequest) error
	Download(ctx context.Context, req ReadRequest) error
	Upload(ctx context.Context, req UploadRequest) error
}

// UserSwitcher is a [Runtime] that can make file calls as another user. It needs
// [CapUser]. The result of [DialGuest] is one, and a type that embeds it passes the call
// on with [FilesAs].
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
