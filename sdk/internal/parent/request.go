package parent

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// maxPage is how much of an error page is searched. It has room for the largest request, escaped.
const maxPage = 1 << 20

// Send has the proxy make a plain HTTP request, which it may change. transport must connect
// by [Proxy.Dial].
//
// Here the credentials travel in a request that a sandbox wrote, so Send sees to it that
// the proxy does not quote them back.
func (p *Proxy) Send(transport http.RoundTripper, req *http.Request) (*http.Response, error) {
	if p.user != nil && (strings.EqualFold(req.Method, http.MethodTrace) || strings.EqualFold(req.Method, "TRACK")) {
		return nil, fmt.Errorf("%s is not sent to the proxy in sbx's %s, whose answer would hold its password", req.Method, p.variable)
	}
	// The transport's own proxy support would share connections between targets.
	req.URL.Opaque = "//" + strings.TrimSuffix(req.URL.Host, fmt.Sprint(":", HTTPPort)) + cmp.Or(req.URL.EscapedPath(), "/")
	p.authorize(req)
	resp, err := transport.RoundTrip(req)
	_, refused := errors.AsType[*hostrule.Refusal](err)
	switch _, explained := errors.AsType[failureError](err); {
	case refused, explained:
		return nil, err
	case err != nil:
		return nil, p.failure("did not answer", err)
	case resp.StatusCode == http.StatusProxyAuthRequired:
		return nil, errors.Join(p.denied(), resp.Body.Close())
	case p.user == nil:
		return resp, nil
	}
	var shown bytes.Buffer
	_ = resp.Header.Write(&shown) // a Buffer takes everything
	if resp.StatusCode >= http.StatusBadRequest {
		peekPage(&shown, resp)
	}
	if p.quotedIn(shown.String()) {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("%w, with a page that is withheld since it quotes the proxy's password", &StatusError{Status: resp.StatusCode, variable: p.variable})
	}
	return resp, nil
}

// peekPage copies the start of a body as text, and leaves it to be read again.
func peekPage(to *bytes.Buffer, resp *http.Response) {
	if resp.Body == http.NoBody {
		return
	}
	start, _ := io.ReadAll(io.LimitReader(resp.Body, maxPage)) // the next read fails too
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), resp.Body), resp.Body}
	to.Write(start)
	if plain, err := gzip.NewReader(bytes.NewReader(start)); err == nil {
		_, _ = io.CopyN(to, plain, maxPage) // what it gave is searched
	}
}

// quotedIn looks for the longest piece of the token that no escaping changes.
func (p *Proxy) quotedIn(text string) bool {
	var longest string
	for piece := range strings.FieldsFuncSeq(p.token(), func(r rune) bool { return url.QueryEscape(string(r)) != string(r) }) {
		if len(piece) > len(longest) {
			longest = piece
		}
	}
	return strings.Contains(text, longest)
}
