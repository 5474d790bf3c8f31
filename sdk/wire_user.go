package sdk

import (
	"cmp"
	"context"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Both ends of FilesAs. An older plugin or guest would ignore a target's file_user, so
// the client first makes a call that those lack.

func (r *runtimeClient) FilesAs(ctx context.Context, user string) (Files, error) {
	switched := *r
	switched.target = proto.CloneOf(cmp.Or(r.target, &pb.Target{}))
	switched.target.FileUser = user
	switch _, err := r.service.CheckFileUser(ctx, switched.target); {
	case err == nil:
		return &switched, nil
	case !isUnserved(err):
		return nil, r.broken.fail(ctx, err)
	case r.who == "":
		return nil, Errorf(CodeUnsupported, "an older sbx started this sandbox, so it cannot read or write files as another user; replace it, or run a command as that user")
	default:
		return nil, errNoUserSwitch
	}
}

func (s *runtimeServer) CheckFileUser(ctx context.Context, m *pb.Target) (*pb.Done, error) {
	return &pb.Done{}, s.withFiles(ctx, m, nil, func(Files) error { return nil })
}

// withFiles is with for a file call, which the target may want made as another user.
func (s *runtimeServer) withFiles(ctx context.Context, target *pb.Target, paths []string, call func(Files) error) error {
	user := target.GetFileUser()
	if strings.ContainsRune(user, 0) {
		return Errorf(CodeInvalid, "%q is not a user", user)
	}
	var needs []Capability
	if user != "" {
		needs = append(needs, CapUser)
	}
	return s.with(ctx, target, paths, func(r Runtime) error {
		files, err := FilesAs(ctx, r, user)
		if err != nil {
			return err
		}
		return call(files)
	}, needs...)
}
