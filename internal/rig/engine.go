package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
)

// An engine is a server of the Docker API. The rig makes its three calls by hand,
// so that it builds in seconds and shares no fault with the client under test.
type engine struct{ dir, socket string }

func engineIn(dir string) engine { return engine{dir, filepath.Join(dir, "api.sock")} }

func (e engine) address() string { return "unix://" + e.socket }

func (e engine) call(ctx context.Context, method, path string, body io.Reader) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://engine"+path, body)
	if err != nil {
		return nil, err
	}
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", e.socket)
		},
	}}
	return exchange(&client, request)
}

// exchange returns the body of a reply, or makes an error of a refusal.
func exchange(client *http.Client, request *http.Request) ([]byte, error) {
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		return nil, fmt.Errorf("%s %s: %s: %s", request.Method, request.URL.Path, response.Status, bytes.TrimSpace(reply))
	}
	return reply, err
}

func (e engine) ping(ctx context.Context) error {
	_, err := e.call(ctx, http.MethodGet, "/_ping", nil)
	return err
}

// seed imports the small images that every engine has.
func (e engine) seed(ctx context.Context) error {
	return errors.Join(e.ensure(ctx, Busybox, ""), e.ensure(ctx, Empty, ""))
}

// ensure imports an image unless the engine has it.
func (e engine) ensure(ctx context.Context, image, debianTar string) error {
	if e.has(ctx, image) {
		return nil
	}
	// A second import would move the name to a new id under a running test.
	held, err := lock(ctx, e.dir)
	if err != nil {
		return err
	}
	defer held.Close()
	if e.has(ctx, image) {
		return nil
	}
	if err := e.importImage(ctx, image, debianTar); err != nil {
		return fmt.Errorf("importing %s: %w", image, err)
	}
	return nil
}

func (e engine) has(ctx context.Context, image string) bool {
	_, err := e.call(ctx, http.MethodGet, "/images/"+image+"/json", nil)
	return err == nil
}

func (e engine) importImage(ctx context.Context, image, debianTar string) error {
	archive, changes, err := openImage(image, debianTar)
	if err != nil {
		return err
	}
	defer archive.Close()
	query := url.Values{"fromSrc": {"-"}, "repo": {image}, "changes": changes}
	reply, err := e.call(ctx, http.MethodPost, "/images/create?"+query.Encode(), archive)
	if err != nil {
		return err
	}
	// A failure after the first byte of the reply comes as one of its messages.
	for line := range strings.Lines(string(reply)) {
		var message struct{ Error string }
		if json.Unmarshal([]byte(line), &message) == nil && message.Error != "" {
			return errors.New(message.Error)
		}
	}
	return nil
}
