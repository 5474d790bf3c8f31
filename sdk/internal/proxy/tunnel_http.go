package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"net/http/httputil"
	"slices"

	"golang.org/x/net/http/httpguts"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// carryRequests checks each plain HTTP request in a tunnel. It returns nil
// where another protocol begins: at the start, or after a request to switch.
func (w *watcher) carryRequests() error {
	for mayDiffer := true; ; {
		line, sent, err := w.carryFirstLine()
		switch {
		case err != nil:
			return err
		case string(line) == "PRI * HTTP/2.0\r\n" && w.target.Host.Name() != "":
			return &hostrule.Refusal{Target: w.target.String(), Reason: "HTTP/2 without TLS hides its Host; use HTTP/1.1, TLS or an address"}
		case string(line) == "PRI * HTTP/2.0\r\n", !bytes.Contains(bytes.ToUpper(line), []byte("HTTP/")):
			if !mayDiffer {
				return malformed("what follows an HTTP request is not HTTP")
			}
			_, err = w.in.Discard(sent)
			return err
		}
		if mayDiffer, err = w.carryRequest(sent); err != nil {
			return err
		}
	}
}

// carryFirstLine peeks at a line that could be a request's, or returns none.
// Since a client of another protocol may wait for an answer in mid-line, it
// sends on all but the line's end as it comes, and says how much that was.
func (w *watcher) carryFirstLine() (line []byte, sent int, err error) {
	if err := w.carryBlanks(); err != nil {
		return nil, 0, err
	}
	var writeErr error
	inMethod := true
	line, err = peekThrough(w.in, func(buffered []byte) int {
		const otherProtocol, undecided = 0, -1
		for i, b := range buffered[sent:] {
			switch {
			case b == '\n':
				return sent + i + 1
			case b == ' ' || b == '\t':
				inMethod = false
			case inMethod && !httpguts.IsTokenRune(rune(b)):
				return otherProtocol
			}
		}
		_, writeErr = w.server.Write(buffered[sent:])
		if sent = len(buffered); writeErr != nil || inMethod && sent == maxHead {
			return otherProtocol
		}
		return undecided
	})
	return line, sent, cmp.Or(writeErr, err)
}

// carryBlanks sends on the white space that servers skip before a request.
func (w *watcher) carryBlanks() error {
	for {
		if _, err := w.in.Peek(1); err != nil {
			return err
		}
		buffered, _ := w.in.Peek(w.in.Buffered()) // what is buffered is there
		blanks := len(buffered) - len(bytes.TrimLeft(buffered, " \t\r\n"))
		if blanks == 0 {
			return nil
		}
		if _, err := io.CopyN(w.server, w.in, int64(blanks)); err != nil {
			return err
		}
	}
}

// carryRequest sends the rest of a request, and says whether it asks for
// another protocol.
func (w *watcher) carryRequest(sent int) (upgrades bool, err error) {
	stop := w.within(handshakeTimeout)
	head, err := peekLines(w.in)
	stop()
	if err != nil {
		return false, err
	}
	req, err := parseRequest(head, bufio.NewReader(bytes.NewReader(head)))
	if err != nil {
		return false, err
	}
	if err := cmp.Or(req.checkHost(w.target), w.credentials.CheckPlain(w.target, req.Request)); err != nil {
		return false, err
	}
	if _, err := w.server.Write(head[sent:]); err != nil {
		return false, err
	}
	_, _ = w.in.Discard(len(head)) // it is buffered
	if slices.Contains(req.TransferEncoding, "chunked") {
		err = w.carryChunks()
	} else {
		_, err = io.CopyN(w.server, w.in, req.ContentLength)
	}
	return req.Header["Upgrade"] != nil, err
}

// carryChunks re-encodes a chunked body, so the server sees it end where the proxy did.
func (w *watcher) carryChunks() error {
	chunks := httputil.NewChunkedWriter(w.server)
	if _, err := io.Copy(chunks, httputil.NewChunkedReader(w.in)); err != nil {
		return err
	}
	trailer, err := peekLines(w.in)
	if err != nil {
		return err
	}
	if err := chunks.Close(); err != nil {
		return err
	}
	_, err = io.CopyN(w.server, w.in, int64(len(trailer)))
	return err
}
