// Package control is a client for E2B's control plane, and the only code that
// sends the API key anywhere.
package control

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// RequestLife is how long the API works on a request before it abandons it.
	RequestLife = 70 * time.Second

	// rateLimitTimeout bounds the time that one call spends waiting for rate limits.
	rateLimitTimeout = 5 * time.Minute

	largestReply = 16 << 20
)

// Client calls one account's API.
type Client struct {
	URL, Key string

	// HTTP must follow no redirect, which would pass the key on.
	HTTP *http.Client
}

// Refusal is an answer other than success, from the API or a sandbox's proxy.
type Refusal struct {
	Status  int
	Message string

	// PortClosed says that the sandbox runs, and nothing listens on that port.
	PortClosed bool
}

func (r *Refusal) Error() string { return fmt.Sprintf("E2B answered %d: %s", r.Status, r.Message) }

// ReadRefusal takes the message from a body that may or may not be JSON.
func ReadRefusal(response *http.Response) *Refusal {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10)) // a part will do
	var decoded struct {
		Message string
		Port    json.RawMessage
	}
	if json.Unmarshal(body, &decoded) != nil || decoded.Message == "" {
		decoded.Message = string(body)
	}
	message := cmp.Or(strings.Join(strings.Fields(decoded.Message), " "), http.StatusText(response.StatusCode))
	return &Refusal{Status: response.StatusCode, Message: fmt.Sprintf("%.300s", message), PortClosed: decoded.Port != nil}
}

// StatusOf returns the status of a [Refusal], and zero for any other error.
func StatusOf(err error) int {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Status
	}
	return 0
}

// Unanswered reports whether a request may still take effect although it failed.
func Unanswered(err error) bool {
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return false
	}
	status, code := StatusOf(err), sdk.CodeOf(err)
	return status == 0 && (code == sdk.CodeUnavailable || code == sdk.CodeCanceled) ||
		status == http.StatusBadGateway || status == http.StatusGatewayTimeout
}

// call makes a request, and retries it after a rate limit. A 404 is never [sdk.CodeNotFound] here:
// only the caller knows what it means.
func (c *Client) call(ctx context.Context, method, path string, body, reply any) (http.Header, error) {
	if c.Key == "" {
		return nil, sdk.Errorf(sdk.CodeDenied, "there is no API key for E2B; set E2B_API_KEY, or api_key in the backend block")
	}
	deadline := time.Now().Add(rateLimitTimeout)
	for {
		header, err := c.send(ctx, method, path, body, reply)
		if StatusOf(err) != http.StatusTooManyRequests || header.Get("Retry-After") == "" {
			return header, classify(err)
		}
		seconds, _ := strconv.ParseUint(header.Get("Retry-After"), 10, 31)
		delay := max(time.Duration(seconds)*time.Second, 250*time.Millisecond)
		if time.Now().Add(delay).After(deadline) {
			return nil, sdk.Errorf(sdk.CodeQuota, "E2B's rate limit lasts beyond %s; try again later: %w", rateLimitTimeout, err)
		}
		if cut := sdk.Sleep(ctx, delay); cut != nil {
			return nil, fmt.Errorf("%w while waiting after %w", cut, err)
		}
	}
}

func (c *Client) send(ctx context.Context, method, path string, body, reply any) (http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestLife)
	defer cancel()
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, &encoded)
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-API-Key", c.Key)
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		refusal := ReadRefusal(response)
		refusal.Message = strings.ReplaceAll(refusal.Message, c.Key, "(the key)")
		return response.Header, refusal
	}
	if reply != nil {
		if err := json.NewDecoder(io.LimitReader(response.Body, largestReply)).Decode(reply); err != nil {
			return nil, fmt.Errorf("reading the reply: %w", err)
		}
	}
	return response.Header, nil
}

func classify(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	switch StatusOf(err) {
	case 0:
		return sdk.Errorf(sdk.CodeUnavailable, "cannot reach E2B: %w", err)
	case http.StatusBadRequest:
		return sdk.Errorf(sdk.CodeInvalid, "%w", err)
	case http.StatusUnauthorized:
		return sdk.Errorf(sdk.CodeDenied, "%w; check E2B_API_KEY, or api_key in the backend block", err)
	case http.StatusForbidden:
		return sdk.Errorf(sdk.CodeDenied, "%w", err)
	case http.StatusTooManyRequests:
		return sdk.Errorf(sdk.CodeQuota, "%w; stop or destroy a sandbox, or raise the account's limit", err)
	default:
		return sdk.Errorf(sdk.CodeUnavailable, "%w", err)
	}
}
