package e2btest

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
)

// A Fault handles a request instead of next, which would serve it normally.
type Fault func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc)

// Pass serves a request normally, to delay the next fault in the queue.
func Pass() Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) { next(w, r) }
}

// RateLimited answers 429 with a Retry-After of that many seconds.
func RateLimited(retryAfter int) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		w.Header().Set("Retry-After", strconv.Itoa(retryAfter))
		w.Header().Set("RateLimit-Limit", "1")
		w.Header().Set("RateLimit-Remaining", "0")
		w.Header().Set("RateLimit-Reset", strconv.Itoa(retryAfter))
		writeJSON(w, http.StatusTooManyRequests, refusal(http.StatusTooManyRequests, "Rate limit exceeded"))
	}
}

// QuotaReached answers 429 without Retry-After, naming a maximum of 20.
func QuotaReached() Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		writeJSON(w, http.StatusTooManyRequests, quotaRefusal(20))
	}
}

// Fail answers with a status. The request has no effect.
func Fail(status int) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		writeJSON(w, status, apiError{status, http.StatusText(status), map[int]string{
			http.StatusInternalServerError: "internal_server_error",
			http.StatusServiceUnavailable:  "sandbox_capacity_unavailable",
			http.StatusGatewayTimeout:      "sandbox_placement_timeout",
		}[status]})
	}
}

// FailAfterEffect lets the request take effect, then answers with a status.
func FailAfterEffect(status int) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		next(httptest.NewRecorder(), r)
		Fail(status)(w, r, next)
	}
}

// LoseRequest drops the connection. The request has no effect.
func LoseRequest() Fault {
	return func(http.ResponseWriter, *http.Request, http.HandlerFunc) { panic(http.ErrAbortHandler) }
}

// LoseReply lets the request take effect, then drops the connection.
func LoseReply() Fault {
	return func(_ http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		next(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}
}

// DelayEffect drops the connection at once, and sends on the channel a function that makes the
// request take effect. The channel must be buffered.
func DelayEffect(late chan<- func()) Fault {
	return func(_ http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		body, _ := io.ReadAll(r.Body)
		kept := r.Clone(context.Background())
		kept.Body = io.NopCloser(bytes.NewReader(body))
		late <- func() { next(httptest.NewRecorder(), kept) }
		panic(http.ErrAbortHandler)
	}
}

// CutBody drops the connection after that many bytes of the reply's body.
func CutBody(size int) Fault {
	return cut(func(http.Header, []byte) int { return size })
}

// CutStream drops the connection after that many whole messages: frames of a
// Connect stream, or else lines.
func CutStream(messages int) Fault {
	return cut(func(header http.Header, body []byte) int {
		framed, size := strings.HasPrefix(header.Get("Content-Type"), "application/connect+"), 0
		for range messages {
			const prefix = 5
			rest := body[min(size, len(body)):]
			switch end := bytes.IndexByte(rest, '\n'); {
			case framed && len(rest) >= prefix:
				size += prefix + int(binary.BigEndian.Uint32(rest[1:]))
			case !framed && end >= 0:
				size += end + 1
			default:
				return len(body) + 1
			}
		}
		return size
	})
}

// cut takes a function that finds where to truncate, given the reply so far.
func cut(place func(header http.Header, body []byte) int) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		next(&cutWriter{ResponseWriter: w, place: place}, r)
	}
}

type cutWriter struct {
	http.ResponseWriter
	place func(http.Header, []byte) int
	body  []byte
}

func (w *cutWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *cutWriter) Write(p []byte) (int, error) {
	sent := len(w.body)
	w.body = append(w.body, p...)
	end := w.place(w.Header(), w.body)
	if end > len(w.body) {
		return w.ResponseWriter.Write(p)
	}
	_, _ = w.ResponseWriter.Write(w.body[sent:end])
	_ = http.NewResponseController(w.ResponseWriter).Flush()
	panic(http.ErrAbortHandler)
}
