package docker_test

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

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

func TestBuildOfAStageWithMounts(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		dir := t.TempDir()
		writeFile(t, dir+"/Dockerfile", "FROM "+rig.Busybox+" AS base\nENV OWNER="+s.owner+"\n"+
			"FROM base AS dev\nRUN --mount=type=bind,target=/src --mount=type=cache,target=/cache cp -a /src/deep /made\n"+
			"FROM base AS broken\nRUN false\n", 0o644)
		large := strings.Repeat("0123456789", 20_000)
		writeFile(t, dir+"/deep/er/large", large, 0o755)
		writeFile(t, dir+"/deep/empty", "", 0o600)
		check(t, os.Symlink("er/large", dir+"/deep/link"))
		for i := range 1500 { // more than BuildKit's queues hold
			writeFile(t, fmt.Sprint(dir, "/deep/many/", i), "x", 0o644)
		}
		stage := func(name string) object { return object{"build": object{"context": dir, "target": name}} }

		x := s.create(closed, stage("dev"))
		x.want("cd /made; echo $(stat -c '%a %s' er/large empty; readlink link; cat many/* | wc -c)", "755 200000 600 0 er/large 1500")
		x.want("md5sum </made/er/large", fmt.Sprintf("%x  -", md5.Sum([]byte(large))))
		equal(t, "whether the target counts", s.review(closed, stage("base")).Fingerprints["build"] != x.info.Fingerprints["build"], true)
		wantError(t, errorOf(s.try(specOf(closed, stage("absent")))), sdk.CodeInvalid, "building", "absent")
	})
}

func TestBuildSeesAnEditThatKeepsSizeAndTime(t *testing.T) {
	s, dir := onDocker(t), t.TempDir()
	writeFile(t, dir+"/Dockerfile", "FROM "+rig.Busybox+"\nCOPY code /\n", 0o644)
	for _, content := range []string{"one", "two"} {
		check(t, os.Chtimes(writeFile(t, dir+"/code", content, 0o644), time.Time{}, time.Unix(1e9, 0)))
		s.create(closed, object{"build": object{"context": dir}}).want("cat /code", content)
	}
}

func TestClassicBuilder(t *testing.T) {
	s, dir := onDocker(t).with(nil, env("DOCKER_BUILDKIT=0")), t.TempDir()
	dockerfile := "FROM " + rig.Busybox + " AS first\nCOPY . /app\nFROM first\nRUN --mount=type=cache,target=/cache true\n"
	writeFile(t, dir+"/Dockerfile", dockerfile, 0o644)
	writeFile(t, dir+"/.dockerignore", "Dockerfile\n", 0o644)
	writeFile(t, dir+"/code", s.owner, 0o644)
	wantError(t, errorOf(s.try(specOf(closed, object{"build": object{"context": dir}}))), sdk.CodeInvalid, "BuildKit")
	s.create(closed, object{"build": object{"context": dir, "target": "first"}}).want("ls -A /app", "code")
}
