package docker

import (
	"cmp"
	"path"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
)

const defaultWorkspace = "/workspace"

func (s spec) workspace() string { return cmp.Or(s.given.WorkspacePath, defaultWorkspace) }

func (x containerInfo) workspace() string { return cmp.Or(x.labels[labelWorkspace], defaultWorkspace) }

func (s spec) checkWorkspace() error {
	at := s.workspace()
	switch {
	case !path.IsAbs(at) || path.Clean(at) != at:
		return sdk.Errorf(sdk.CodeInvalid, "the workspace's path %q is not absolute and direct", at)
	case isSystemFolder(at) || at == tempPath || within(at, path.Join(tempPath, sdk.OwnFolder)):
		return sdk.Errorf(sdk.CodeInvalid, "the workspace cannot be at %s, which the system needs; choose a folder of its own, such as /app", at)
	case slices.ContainsFunc(s.Mounts, func(m mountSettings) bool { return within(at, m.Target) }),
		slices.ContainsFunc(s.Tmpfs, func(t tmpfsSettings) bool { return within(at, t.Target) }):
		return sdk.Errorf(sdk.CodeInvalid, "the workspace, %s, lies in a target of mounts or tmpfs; move one of them", at)
	}
	return nil
}

// claimsWorkspace reports whether the files that the image has in the workspace are yet to
// become the user's, who could otherwise neither edit them nor have files synced beside them.
func (p blueprint) claimsWorkspace() bool {
	return p.given.WorkspacePath != "" && p.mount == nil && p.previous.id == "" && !p.runsAsRoot()
}
