package sdk

import (
	"context"
	"errors"
	"fmt"
)

// Code classifies an error. It is preserved between processes.
type Code string

// The error codes.
const (
	CodeNotFound    Code = "not_found"   // the sandbox, or in a file call the file, does not exist
	CodeDied        Code = "died"        // the sandbox is not running, or ended during the call
	CodeExpired     Code = "expired"     // the sandbox's lifetime is over
	CodeQuota       Code = "quota"       // the account has reached a quota
	CodeUnsupported Code = "unsupported" // this backend cannot do that here
	CodeDenied      Code = "denied"      // ownership, policy or permissions forbid it
	CodeInvalid     Code = "invalid"     // the request is wrong, and repeating it will not help
	CodeUnavailable Code = "unavailable" // the backend cannot be reached, so nothing is known
	CodeNoSecret    Code = "no_secret"   // the sandbox does not hold a secret that the command needs
	CodeCanceled    Code = "canceled"    // the caller gave up
	CodeInternal    Code = "internal"    // anything else
)

type codedError struct {
	code Code
	err  error
}

func (e *codedError) Error() string { return e.err.Error() }
func (e *codedError) Unwrap() error { return e.err }

// Errorf is [fmt.Errorf] with a code.
func Errorf(code Code, format string, args ...any) error {
	return &codedError{code: code, err: fmt.Errorf(format, args...)}
}

// CodeOf returns the outermost code in err's chain. It is empty for nil, and
// [CodeInternal] for an error that has none.
func CodeOf(err error) Code {
	var coded *codedError
	switch {
	case err == nil:
		return ""
	case errors.As(err, &coded):
		return coded.code
	case errors.Is(err, context.Canceled):
		return CodeCanceled
	case errors.Is(err, context.DeadlineExceeded):
		return CodeUnavailable
	default:
		return CodeInternal
	}
}
