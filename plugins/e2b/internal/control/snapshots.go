package control

import (
	"context"
	"net/http"
	"net/url"
	"strings"
)

// Snapshot is a template that holds a sandbox's disk and memory.
type Snapshot struct {
	ID string `json:"snapshotID"` // team/name:tag, which Create takes as a template
}

// Name returns the name that the snapshot was created with.
func (s Snapshot) Name() string {
	name, _, _ := strings.Cut(s.ID[strings.LastIndex(s.ID, "/")+1:], ":")
	return name
}

// Snapshot saves a running sandbox, and breaks its open connections. Using a
// name again replaces what the name stands for.
func (c *Client) Snapshot(ctx context.Context, id, name string) (snapshot Snapshot, err error) {
	_, err = c.call(ctx, http.MethodPost, "/sandboxes/"+id+"/snapshots", map[string]string{"name": name}, &snapshot)
	return snapshot, err
}

// Snapshots lists the team's snapshots, or only the named one.
func (c *Client) Snapshots(ctx context.Context, name string) ([]Snapshot, error) {
	query := url.Values{}
	if name != "" {
		query.Set("name", name)
	}
	// The results may get deleted, so check the server's filter.
	return listAll(ctx, c, "/snapshots", query, func(s Snapshot) bool { return name == "" || s.Name() == name })
}

// DeleteSnapshot is refused with 400 while a sandbox that was made from it
// exists. Finding none is success.
func (c *Client) DeleteSnapshot(ctx context.Context, s Snapshot) error {
	if _, err := c.call(ctx, http.MethodDelete, "/templates/"+url.PathEscape(s.ID), nil, nil); StatusOf(err) != http.StatusNotFound {
		return err
	}
	return nil
}
