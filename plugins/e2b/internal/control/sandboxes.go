package control

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// The bounds of [Client.Extend].
const (
	ShortestExtension = 15 * time.Second
	LongestExtension  = time.Hour
)

// Sandbox is the API's description of a sandbox. No single call fills in every field.
type Sandbox struct {
	ID          string            `json:"sandboxID"`
	State       string            `json:"state"`
	StartedAt   time.Time         `json:"startedAt"` // of its latest run
	EndAt       time.Time         `json:"endAt"`     // when it will expire, or was paused
	Metadata    map[string]string `json:"metadata"`
	EnvdVersion string            `json:"envdVersion"`
	Domain      string            `json:"domain"`

	Network Network `json:"network"` // only from Get

	AccessToken  string `json:"envdAccessToken"`    // not in a list
	TrafficToken string `json:"trafficAccessToken"` // only from Create and Connect
}

// StatePaused is the State of a sandbox that does not run.
const StatePaused = "paused"

// Paused reports whether the sandbox is an image and runs nothing.
func (s Sandbox) Paused() bool { return s.State == StatePaused }

// Egress is a sandbox's outbound rules. Allow beats deny.
type Egress struct {
	Allow []string `json:"allowOut,omitempty"`
	Deny  []string `json:"denyOut,omitempty"`
}

// NewSandbox is a sandbox to make.
type NewSandbox struct {
	Template    string
	Lifetime    time.Duration
	Metadata    map[string]string
	Egress      Egress
	AutoPause   bool // which keeps the disk and not the memory
	PublicPorts bool
}

// ValidID reports whether text has the form of E2B's ids, which go into paths
// and host names.
func ValidID(text string) bool {
	return text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
}

// seconds rounds up, and never to zero, which would end a sandbox at once.
func seconds(d time.Duration) int64 {
	const most = 1<<31 - 1
	return int64(min(max(d-1, 0)/time.Second+1, most))
}

// Create makes a secured sandbox. It is not idempotent.
func (c *Client) Create(ctx context.Context, s NewSandbox) (Sandbox, error) {
	type network struct {
		Egress
		Public bool `json:"allowPublicTraffic"`
	}
	return c.postToEither(ctx, "/sandboxes", struct {
		Template    string            `json:"templateID"`
		Timeout     int64             `json:"timeout"`
		Secure      bool              `json:"secure"`
		Metadata    map[string]string `json:"metadata"`
		Network     network           `json:"network"`
		AutoPause   bool              `json:"autoPause"`
		PauseMemory bool              `json:"autoPauseMemory"` // false is refused without autoPause
	}{s.Template, seconds(s.Lifetime), true, s.Metadata, network{s.Egress, s.PublicPorts}, s.AutoPause, !s.AutoPause})
}

// Connect resumes a paused sandbox for that long. It never shortens the life
// of a running one.
func (c *Client) Connect(ctx context.Context, id string, lifetime time.Duration) (Sandbox, error) {
	return c.postToEither(ctx, "/sandboxes/"+id+"/connect", map[string]int64{"timeout": seconds(lifetime)})
}

// postToEither tries a route that E2B has deprecated, and then its successor,
// which older self-hosted servers lack.
func (c *Client) postToEither(ctx context.Context, path string, body any) (sandbox Sandbox, err error) {
	for _, generation := range []string{"", "/v2"} {
		if _, err = c.call(ctx, http.MethodPost, generation+path, body, &sandbox); StatusOf(err) != http.StatusNotFound {
			break
		}
	}
	return sandbox, checked(err, sandbox)
}

func checked(err error, sandboxes ...Sandbox) error {
	for _, sandbox := range sandboxes {
		if err == nil && !ValidID(sandbox.ID) {
			return sdk.Errorf(sdk.CodeUnavailable, "the reply has %.40q for a sandbox's id; check that api_url is E2B's API", sandbox.ID)
		}
	}
	return err
}

// Get describes a sandbox without waking it or extending its life.
func (c *Client) Get(ctx context.Context, id string) (sandbox Sandbox, err error) {
	_, err = c.call(ctx, http.MethodGet, "/sandboxes/"+id, nil, &sandbox)
	return sandbox, checked(err, sandbox)
}

// List returns the running and paused sandboxes with one entry of metadata.
// The server decodes the filter three times, so both parts must be text that
// needs no escaping.
func (c *Client) List(ctx context.Context, key, value string) ([]Sandbox, error) {
	// The results may get deleted, so check the server's filter. A sandbox with an invalid id is kept, to be reported.
	all, err := listAll(ctx, c, "/v2/sandboxes", url.Values{"metadata": {key + "=" + value}}, func(s Sandbox) bool {
		return s.Metadata[key] == value || !ValidID(s.ID)
	})
	if err := checked(err, all...); err != nil {
		return nil, err
	}
	return all, nil
}

// ListLabelled returns the sandboxes that have any value for a key of their metadata.
func (c *Client) ListLabelled(ctx context.Context, key string) ([]Sandbox, error) {
	return listAll(ctx, c, "/v2/sandboxes", url.Values{}, func(s Sandbox) bool { return s.Metadata[key] != "" })
}

// listAll reads every page of a list.
func listAll[Item any](ctx context.Context, c *Client, path string, query url.Values, keep func(Item) bool) ([]Item, error) {
	var all []Item
	for seen := map[string]bool{}; ; {
		var page []Item
		header, err := c.call(ctx, http.MethodGet, path+"?"+query.Encode(), nil, &page)
		if err != nil {
			return nil, err
		}
		for _, item := range page {
			if keep(item) {
				all = append(all, item)
			}
		}
		switch next := header.Get("X-Next-Token"); {
		case next == "":
			return all, nil
		case seen[next]:
			return nil, sdk.Errorf(sdk.CodeUnavailable, "E2B's list repeats a page; try again later")
		default:
			seen[next] = true
			query.Set("nextToken", next)
		}
	}
}

// Ping finds out whether the API answers and accepts the key.
func (c *Client) Ping(ctx context.Context) error {
	_, err := c.call(ctx, http.MethodGet, "/v2/sandboxes?limit=1", nil, new([]Sandbox))
	return err
}

// Delete removes a sandbox and its pause image. Finding neither is success.
func (c *Client) Delete(ctx context.Context, id string) error {
	if err := c.change(ctx, http.MethodDelete, id, nil); StatusOf(err) != http.StatusNotFound {
		return err
	}
	return nil
}

// Pause keeps a sandbox's disk and drops its memory.
func (c *Client) Pause(ctx context.Context, id string) error {
	return c.change(ctx, http.MethodPost, id+"/pause", map[string]bool{"memory": false})
}

// SetLifetime makes a running sandbox expire that long from now, even if that
// is sooner than before. E2B silently caps it at the account's longest run.
func (c *Client) SetLifetime(ctx context.Context, id string, lifetime time.Duration) error {
	return c.change(ctx, http.MethodPost, id+"/timeout", map[string]int64{"timeout": seconds(lifetime)})
}

// Extend makes a running sandbox last at least that long from now.
func (c *Client) Extend(ctx context.Context, id string, lifetime time.Duration) error {
	return c.change(ctx, http.MethodPost, id+"/refreshes", map[string]int64{"duration": seconds(lifetime)})
}

func (c *Client) change(ctx context.Context, method, path string, body any) error {
	_, err := c.call(ctx, method, "/sandboxes/"+path, body, nil)
	return err
}
