package e2btest

import (
	"cmp"
	"net/http"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest/internal/agent"
)

// The default timeouts of the two generations, in seconds.
const (
	oldTimeout = 15
	newTimeout = 300
)

type createRequest struct {
	TemplateID      string
	Timeout         int32
	AutoPause       bool
	AutoPauseMemory bool
	AutoResume      struct{ Enabled bool }
	Secure          bool
	Metadata        map[string]string
	EnvVars         map[string]string
	AllowInternet   *bool `json:"allow_internet_access"`
	Network         *networkConfig
	VolumeMounts    []struct{}
	IAM             *struct{}
}

func (s *Server) createOld(c call) (answer, error) {
	r := createRequest{Timeout: oldTimeout, AutoPauseMemory: true}
	if err := c.decode(&r); err != nil {
		return answer{}, err
	}
	return s.create(r)
}

func (s *Server) createNew(c call) (answer, error) {
	r := createRequest{Timeout: newTimeout, AutoPauseMemory: true}
	if err := c.decode(&r); err != nil {
		return answer{}, err
	}
	r.Secure = true
	return s.create(r)
}

func (s *Server) create(r createRequest) (answer, error) {
	t, image, err := s.findBuild(r.TemplateID)
	if err != nil {
		return answer{}, err
	}
	lifetime, lifetimeErr := s.lifetime(r.Timeout, 1)
	network := cmp.Or(r.Network, &networkConfig{})
	public := network.AllowPublicTraffic == nil || *network.AllowPublicTraffic
	switch err := cmp.Or(lifetimeErr, network.validate(s.options, t)); {
	case err != nil:
		return answer{}, err
	case !r.AutoPauseMemory && (!r.AutoPause || r.AutoResume.Enabled):
		return answer{}, invalid("autoPauseMemory: false needs autoPause, and no autoResume")
	case !public && !r.Secure:
		return answer{}, invalid("allowPublicTraffic: false needs secure: true")
	case r.Secure && agent.Version(t.EnvdVersion).Before(agent.SinceSecure):
		return answer{}, invalid("the template is too old for secured access: rebuild it")
	case len(r.VolumeMounts) > 0 || r.IAM != nil:
		return answer{}, errFeatureGated
	}
	b := &sandbox{
		Sandbox: Sandbox{
			Template: cmp.Or(t.Name, t.id), Metadata: r.Metadata, EnvVars: r.EnvVars,
			AutoPause: r.AutoPause, AutoResume: r.AutoResume.Enabled, Egress: network.effective(r.AllowInternet), Rules: network.Rules,
		},
		template: t, firstLifetime: lifetime, pauseMemory: r.AutoPauseMemory, network: r.Network, allowInternet: r.AllowInternet,
	}
	err = s.admit(b, r.Secure, public, image)
	return answer{status: http.StatusCreated, body: b.access()}, err
}

func get(_ call, b *sandbox) (answer, error) {
	return answer{status: http.StatusOK, body: b.detail()}, nil
}

func (s *Server) remove(_ call, b *sandbox) (answer, error) {
	s.kill(b)
	return noContent, nil
}

func pause(c call, b *sandbox) (answer, error) {
	r := struct{ Memory bool }{true}
	switch err := c.decodeOptional(&r); {
	case err != nil:
		return answer{}, err
	case b.snapshotting:
		return answer{}, errInTransition
	case b.State == Paused:
		return answer{}, refusal(http.StatusConflict, "sandbox %q is already paused", b.ID)
	default:
		return noContent, b.pause(r.Memory)
	}
}

// requiredTimeout reads the body of a call that has no default.
func requiredTimeout(c call) (int32, error) {
	var r struct{ Timeout *int32 }
	if err := c.decode(&r); err != nil {
		return 0, err
	}
	if r.Timeout == nil || *r.Timeout < 0 {
		return 0, invalid("timeout is required, and must be at least 0")
	}
	return *r.Timeout, nil
}

func (s *Server) connectOld(c call, b *sandbox) (answer, error) {
	timeout, err := requiredTimeout(c)
	if err != nil {
		return answer{}, err
	}
	return s.connect(b, timeout, true)
}

func (s *Server) connectNew(c call, b *sandbox) (answer, error) {
	r := struct {
		Timeout int32
		Memory  bool
	}{newTimeout, true}
	if err := c.decodeOptional(&r); err != nil {
		return answer{}, err
	}
	return s.connect(b, r.Timeout, r.Memory)
}

func (s *Server) connect(b *sandbox, timeout int32, memory bool) (answer, error) {
	lifetime, err := s.lifetime(timeout, 0)
	switch {
	case err != nil:
		return answer{}, err
	case b.snapshotting:
		return answer{}, errInTransition
	case b.State == Running:
		s.extend(b, lifetime)
		return answer{status: http.StatusOK, body: b.access()}, nil
	case !memory && b.machine != nil:
		if err := b.pause(false); err != nil {
			return answer{}, err
		}
	}
	return answer{status: http.StatusCreated, body: b.access()}, s.resume(b, lifetime)
}

func (s *Server) resumeOld(c call, b *sandbox) (answer, error) {
	r := struct {
		Timeout   int32
		AutoPause bool
	}{oldTimeout, b.AutoPause}
	if err := c.decodeOptional(&r); err != nil {
		return answer{}, err
	}
	if b.State == Running {
		return answer{}, refusal(http.StatusConflict, "sandbox %q is already running", b.ID)
	}
	b.AutoPause = r.AutoPause
	return s.connect(b, r.Timeout, true)
}

func (s *Server) setTimeout(c call, b *sandbox) (answer, error) {
	timeout, err := requiredTimeout(c)
	if err == nil {
		s.expireAt(b, time.Now().Add(seconds(timeout)))
	}
	return noContent, err
}

func (s *Server) refresh(c call, b *sandbox) (answer, error) {
	var r struct{ Duration int32 }
	if err := c.decodeOptional(&r); err != nil {
		return answer{}, err
	}
	if r.Duration < 0 || r.Duration > 3600 {
		return answer{}, invalid("duration must be from 0 to 3600")
	}
	s.extend(b, seconds(max(r.Duration, oldTimeout)))
	return noContent, nil
}
