package pluginsource

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"github.com/sbx-provisioner/sbx/internal/model"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect takes "" for no error.
func expect(t *testing.T, what string, err error, problem string) {
	t.Helper()
	if (err == nil) != (problem == "") || !strings.Contains(fmt.Sprint(err), problem) {
		t.Errorf("%s: got %v, want %q", what, err, problem)
	}
}

func constraint(t *testing.T, text string) Constraint {
	c, err := ParseConstraint(strings.FieldsFunc(text, func(r rune) bool { return r == ';' })...)
	must(t, err)
	return c
}

func TestSources(t *testing.T) {
	for source, problem := range map[string]string{
		"example.com/acme/sbx-plugin-p":          "",
		"example.com/acme/tools/v2//cmd/p":       "",
		"https://example.com/p/":                 "",
		"https://example.com/v{version}/a.txt":   "",
		"":                                       "Go module's path",
		"./p":                                    "Go module's path",
		"-modfile=x":                             "Go module's path",
		"example.com/p@v1.0.0":                   "with no version",
		"example.com/p//../q":                    "Go module's path",
		"example.com/p//cmd/...":                 "Go module's path",
		"http://example.com/p":                   "https://",
		"file://host/p":                          "https://",
		"https://me:hunter2@example.com/p":       "password",
		"https://example.com/p?token=hunter2":    "query",
		"https://ex\u0430mple.com/p":             "ASCII",
		"https://example.com/p_1.0.0_a_b.tar.gz": "names one archive",
	} {
		_, err := parse("p", source)
		if expect(t, source, err, problem); strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%v has the password", err)
		}
	}
	_, err := parse("../p", "example.com/p")
	expect(t, "a name that is a path", err, "cannot be an installed plugin's name")
}

func TestNewest(t *testing.T) {
	offered := []string{"1.9.0", "2.1.0-rc.1", "1.10.0", "2.0.0"}
	for text, want := range map[string]string{"": "2.0.0", "~> 1.2": "1.10.0", ">= 1.0;< 1.10": "1.9.0", "2.1.0-rc.1": "2.1.0-rc.1", "> 3": ""} {
		if got, err := constraint(t, text).newest("it", offered); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q and %v, want %q", text, got, err, want)
		}
	}
}

func archive(t *testing.T, headers ...tar.Header) []byte {
	var content bytes.Buffer
	zipped := gzip.NewWriter(&content)
	entries := tar.NewWriter(zipped)
	for _, header := range headers {
		must(t, entries.WriteHeader(&header))
		_, err := entries.Write(make([]byte, header.Size))
		must(t, err)
	}
	must(t, entries.Close())
	must(t, zipped.Close())
	return content.Bytes()
}

func TestUnpack(t *testing.T) {
	const limit = 8 << 20
	program := tar.Header{Name: "p", Size: 5000, Mode: 0o6777}
	whole := archive(t, program)
	for name, c := range map[string]struct {
		content       []byte
		problem, left string
	}{
		"at the top":     {whole, "", "p"},
		"in a folder":    {archive(t, tar.Header{Name: "./p/", Typeflag: tar.TypeDir}, tar.Header{Name: "./p/p"}, tar.Header{Name: "p/sbx-guest-linux-arm64"}, tar.Header{Name: "p/README"}), "", "p sbx-guest-linux-arm64"},
		"through a link": {archive(t, tar.Header{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, tar.Header{Name: "up/p"}), "", "p"},
		"too deep":       {archive(t, tar.Header{Name: "a/b/p"}), "no file named p", ""},
		"above":          {archive(t, tar.Header{Name: "../p"}), "leads out", ""},
		"absolute":       {archive(t, tar.Header{Name: "/p"}), "leads out", ""},
		"a link":         {archive(t, tar.Header{Name: "p", Typeflag: tar.TypeSymlink, Linkname: "/bin/sh"}), "not a regular file", ""},
		"a hard link":    {archive(t, tar.Header{Name: "p", Typeflag: tar.TypeLink, Linkname: "q"}), "not a regular file", ""},
		"twice":          {archive(t, program, tar.Header{Name: "a/p"}), "twice", "p"},
		"large":          {archive(t, tar.Header{Name: "p", Size: limit + 1}), "more than 8 MiB", ""},
		"large in all":   {archive(t, tar.Header{Name: "a", Size: limit - 6000}, program), "more than 8 MiB", "p"},
		"many":           {archive(t, slices.Repeat([]tar.Header{{Name: "a"}}, maxEntries+1)...), "more than 10000 entries", ""},
		"cut short":      {whole[:20], "unexpected EOF", ""},
		"a page":         {[]byte("<html>Sign in</html>"), "invalid header", ""},
	} {
		dir := t.TempDir()
		expect(t, name, unpack(bytes.NewReader(c.content), "p", dir, limit), c.problem)
		entries, err := os.ReadDir(dir)
		must(t, err)
		var left []string
		for _, entry := range entries {
			left = append(left, entry.Name())
			if info, err := entry.Info(); err != nil || info.Mode()&^0o755 != 0 || info.Mode()&0o100 == 0 {
				t.Errorf("%s: got %v and %v", name, info, err)
			}
		}
		if strings.Join(left, " ") != c.left {
			t.Errorf("%s: it wrote %q, want %q", name, left, c.left)
		}
	}
}

func TestArchiveServers(t *testing.T) {
	line := func(digit, name string) string { return strings.Repeat(digit, 64) + name + "\r\n" }
	list := &fstest.MapFile{Data: []byte("\ufeff" + line("A", "  sbx-plugin-p_1.2.0_linux_amd64.tar.gz") + line("b", " *./sbx-plugin-p_1.2.0_darwin_arm64.tar.gz") +
		line("c", "  sbx-plugin-p-other_9.0.0_linux_amd64.tar.gz") + line("d", "  sbx-plugin-p_9.0.0/../x_linux_amd64.tar.gz"))}
	files := http.FileServerFS(fstest.MapFS{
		"checksums.txt": list, "v1.2.0/p_1.2.0.txt": list,
		"page/checksums.txt":  {Data: []byte("<html>")},
		"large/checksums.txt": {Data: make([]byte, maxChecksums+1)},
		"twice/checksums.txt": {Data: append([]byte(line("e", "  sbx-plugin-p_1.2.0_darwin_arm64.tar.gz")), list.Data...)},
	})
	plain := httptest.NewServer(files)
	defer plain.Close()
	routes := http.NewServeMux()
	routes.Handle("/", files)
	routes.Handle("/moved/", http.RedirectHandler("/checksums.txt", http.StatusFound))
	routes.Handle("/loop/", http.RedirectHandler("/loop/", http.StatusFound))
	routes.Handle("/plain/", http.RedirectHandler(plain.URL+"/checksums.txt", http.StatusFound))
	routes.HandleFunc("/endless/", func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, strings.Repeat("x", 4096))
		}
	})
	server := httptest.NewTLSServer(routes)
	defer server.Close()
	_, err := Resolve(t.Context(), "p", server.URL, Constraint{})
	expect(t, "an unknown authority", err, "certificate")
	defer func(before http.RoundTripper) { http.DefaultTransport = before }(http.DefaultTransport)
	http.DefaultTransport = server.Client().Transport

	for _, c := range [][3]string{
		{"", "", ""},
		{"/moved/", "", ""},
		{"/v{version}/p_{version}.txt", "= v1.2.0", ""},
		{"/v{version}", "~> 1.2.0", "needs an exact version"},
		{"", "> 1.2", `no version meets "> 1.2"`},
		{"/none", "", "404"},
		{"/page", "", "no SHA-256 checksum"},
		{"/large", "", "larger than 1 MiB"},
		{"/endless", "", "larger than 1 MiB"},
		{"/twice", "", "two checksums"},
		{"/loop", "", "too many times"},
		{"/plain", "", "not HTTPS"},
	} {
		got, err := Resolve(t.Context(), "p", server.URL+c[0], constraint(t, c[1]))
		want := model.Release{Plugin: "p", Source: server.URL + c[0], Version: "1.2.0", Digests: map[string]string{
			"linux/amd64": "sha256:" + strings.Repeat("a", 64), "darwin/arm64": "sha256:" + strings.Repeat("b", 64),
		}}
		if expect(t, c[0], err, c[2]); err == nil && !got.Equal(want) {
			t.Errorf("%s: got %#v", c[0], got)
		}
	}
}

func TestGoModules(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds programs")
	}
	const path, main = "example.com/p", "package main\nvar version string\nfunc main() { print(version) }"
	proxy := fstest.MapFS{path + "/@v/list": {}}
	for version, goMod := range map[string]string{"v1.0.0": "", "v1.1.0": "", "v0.2.0": "replace example.com/q => /q", "v0.3.0": "go 1.999.0"} {
		dir, goMod := t.TempDir(), []byte("module "+path+"\n"+goMod+"\n")
		must(t, os.CopyFS(dir, fstest.MapFS{"go.mod": {Data: goMod}, "lib.go": {Data: []byte("package p")}, "cmd/p/main.go": {Data: []byte(main)}}))
		var zipped bytes.Buffer
		must(t, modzip.CreateFromDir(&zipped, module.Version{Path: path, Version: version}, dir))
		proxy[path+"/@v/list"].Data = append(proxy[path+"/@v/list"].Data, version+"\n"...)
		proxy[path+"/@v/"+version+".info"] = &fstest.MapFile{Data: fmt.Appendf(nil, `{"Version":%q}`, version)}
		proxy[path+"/@v/"+version+".mod"], proxy[path+"/@v/"+version+".zip"] = &fstest.MapFile{Data: goMod}, &fstest.MapFile{Data: zipped.Bytes()}
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "toolchain") {
			t.Errorf("go asked for %s", r.URL)
		}
		http.FileServerFS(proxy).ServeHTTP(w, r)
	}))
	defer server.Close()
	for name, value := range map[string]string{
		"GOPROXY": server.URL, "GOSUMDB": "off", "GOPRIVATE": "", "GOMODCACHE": t.TempDir(), "GOFLAGS": os.Getenv("GOFLAGS") + " -modcacherw", "GOTOOLCHAIN": "auto", "GOOS": "plan9",
	} {
		t.Setenv(name, value)
	}
	for _, c := range []struct{ source, wanted, version, problem string }{
		{path + "//cmd/p", "", "1.1.0", ""},
		{path + "//cmd/p", "< 1.1", "1.0.0", ""},
		{path + "//cmd/p", "0.2.0", "", "replaces example.com/q with a folder"},
		{path + "//cmd/p", "0.3.0", "", "requires go >= 1.999"},
		{path + "//cmd/p", "0.4.0", "", "404"},
		{path, "", "", "main package"},
		{"example.com/none", "", "", "example.com/none"},
	} {
		dir := t.TempDir()
		release, err := Resolve(t.Context(), "p", c.source, constraint(t, c.wanted))
		if err == nil {
			err = Fetch(t.Context(), release, dir)
		}
		if expect(t, c.source+" "+c.wanted, err, c.problem); err == nil {
			if output, err := exec.Command(filepath.Join(dir, "sbx-plugin-p")).CombinedOutput(); string(output) != c.version {
				t.Errorf("%s: the program says %q: %v", c.wanted, output, err)
			}
		}
	}
}
