package e2b

import (
	"context"
	"fmt"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// maxErrorOutput has room for the longest paths, which come before the reason.
const maxErrorOutput = 16 << 10

// failure is the error of a script that did not succeed.
func (l *client) failure(ctx context.Context, result sdk.ExecResult, errorOutput string) error {
	for line := range strings.Lines(errorOutput) {
		if err := knownFailure(strings.TrimSpace(line)); err != nil {
			return err
		}
	}
	err := fmt.Errorf("sbx's script in the sandbox ended with status %d: %.500q", result.ExitCode, errorOutput)
	if result.Reason == sdk.ExitSignal {
		// The whole sandbox may have died.
		if ended := l.explain(ctx, err); sdk.CodeOf(ended) == sdk.CodeDied {
			return ended
		}
	}
	return err
}

// knownFailure reads a line of the form "subject: reason", or returns nil.
func knownFailure(line string) error {
	subject, reason := "", line
	if i := strings.LastIndex(line, ": "); i >= 0 {
		subject, reason = line[:i], line[i+2:]
	}
	system := func(code sdk.Code) error {
		// The caller knows the file's name, unless it is an entry of an archive.
		if name, ok := strings.CutPrefix(subject, "tar: "); ok {
			return sdk.Errorf(code, "%.300q: %s", name, strings.ToLower(reason))
		}
		return sdk.Errorf(code, "%s", strings.ToLower(reason))
	}
	switch reason {
	case "No such file or directory":
		return system(sdk.CodeNotFound)
	case "Permission denied", "Operation not permitted", "Read-only file system":
		return system(sdk.CodeDenied)
	case "Not a directory", "Is a directory", "Directory not empty", "File exists", "File name too long",
		"Too many levels of symbolic links", "Device or resource busy", "Text file busy", "Invalid argument":
		return system(sdk.CodeInvalid)
	case "No space left on device":
		return system(sdk.CodeInternal)
	case "outside the workspace":
		return sdk.Errorf(sdk.CodeDenied, "the path leaves the workspace; use an absolute path to reach the rest of the sandbox")
	case "through a link":
		return errThroughLink(subject)
	case "the workspace itself":
		return sdk.Errorf(sdk.CodeInvalid, "the workspace itself must stay; name what is in it")
	case "the root folder":
		return sdk.Errorf(sdk.CodeInvalid, "the root folder has no name to copy it under; name a folder in it")
	case "into itself":
		return sdk.Errorf(sdk.CodeInvalid, "nothing can be moved into itself")
	case "not a regular file":
		return sdk.Errorf(sdk.CodeInvalid, "it is not a regular file")
	case "no such user":
		return sdk.Errorf(sdk.CodeInvalid, "the sandbox has no user %.100q", subject)
	case "no such group":
		return sdk.Errorf(sdk.CodeInvalid, "the sandbox has no group %.100q", subject)
	case "nothing listens":
		return sdk.Errorf(sdk.CodeUnavailable, "nothing listens on port %.5s in the sandbox", subject)
	case "no such secret":
		return errNoSecret(subject)
	case "not a name that a secret can have here":
		return sdk.Errorf(sdk.CodeInvalid, "on E2B, a secret needs a name that bash can export, and %.100q is not one; rename it", subject)
	case "has held secrets":
		return sdk.Errorf(sdk.CodeUnsupported, "%s, and this one has been given some since it started; %s", secretsInMemory, secretsFix)
	case "missing from the template":
		return sdk.Errorf(sdk.CodeUnsupported, "the template lacks %.100s; build one on Debian or Ubuntu", subject)
	default:
		return nil
	}
}

func errNoSecret(name string) error {
	return sdk.Errorf(sdk.CodeNoSecret, "the sandbox does not hold the secret %.100q", name)
}

func errThroughLink(name string) error {
	return sdk.Errorf(sdk.CodeDenied, "%.300q is a link, and an archive's entries cannot lead through one", name)
}
