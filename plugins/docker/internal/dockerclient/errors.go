package dockerclient

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/client"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Wrap adds an [sdk.Code] and what was being done to an error of the client, and
// returns nil for nil. The code is never [sdk.CodeNotFound]: only a listing shows
// that a sandbox is gone.
func (c *Client) Wrap(err error, doing string, args ...any) error {
	switch {
	case err == nil || sdk.CodeOf(err) != sdk.CodeInternal && !errors.Is(err, errEngineFrozen):
		return err
	case IsOutage(err):
		return c.Endpoint.Unreachable(err)
	case errdefs.IsInvalidArgument(err):
		return sdk.Errorf(sdk.CodeInvalid, "%s: %s", fmt.Sprintf(doing, args...), ErrorText(err))
	default:
		return sdk.Errorf(sdk.CodeInternal, "%s: %s", fmt.Sprintf(doing, args...), ErrorText(err))
	}
}

// ErrorText returns the engine's own message.
func ErrorText(err error) string {
	return strings.TrimPrefix(err.Error(), "Error response from daemon: ")
}

// Mentions reports whether an error's text has one of the phrases, in any case.
// Podman, and at times Docker, tell some failures apart by nothing else.
func Mentions(err error, phrases ...string) bool {
	return err != nil && slices.ContainsFunc(phrases, func(phrase string) bool {
		return strings.Contains(strings.ToLower(err.Error()), strings.ToLower(phrase))
	})
}

// IsOutage reports whether the engine is down, frozen or has dropped the connection.
func IsOutage(err error) bool {
	_, broken := errors.AsType[*net.OpError](err)
	return broken || errors.Is(err, errEngineFrozen) || client.IsErrConnectionFailed(err) || errdefs.IsUnavailable(err) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
}

// IsContainerGone includes Podman's server error for a container that is removed during the call.
func IsContainerGone(err error) bool {
	return errdefs.IsNotFound(err) || Mentions(err, "no such container", "has already been removed")
}

// IsNameInUse includes Podman's answer if the name's holder is removed during the call.
func IsNameInUse(err error) bool {
	return Mentions(err, "already in use", "does not exist in database")
}

// IsRemovalBusy reports whether a container is already being removed or, on Podman, is just exiting.
func IsRemovalBusy(err error) bool {
	return Mentions(err, "already in progress", "container state improper")
}

// IsNotPaused reports whether an unpause found the container not paused.
func IsNotPaused(err error) bool { return Mentions(err, "not paused") }

// IsStaleTask reports whether a container cannot start because containerd still has a task for it.
func IsStaleTask(err error, id string) bool {
	return Mentions(err, "id already in use", "already exists", id+": file exists")
}

// IsMemoryInUse reports whether a new memory limit is below what the container uses.
func IsMemoryInUse(err error) bool { return Mentions(err, "unable to set memory limit") }

// IsVolumeExists reports whether Podman refused to create a volume a second time.
func IsVolumeExists(err error) bool { return Mentions(err, "already exists") }

// IsVolumeInUse reports whether a container keeps a volume from being removed.
func IsVolumeInUse(err error) bool {
	return errdefs.IsConflict(err) || Mentions(err, "in use", "being used")
}

// IsCacheLookupRace reports whether a build on Podman failed because some image was removed as it searched its cache.
func IsCacheLookupRace(err error) bool {
	return Mentions(err, "checking if cached image exists") && Mentions(err, "not known")
}

// IsRateLimited reports whether a pull reached the registry's rate limit.
func IsRateLimited(err error) bool {
	return errdefs.IsResourceExhausted(err) || Mentions(err, "toomanyrequests", "too many requests", "rate limit")
}

// IsDiskFull reports whether the engine's disk is full.
func IsDiskFull(err error) bool { return Mentions(err, "no space left on device") }

// IsPullDenied reports whether the registry wants a login, or another one.
func IsPullDenied(err error) bool {
	return errdefs.IsUnauthorized(err) || errdefs.IsPermissionDenied(err) || Mentions(err, "unauthorized", "denied", "forbidden", "credentials", "authentication required")
}

// IsImageUnknown reports whether the registry lacks the name, the tag or the platform.
func IsImageUnknown(err error) bool {
	return errdefs.IsNotFound(err) || Mentions(err, "manifest unknown", "not found", "no matching manifest")
}

// IsPortInUse reports whether a container did not start because that port of the engine's machine is taken.
func IsPortInUse(err error, port uint16) bool {
	return Mentions(err, "port is already allocated", "address already in use") && Mentions(err, fmt.Sprintf(":%d ", port), fmt.Sprintf(":%d:", port))
}
