package docker_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"runtime"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

// withContainerdStore is the site's engine, but for two answers of one with
// containerd's image store: it says so, and its classic builder fails for a platform.
func (s *site) withContainerdStore() (host string) {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "engine" },
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(s.host, "unix://"))
		}},
		ModifyResponse: func(r *http.Response) error {
			if !strings.HasSuffix(r.Request.URL.Path, "/info") {
				return nil
			}
			defer r.Body.Close()
			var info object
			if err := json.NewDecoder(r.Body).Decode(&info); err != nil {
				return err
			}
			info["DriverStatus"] = [][]string{{"driver-type", "io.containerd.snapshotter.v1"}}
			changed, err := json.Marshal(info)
			r.Body = io.NopCloser(bytes.NewReader(changed))
			r.Header.Del("Content-Length")
			return err
		},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if query := r.URL.Query(); strings.HasSuffix(r.URL.Path, "/build") && query.Get("version") != "2" && query.Get("platform") != "" {
			http.Error(w, "failed to export image: NotFound: content digest sha256:0: not found", http.StatusInternalServerError)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	s.t.Cleanup(server.Close)
	return "tcp://" + server.Listener.Addr().String()
}

func TestBuildForAnotherPlatformInContainerdsStore(t *testing.T) {
	s := onDocker(t)
	address, user, password := rig.Registry(t)
	base, dir, foreign := address+"/"+s.owner, t.TempDir(), "arm64"
	if runtime.GOARCH == foreign {
		foreign = "amd64"
	}
	s.publish(base, "pulled")
	// The image is foreign only in name, since nothing here emulates another processor.
	native := "FROM --platform=linux/" + runtime.GOARCH + " " + base + " AS native\n"
	writeFile(t, dir+"/Dockerfile", native+"FROM scratch\nCOPY --from=native / /\nCOPY . /app\n", 0o644)
	writeFile(t, dir+"/.dockerignore", "*.log\n", 0o644)
	writeFile(t, dir+"/noise.log", "", 0o644)
	writeFile(t, dir+"/code", "", 0o644)
	settings := object{"build": object{"context": dir}, "platform": "linux/" + foreign}
	member := s.with(object{"host": s.withContainerdStore()}, loggedIn(t, address, user, password))

	x := member.create(closed, settings)
	x.want("echo $(cat /content; ls -A /app)", "pulled Dockerfile code")
	equal(t, "the architecture", must(s.engine.ImageInspect(s.ctx, x.container().Image))(t).Architecture, foreign)
	equal(t, "the fingerprint", x.info.Fingerprints["build"], member.review(closed, settings).Fingerprints["build"])

	writeFile(t, dir+"/Dockerfile", native+"RUN echo said-$((6*7)); exit 1\n", 0o644)
	wantError(t, errorOf(member.try(specOf(closed, settings))), sdk.CodeInvalid, "building", "said-42")
}
