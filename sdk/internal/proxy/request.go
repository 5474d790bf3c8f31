package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/textproto"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// errMalformed marks a request that is ambiguous, and so is not forwarded.
var errMalformed = errors.New("the request is malformed")

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errMalformed, fmt.Sprintf(format, args...))
}

// peekThrough returns the unread input up to where end says that it ends. The
// size of the buffer bounds it.
func peekThrough(in *bufio.Reader, end func(buffered []byte) int) ([]byte, error) {
	for {
		buffered, _ := in.Peek(in.Buffered()) // what is buffered is there
		if n := end(buffered); n >= 0 {
			return buffered[:n], nil
		}
		if _, err := in.Peek(len(buffered) + 1); errors.Is(err, bufio.ErrBufferFull) {
			return nil, malformed("its headers are longer than %d KiB", maxHead>>10)
		} else if err != nil {
			return nil, err
		}
	}
}

// peekLines returns the unread lines, through the first empty one.
func peekLines(in *bufio.Reader) ([]byte, error) {
	start := 0 // of the first line that has not been seen whole
	return peekThrough(in, func(buffered []byte) int {
		for {
			line, _, whole := bytes.Cut(buffered[start:], []byte("\n"))
			if !whole {
				return -1
			}
			start += len(line) + 1
			if len(line) == 0 || string(line) == "\r" {
				return start
			}
		}
	})
}

// request is an HTTP request, with the Host header that net/http hides.
type request struct {
	*http.Request
	hostHeader string
}

// parseRequest reads a request from in, which starts with head.
func parseRequest(head []byte, in *bufio.Reader) (request, error) {
	_, fields, _ := bytes.Cut(head, []byte("\n"))
	if bytes.Contains(fields, []byte("\n ")) || bytes.Contains(fields, []byte("\n\t")) {
		return request{}, malformed("a header is folded")
	}
	header, err := textproto.NewReader(bufio.NewReader(bytes.NewReader(fields))).ReadMIMEHeader()
	if err != nil {
		return request{}, malformed("a header cannot be read")
	}
	for name := range header {
		if strings.Contains(name, " ") {
			return request{}, malformed("the header %s has a space in its name", quote(name))
		}
	}
	req, err := http.ReadRequest(in)
	if err != nil {
		return request{}, malformed("%s", quote(err.Error()))
	}
	// Two servers could disagree about where such a request ends.
	if header["Transfer-Encoding"] != nil && (header["Content-Length"] != nil || !req.ProtoAtLeast(1, 1)) {
		return request{}, malformed("its length is ambiguous")
	}
	return request{Request: req, hostHeader: header.Get("Host")}, nil
}

// checkHost refuses a request that asks a target's server for another site.
func (r request) checkHost(target hostrule.Target) error {
	for _, host := range []string{r.hostHeader, r.URL.Host} {
		if err := checkNamedHost(target, "the request's Host", host); err != nil {
			return err
		}
	}
	return nil
}

func checkNamedHost(target hostrule.Target, what, host string) error {
	if host == "" {
		return nil
	}
	if named, err := hostrule.ParseTarget(host, target.Port); err == nil && named == target {
		return nil
	}
	return &hostrule.Refusal{Target: target.String(), Reason: fmt.Sprintf("%s is %s, which differs from the target", what, quote(host))}
}

func describeFailure(err error) (status int, summary, body string) {
	status, summary, advice := http.StatusBadGateway, "sbx could not connect: "+err.Error(), ""
	if refusal, ok := errors.AsType[*hostrule.Refusal](err); ok {
		status, summary = http.StatusForbidden, "sbx refused "+refusal.Error()
		for _, rule := range refusal.Add {
			advice += fmt.Sprintf("To allow it, add %q to network.allow.\n", rule)
		}
	} else if errors.Is(err, errMalformed) {
		status, summary = http.StatusBadRequest, "sbx: "+err.Error()
	}
	summary = printable(summary)
	return status, summary, summary + "\n" + advice
}

// failureResponse puts the reason in the status line too, which is all that
// many clients show of a proxy's answer.
func failureResponse(err error) []byte {
	status, summary, body := describeFailure(err)
	return fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		status, summary, len(body), body)
}
