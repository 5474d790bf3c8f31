package pluginsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	maxRedirects     = 10
	downloadDeadline = 30 * time.Minute
	maxSilence       = time.Minute
)

var errSilent = errors.New("the server sent nothing for a minute")

// download copies at most limit bytes, over HTTPS all the way.
func download(ctx context.Context, address string, limit int64, to io.Writer) error {
	bounded, cancel := awake.WithTimeout(ctx, downloadDeadline)
	defer cancel()
	bounded, giveUp := context.WithCancelCause(bounded)
	defer giveUp(nil)
	silence := time.AfterFunc(maxSilence, func() { giveUp(errSilent) })
	defer silence.Stop()
	failed := func(code sdk.Code, err error) error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err // its text has the address of a redirect, which may be signed
		}
		return sdk.Errorf(code, "downloading %s: %w", address, cmp.Or(context.Cause(bounded), err))
	}

	request, err := http.NewRequestWithContext(bounded, http.MethodGet, address, nil)
	if err != nil {
		return failed(sdk.CodeInvalid, err)
	}
	// A server may label a .tar.gz as compressed in transit, and the digest is of the file as it is.
	request.Header.Set("Accept-Encoding", "identity")
	response, err := (&http.Client{CheckRedirect: checkRedirect}).Do(request)
	if err != nil {
		return failed(sdk.CodeUnavailable, err)
	}
	defer response.Body.Close()
	if status := response.StatusCode; status != http.StatusOK {
		code := map[int]sdk.Code{http.StatusNotFound: sdk.CodeNotFound, http.StatusUnauthorized: sdk.CodeDenied, http.StatusForbidden: sdk.CodeDenied}[status]
		return failed(cmp.Or(code, sdk.CodeUnavailable), fmt.Errorf("the server answered %d %s", status, http.StatusText(status)))
	}
	size := response.ContentLength
	if size <= limit {
		size, err = io.Copy(io.MultiWriter(to, postponer{silence}), io.LimitReader(response.Body, limit+1))
	}
	switch {
	case err != nil:
		return failed(sdk.CodeUnavailable, err)
	case size > limit:
		return failed(sdk.CodeInvalid, fmt.Errorf("it is larger than %d MiB", limit>>20))
	}
	return nil
}

func checkRedirect(next *http.Request, before []*http.Request) error {
	switch {
	case next.URL.Scheme != "https":
		return errors.New("the server redirects to an address that is not HTTPS")
	case len(before) > maxRedirects:
		return errors.New("the server redirects too many times")
	}
	return nil
}

// postponer restarts the timer at each write.
type postponer struct{ *time.Timer }

func (p postponer) Write(data []byte) (int, error) {
	p.Reset(maxSilence)
	return len(data), nil
}
