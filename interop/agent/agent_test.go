//go:build interop

// Package agent runs the commands of docs/agents.md on examples/agent.hcl, as an ordinary user, with the
// agent of package.json and the sbx of `make build`. The model is a stand-in.
package agent

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

// tasks are those of the page.
var tasks = []string{"search", "login", "export"}

func read(t *testing.T, name string) string {
	text, err := os.ReadFile(name)
	check(t, err)
	return string(text)
}

// pageBlock returns the page's one block of commands that has a text.
func pageBlock(t *testing.T, text string) string {
	var found []string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(read(t, "../../docs/agents.md"), -1) {
		if strings.Contains(block[1], text) {
			found = append(found, block[1])
		}
	}
	if len(found) != 1 {
		t.Fatalf("the page has %d blocks with %q", len(found), text)
	}
	return found[0]
}

func TestAgentInside(t *testing.T) {
	engine := rig.Docker(t, rig.Debian)
	programs := publicFolder(t) // the user may be unable to read the checkout
	asRoot(t, `cp -a ../../bin/sbx node_modules "$1"; chmod -R a+rX "$1"`, programs)
	for _, backend := range []string{"localproc", "docker"} {
		t.Run(backend, func(t *testing.T) {
			m := &model{key: "sk-ant-api03-" + rand.Text() + rand.Text(), hold: make(chan struct{}), results: map[string][]string{}}
			address, authority := serve(t, m)
			files := projectFiles(t)
			files["api.pem"] = authority
			u := newUser(t, files, "PATH="+programs+":/usr/bin:/bin", "DOCKER_HOST="+engine, "SBX_LOG=trace",
				"SBX_VAR_key="+m.key, "SBX_VAR_api="+address, "SBX_VAR_tools="+filepath.Join(programs, "node_modules"),
				"SBX_VAR_backend="+backend, "SBX_VAR_image="+rig.Debian, `SBX_VAR_ca_files=["../api.pem"]`)
			followThePage(u, m)
		})
	}
}

// serve returns the model's address as a sandbox knows it, and its certificate.
func serve(t *testing.T, m *model) (address, authority string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "model"}, DNSNames: []string{sdk.HostName}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	server := httptest.NewUnstartedServer(m)
	server.EnableHTTP2, server.TLS = true, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return strings.Replace(server.Listener.Addr().String(), "127.0.0.1", sdk.HostName, 1), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// projectFiles have a test that fails for each task.
func projectFiles(t *testing.T) map[string]string {
	files := map[string]string{"shop/sbx.hcl": read(t, "../../examples/agent.hcl"), ".gitconfig": "[user]\nname = user\nemail = user@example.com\n"}
	for _, task := range tasks {
		files["shop/tasks/"+task+".md"] = "Make test_" + task + " pass.\n"
		files["shop/"+task+".py"] = "works = False\n"
		files["shop/test_"+task+".py"] = fmt.Sprintf("import unittest, %s\nclass Test(unittest.TestCase):\n    def test(self): self.assertTrue(%[1]s.works)\n", task)
	}
	return files
}

func showJob(task string) string {
	return fmt.Sprintf(`sbx logs agent --instance %s "$(sbx ps agent --instance %[1]s --json | grep -o '"id":"[^"]*' | cut -c7-)"`, task)
}

func followThePage(u *user, m *model) {
	u.run("git init -qb main; git add .; git commit -qm Begin")
	u.Cleanup(func() {
		for _, task := range tasks {
			if u.Failed() {
				u.Logf("%s: the tools gave %q, and the screen ends with %q", task, m.resultsOf(task), u.run(showJob(task)+" | tail -c 1000"))
			}
			u.run("sbx destroy --auto-approve --discard --instance " + task)
		}
	})
	reach := func(step int) {
		for _, task := range tasks {
			if !eventually(func() bool { return len(m.resultsOf(task)) >= step || len(m.complaints()) > 0 }) || len(m.complaints()) > 0 {
				u.Fatalf("%s has not reached step %d. The model says %q", task, step, m.complaints())
			}
		}
	}

	// All three are at work at once, since none can finish yet.
	u.run(pageBlock(u.T, "--detach"))
	reach(commit)
	attach := pageBlock(u.T, "sbx attach")
	u.visit(attach, "login.py")
	close(m.hold)
	reach(commit + 1)
	u.visit(attach, done)

	for _, task := range tasks {
		results := m.resultsOf(task)
		if !strings.Contains(results[failingTest], "FAILED") || !strings.Contains(results[commit], "OK") {
			u.Errorf("%s: the test did not fail and then pass: %q", task, results)
		}
	}
	placeholder := strings.Trim(m.resultsOf("login")[printKey], `"`)
	if !strings.HasPrefix(placeholder, "sk-") || len(placeholder) != len(m.key) {
		u.Fatalf("the agent printed %q for its key", placeholder)
	}
	searchEverywhere(u, m.key, placeholder)

	u.run(pageBlock(u.T, "--branch"))
	for _, task := range tasks {
		want := fmt.Sprintf("Mend %s\n\n%[1]s.py\nworks = True", task)
		if got := u.run(fmt.Sprintf("git log --format=%%s --name-only main..%s; git show %[1]s:%[1]s.py", task)); got != want {
			u.Errorf("the branch %s has %q, want %q", task, got, want)
		}
	}
	if left := u.run("git status --short; sbx ls --all --json"); !strings.HasPrefix(left, `{"format":1,"sandboxes":[]`) {
		u.Errorf("this is left: %s", left)
	}
}

// searchEverywhere must not find the key. As its control, each search must find the placeholder.
func searchEverywhere(u *user, key, placeholder string) {
	// It leaves out the folders of programs, which are large, and which nothing here writes to.
	const inFiles = `find / \( -path /proc -o -path /sys -o -path /usr -o -path /opt -o -name node_modules \) -prune -o -type f -size +0 -exec grep -la "$0" {} +`
	inside := func(script string) func(string) string {
		return func(text string) string {
			// With the brackets, the search does not find itself.
			pattern := "[" + text[:1] + "]" + text[1:]
			return u.run(fmt.Sprintf("sbx exec agent --instance login -- sh -c '%s 2>/dev/null; true' '%s'", script, pattern))
		}
	}
	outside := func(names ...string) func(string) string {
		return func(text string) (found string) {
			for _, name := range names {
				if content, _ := os.ReadFile(name); strings.Contains(string(content), text) { // it may have gone since
					found += name + " "
				}
			}
			return found
		}
	}
	var files []string
	check(u.T, filepath.WalkDir(u.home, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files = append(files, name)
		}
		return nil
	}))
	arguments, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the patterns are sound
	variables, _ := filepath.Glob("/proc/[0-9]*/environ")
	u.run("sbx show agent --instance login; sbx network log agent --instance login; sbx plan --instance login")
	u.run(showJob("login"))
	printed := u.seen.words()

	for place, find := range map[string]func(string) string{
		"the sandbox's processes":        inside(`grep -la "$0" /proc/[0-9]*/environ /proc/[0-9]*/cmdline`),
		"the sandbox's files":            inside(inFiles),
		"the state and the user's files": outside(files...),
		"this machine's processes":       outside(append(arguments, variables...)...),
		"what sbx printed and logged":    func(text string) string { return regexp.MustCompile(".{0,80}" + text).FindString(printed) },
	} {
		if find(placeholder) == "" {
			u.Errorf("a search of %s does not find the placeholder", place)
		}
		if found := find(key); found != "" {
			u.Errorf("the key is in %s: %s", place, found)
		}
	}
}
