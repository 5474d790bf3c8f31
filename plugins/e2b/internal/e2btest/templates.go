package e2btest

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest/internal/agent"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest/internal/machine"
)

const (
	defaultTag = "default"
	teamSlug   = "team"
)

// A Template is what sandboxes are made from.
type Template struct {
	Name string
	// EnvdVersion is 0.6.13 unless set. An older version lacks the later features.
	EnvdVersion string
	// Workdir, if set, is what an empty path means instead of the user's home.
	Workdir string
	// Interpreter runs the code interpreter on port 49999.
	Interpreter bool
	// Forbidden makes it another team's.
	Forbidden bool
}

type template struct {
	Template
	id     string
	builds map[string]machine.Image // by tag
	// source and taken are set for a snapshot.
	source string
	taken  time.Time
}

func initialTemplates(extra []Template) []*template {
	var all []*template
	for _, t := range slices.Concat(extra, []Template{{Name: "base"}, {Name: "code-interpreter-v1", Interpreter: true}}) {
		t.EnvdVersion = cmp.Or(t.EnvdVersion, "0.6.13")
		all = append(all, &template{Template: t, id: randomID(), builds: map[string]machine.Image{defaultTag: nil}})
	}
	return all
}

var referencePattern = regexp.MustCompile(`^((?:[a-z0-9_-]+/)?[a-z0-9_-]+)(?::([a-z0-9._-]+))?$`)

func parseReference(reference string) (name, tag string, err error) {
	parts := referencePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(reference)))
	if parts == nil {
		return "", "", invalid("invalid template reference %q", reference)
	}
	return strings.TrimPrefix(parts[1], teamSlug+"/"), cmp.Or(parts[2], defaultTag), nil
}

func (t *template) isCalled(name string) bool {
	return name == t.id || t.Name != "" && strings.TrimPrefix(name, teamSlug+"/") == t.Name
}

func (s *Server) findTemplate(reference string) (t *template, tag string, err error) {
	name, tag, err := parseReference(reference)
	if err != nil {
		return nil, "", err
	}
	switch i := slices.IndexFunc(s.templates, func(t *template) bool { return t.isCalled(name) }); {
	case i < 0:
		return nil, "", refusal(http.StatusNotFound, "template '%s' not found", name)
	case s.templates[i].Forbidden:
		return nil, "", refusal(http.StatusForbidden, "you don't have access to template '%s'", name)
	default:
		return s.templates[i], tag, nil
	}
}

func (s *Server) findBuild(reference string) (*template, machine.Image, error) {
	t, tag, err := s.findTemplate(reference)
	if err != nil {
		return nil, nil, err
	}
	image, ok := t.builds[tag]
	if !ok {
		return nil, nil, refusal(http.StatusNotFound, "tag '%s' does not exist for template '%s'", tag, cmp.Or(t.Name, t.id))
	}
	return t, image, nil
}

func (s *Server) alias(c call) (answer, error) {
	t, _, err := s.findTemplate(c.PathValue("reference"))
	if err != nil {
		return answer{}, err
	}
	return answer{status: http.StatusOK, body: map[string]any{"templateID": t.id, "public": t.source == ""}}, nil
}

func (s *Server) deleteTemplate(c call) (answer, error) {
	t, _, err := s.findTemplate(c.PathValue("reference"))
	if err != nil {
		return answer{}, err
	}
	for _, b := range s.sandboxes {
		if b.template == t {
			return answer{}, invalid("cannot delete template '%s' while sandboxes use it", t.id)
		}
	}
	s.templates = slices.DeleteFunc(s.templates, func(other *template) bool { return other == t })
	return noContent, nil
}

type snapshotView struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
	taken      time.Time
}

func (t *template) snapshotView(tag string) snapshotView {
	if t.Name == "" {
		return snapshotView{t.id + ":" + tag, []string{}, t.taken}
	}
	name := teamSlug + "/" + t.Name + ":" + tag
	return snapshotView{name, []string{name}, t.taken}
}

// checkpoint renews the image of a sandbox that then runs on.
func (b *sandbox) checkpoint() error {
	if agent.Version(b.template.EnvdVersion).Before(agent.SinceSnapshots) {
		return invalid("the template is too old for snapshots: rebuild it")
	}
	if err := b.capture(true); err != nil {
		return err
	}
	return b.machine.Thaw()
}

func (s *Server) snapshot(c call, b *sandbox) (answer, error) {
	var r struct{ Name string }
	err := c.decode(&r)
	name, tag := "", defaultTag
	if err == nil && r.Name != "" {
		name, tag, err = parseReference(r.Name)
	}
	if err == nil {
		err = b.checkpoint()
	}
	if err != nil {
		return answer{}, err
	}
	t, _, _ := s.findTemplate(name)
	if t == nil {
		t = &template{Template: b.template.Template, id: randomID(), builds: map[string]machine.Image{}}
		s.templates = append(s.templates, t)
		t.Name = name
	}
	t.builds[tag], t.source, t.taken = b.image, b.ID, time.Now()
	return answer{status: http.StatusCreated, body: t.snapshotView(tag)}, nil
}

func (s *Server) listSnapshots(c call) (answer, error) {
	query, found := c.URL.Query(), []snapshotView{}
	for _, t := range s.templates {
		if t.source == "" || t.source != cmp.Or(query.Get("sandboxID"), t.source) || query.Has("name") && !t.isCalled(query.Get("name")) {
			continue
		}
		for tag := range t.builds {
			found = append(found, t.snapshotView(tag))
		}
	}
	return page(s, c, found, func(v snapshotView) string { return position(v.taken, v.SnapshotID) })
}

func (s *Server) fork(c call, b *sandbox) (answer, error) {
	r := struct{ Timeout, Count int32 }{oldTimeout, 1}
	if err := c.decodeOptional(&r); err != nil {
		return answer{}, err
	}
	if r.Count < 1 || r.Count > 100 {
		return answer{}, invalid("count must be from 1 to 100")
	}
	lifetime, err := s.lifetime(r.Timeout, 1)
	if err == nil {
		err = b.checkpoint()
	}
	if err != nil {
		return answer{}, err
	}
	results := make([]struct {
		Sandbox *accessView `json:"sandbox,omitempty"`
		Error   *apiError   `json:"error,omitempty"`
	}, r.Count)
	for i := range results {
		clone := *b
		clone.machine, clone.expiry, clone.image, clone.firstLifetime = nil, nil, nil, lifetime
		if err := s.admit(&clone, b.AccessToken != "", b.TrafficToken == "", b.image); err != nil {
			results[i].Error = asRefusal(err)
		} else {
			results[i].Sandbox = new(clone.access())
		}
	}
	return answer{status: http.StatusCreated, body: results}, nil
}
