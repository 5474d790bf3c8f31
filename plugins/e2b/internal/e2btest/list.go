package e2btest

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxPageSize = 100

// parseMetadata decodes what the query's own decoding left: the whole, then each part.
func parseMetadata(filter string) (map[string]string, error) {
	filter, err := url.QueryUnescape(filter)
	if err != nil {
		return nil, invalid("invalid metadata filter: %v", err)
	}
	if filter == "" {
		return nil, nil
	}
	wanted := map[string]string{}
	for pair := range strings.SplitSeq(filter, "&") {
		parts := strings.Split(pair, "=")
		if len(parts) != 2 {
			return nil, invalid("invalid key value pair in the metadata filter")
		}
		key, keyErr := url.QueryUnescape(parts[0])
		value, valueErr := url.QueryUnescape(parts[1])
		if err := cmp.Or(keyErr, valueErr); err != nil {
			return nil, invalid("invalid metadata filter: %v", err)
		}
		wanted[key] = value
	}
	return wanted, nil
}

func (b *sandbox) hasMetadata(wanted map[string]string) bool {
	for key, value := range wanted {
		if have, ok := b.Metadata[key]; !ok || have != value {
			return false
		}
	}
	return true
}

func (s *Server) matching(query url.Values) ([]listedView, error) {
	metadata, err := parseMetadata(query.Get("metadata"))
	if err != nil {
		return nil, err
	}
	states := strings.Split(cmp.Or(query.Get("state"), "running,paused"), ",")
	if slices.ContainsFunc(states, func(state string) bool { return State(state) != Running && State(state) != Paused }) {
		return nil, invalid("state must be running or paused")
	}
	var after time.Time
	if query.Has("startedAfter") {
		if after, err = time.Parse(time.RFC3339, query.Get("startedAfter")); err != nil {
			return nil, invalid("invalid startedAfter: %v", err)
		}
	}
	found := []listedView{}
	for _, b := range s.sandboxes {
		if !b.snapshotting && b.hasMetadata(metadata) && slices.Contains(states, string(b.State)) && !b.StartedAt.Before(after) &&
			(!query.Has("template") || b.template.isCalled(query.Get("template"))) {
			found = append(found, b.listed())
		}
	}
	return found, nil
}

func (s *Server) listRunning(c call) (answer, error) {
	found, err := s.matching(url.Values{"metadata": {c.URL.Query().Get("metadata")}, "state": {string(Running)}})
	return answer{status: http.StatusOK, body: found}, err
}

func (s *Server) list(c call) (answer, error) {
	found, err := s.matching(c.URL.Query())
	if err != nil {
		return answer{}, err
	}
	running := 0
	for _, view := range found {
		if view.State == Running {
			running++
		}
	}
	a, err := page(s, c, found, func(v listedView) string { return position(v.StartedAt, v.SandboxID) })
	if err == nil {
		a.header.Set("X-Total-Running", strconv.Itoa(running))
	}
	return a, err
}

// position sorts by time. A cursor holds one, so it outlives its item.
func position(t time.Time, id string) string { return fmt.Sprintf("%020d %s", t.UnixNano(), id) }

func page[Item any](s *Server, c call, items []Item, positionOf func(Item) string) (answer, error) {
	query := c.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPageSize)))
	if err != nil || limit < 1 || limit > maxPageSize {
		return answer{}, invalid("limit must be from 1 to %d", maxPageSize)
	}
	limit = min(limit, cmp.Or(s.options.PageSize, limit))
	direction := map[string]int{"": -1, "desc": -1, "asc": 1}[query.Get("order")]
	if direction == 0 {
		return answer{}, invalid("order must be asc or desc")
	}
	cursor, err := base64.URLEncoding.DecodeString(query.Get("nextToken"))
	if err != nil {
		return answer{}, invalid("invalid next token")
	}
	slices.SortFunc(items, func(a, b Item) int { return direction * strings.Compare(positionOf(a), positionOf(b)) })
	items = slices.DeleteFunc(items, func(item Item) bool {
		return len(cursor) > 0 && direction*strings.Compare(positionOf(item), string(cursor)) <= 0
	})
	header := http.Header{}
	if len(items) > limit {
		items = items[:limit]
		header.Set("X-Next-Token", base64.URLEncoding.EncodeToString([]byte(positionOf(items[limit-1]))))
	}
	return answer{http.StatusOK, items, header}, nil
}
