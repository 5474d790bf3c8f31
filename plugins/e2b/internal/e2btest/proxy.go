package e2btest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest/internal/machine"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
)

var errNoSandbox = refusal(http.StatusBadGateway, "The sandbox was not found")

// A target is one port of one sandbox.
type target struct {
	id   string
	port int
}

func targetOf(r *http.Request) (target, error) {
	host := (&url.URL{Host: r.Host}).Hostname()
	id, port := r.Header.Get(envd.HeaderSandboxID), r.Header.Get(envd.HeaderSandboxPort)
	if shared := host == "localhost" || strings.HasPrefix(host, "sandbox.") || net.ParseIP(host) != nil; !shared {
		label, _, _ := strings.Cut(host, ".")
		port, id, _ = strings.Cut(label, "-")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	parts := sandboxID.FindStringSubmatch(id)
	if err != nil || parts == nil {
		return target{}, errors.New("the request needs a valid sandbox ID and port")
	}
	return target{parts[1], int(number)}, nil
}

func (s *Server) proxy() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Otherwise the first byte of a reply would close a body that is still being passed on.
		_ = http.NewResponseController(w).EnableFullDuplex()
		s.recorder.serve(w, r, Route(r.Method+" "+r.URL.Path), true, s.forward)
		_ = r.Body.Close()
	})
}

func (s *Server) forward(w http.ResponseWriter, r *http.Request) {
	to, err := targetOf(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	traffic, m, err := s.reach(to, r.Header)
	if err != nil {
		refuseTraffic(w, r, to.id, asRefusal(err), 0)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(traffic, cancel)()
	w.Header()["Content-Type"] = nil // or net/http would guess one for a reply that has none
	(&httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) { p.Out.URL.Scheme, p.Out.URL.Host = "http", "localhost" },
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return m.Dial(to.port) },
			DisableKeepAlives: true, DisableCompression: true,
		},
		FlushInterval: -1,
		ErrorLog:      quiet(),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, _ error) {
			if traffic.Err() != nil {
				refuseTraffic(w, r, to.id, errNoSandbox, 0)
			} else {
				refuseTraffic(w, r, to.id, refusal(http.StatusBadGateway, "The sandbox is running but port is not open"), to.port)
			}
		},
	}).ServeHTTP(w, r.WithContext(ctx))
}

// reach admits a request, and wakes its sandbox if that resumes by itself.
func (s *Server) reach(to target, header http.Header) (traffic context.Context, m *machine.Machine, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.sandboxes[to.id]
	switch {
	case b == nil || b.State == Paused && !b.AutoResume:
		return nil, nil, errNoSandbox
	case to.port != envd.Port && b.TrafficToken != "" && header.Get(envd.HeaderTrafficToken) != b.TrafficToken:
		return nil, nil, refusal(http.StatusForbidden, "The traffic access token is missing or wrong")
	case b.State == Running:
	case to.port == envd.Port && !slices.Contains([]string{"", header.Get(envd.HeaderAccessToken)}, b.AccessToken):
		return nil, nil, refusal(http.StatusForbidden, "The access token does not allow resuming the sandbox")
	default:
		err = s.resume(b, max(b.firstLifetime, seconds(newTimeout)))
	}
	return b.traffic, b.machine, err
}

// refuseTraffic names the port only if it is not 0.
func refuseTraffic(w http.ResponseWriter, r *http.Request, id string, why *apiError, port int) {
	if strings.Contains(r.UserAgent(), "Mozilla") && !strings.Contains(r.Header.Get("Accept"), "application/json") {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(why.Code)
		fmt.Fprintf(w, "<!DOCTYPE html><title>%d</title><p>%s</p>\n", why.Code, why.Message)
		return
	}
	writeJSON(w, why.Code, struct {
		SandboxID string `json:"sandboxId"`
		Message   string `json:"message"`
		Port      int    `json:"port,omitempty"`
		Code      int    `json:"code"`
	}{id, why.Message, port, why.Code})
}
