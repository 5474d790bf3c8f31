package e2btest_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/filesystem"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
)

// endOf follows a command afresh.
func (b box) endOf(c command) (end *process.ProcessEvent_EndEvent) {
	t := b.account.t
	t.Helper()
	stream, err := b.processes().Connect(t.Context(), connect.NewRequest(&process.ConnectRequest{Process: c.selector()}))
	must(t, err)
	defer stream.Close()
	for stream.Receive() {
		end = stream.Msg().GetEvent().GetEnd()
	}
	must(t, stream.Err())
	return end
}

func (b box) rpc(method, format string, args ...any) reply {
	return b.call("POST /process.Process/"+method, fmt.Sprintf(format, args...))
}

func TestHangingUpKillsNothingButADeadlineDoes(t *testing.T) {
	b := newBox(t)
	ctx, hangUp := context.WithCancel(t.Context())
	left := b.startIn(ctx, shell("sleep 600"))
	hangUp()

	ctx, hangUp = context.WithTimeout(t.Context(), 2*time.Second)
	limited := b.startIn(ctx, shell("sleep 600 & echo $!; wait"))
	child := limited.line()
	hangUp()
	same(t, "at the deadline", b.endOf(limited).GetStatus(), "signal: killed")
	same(t, "its child lives", b.alive(child), true)
	same(t, "the one without a deadline lives", b.alive(left.id()), true)
}

func TestASignalReachesOneProcess(t *testing.T) {
	b := newBox(t)
	c := b.start("trap 'echo lost; exit 7' TERM; sleep 600 & echo $!; wait")
	child := c.line()
	same(t, "SIGINT", connect.CodeOf(b.signal(c.selector(), 2)), connect.CodeUnimplemented)
	must(t, b.signal(c.selector(), process.Signal_SIGNAL_SIGTERM))
	output, end := c.wait()
	same(t, "the handler's output", output, "")
	same(t, "the handler's exit code", end.GetExitCode(), 7)
	same(t, "the child lives", b.alive(child), true)
	same(t, "a second signal", connect.CodeOf(b.signal(c.selector(), process.Signal_SIGNAL_SIGKILL)), connect.CodeNotFound)
}

func TestTheEndWaitsForThePipes(t *testing.T) {
	b := newBox(t)
	b.run("mkfifo gate; sleep 600 >/dev/null 2>&1 &")
	c := b.start("(cat gate; echo late) & exit 0")
	eventually(t, "the shell has exited", func() bool { return !b.alive(c.id()) })
	b.run(": >gate")
	output, end := c.wait()
	same(t, "output and status", output+", "+end.GetStatus(), "late, exit status 0")
}

func TestStdin(t *testing.T) {
	b := newBox(t)
	request := shell("cat")
	request.Stdin = nil
	cat := b.startIn(t.Context(), request)
	same(t, "input to the default", b.rpc("SendInput", `{"process":{"pid":%d},"input":{"stdin":"aGkK"}}`, cat.pid).body, "{}")
	stream := b.processes().StreamInput(t.Context())
	must(t, stream.Send(&process.StreamInputRequest{Event: &process.StreamInputRequest_Start{Start: &process.StreamInputRequest_StartEvent{Process: cat.selector()}}}))
	must(t, stream.Send(&process.StreamInputRequest{Event: &process.StreamInputRequest_Data{Data: &process.StreamInputRequest_DataEvent{
		Input: &process.ProcessInput{Input: &process.ProcessInput_Stdin{Stdin: []byte("more")}},
	}}}))
	_, err := stream.CloseAndReceive()
	must(t, err)
	same(t, "closing", b.rpc("CloseStdin", `{"process":{"pid":%d}}`, cat.pid).status, 200)
	output, _ := cat.wait()
	same(t, "output", output, "hi\nmore")

	deaf := b.start("readlink /proc/self/fd/0; sleep 600")
	same(t, "stdin: false", deaf.line(), "/dev/null")
	same(t, "input without stdin", b.rpc("SendInput", `{"process":{"pid":%d},"input":{"stdin":"aGkK"}}`, deaf.pid).status, 500)
	same(t, "closing without stdin", b.rpc("CloseStdin", `{"process":{"pid":%d}}`, deaf.pid).status, 200)
}

func TestProcessGroups(t *testing.T) {
	b := newBox(t)
	const leader = `read -r _ _ _ parent group _ </proc/$$/stat; case $group in $parent) echo envd;; $$) echo itself;; esac`
	same(t, "a command's leader", b.run(leader), "envd")
	same(t, "under setsid", b.run("exec setsid bash -c '"+leader+"'"), "itself")

	request := shell("read -r; stty size; " + leader)
	request.Pty = &process.PTY{Size: &process.PTY_Size{Cols: 80, Rows: 24}}
	terminal := b.startIn(t.Context(), request)
	b.rpc("Update", `{"process":{"pid":%d},"pty":{"size":{"cols":100,"rows":30}}}`, terminal.pid)
	b.rpc("SendInput", `{"process":{"pid":%d},"input":{"pty":"Cg=="}}`, terminal.pid)
	output, _ := terminal.wait()
	same(t, "on a terminal", output, "30 100\r\nitself")
}

func TestWhatEndsEnvd(t *testing.T) {
	b := newBox(t)
	for name, misuse := range map[string]func(){
		"kill 0": func() {
			b.as("root").call(string(e2btest.RouteStart), framed(`{"process":{"cmd":"sh","args":["-c","kill 0"]}}`), "Content-Type", "application/connect+json")
		},
		"a keepalive of 0": func() {
			b.call(string(e2btest.RouteStart), framed(sleeper), "Content-Type", "application/connect+json", envd.HeaderKeepalive, "0")
		},
	} {
		before, bystander := b.run("echo $PPID"), b.start("exec setsid sh -c 'echo apart; sleep 600'")
		bystander.line()
		misuse()
		if _, end := bystander.wait(); end != nil || bystander.stream.Err() == nil {
			t.Errorf("%s: another stream ended with %v", name, end)
		}
		eventually(t, name+" has ended envd", func() bool { return b.call("GET /files?path=/proc/"+before+"/stat", "").status == 404 })
	}
}

func framed(payload string) string {
	return "\x00\x00\x00\x00" + string([]byte{byte(len(payload))}) + payload
}

func TestTagsMissLiveProcesses(t *testing.T) {
	b := newBox(t)
	var statuses []int
	for _, tag := range []string{"a", "b"} {
		request := shell("sleep 600")
		request.Tag = &tag
		b.startIn(t.Context(), request)
		statuses = append(statuses, b.rpc("CloseStdin", `{"process":{"tag":%q}}`, tag).status)
	}
	same(t, "by tag", statuses, []int{200, 404})
	same(t, "listed", strings.Count(b.rpc("List", "{}").body, `"tag"`), 2)
}

func TestEnvironmentAndPaths(t *testing.T) {
	a := open(t, e2btest.Options{Templates: []e2btest.Template{{Name: "base", Workdir: "/code"}}})
	b := a.create(`"envVars":{"A":"sandbox","B":"sandbox"}`)
	b.run("mkdir ~/sub")
	for cwd, want := range map[string]string{"": "/code", "sub": "/home/user/sub", "~": "/home/user", "~/sub": "/home/user/sub"} {
		request := shell("echo $PWD $A $B $USER $E2B_SANDBOX_ID")
		request.Process.Cwd, request.Process.Envs = &cwd, map[string]string{"B": "call"}
		output, _ := b.startIn(t.Context(), request).wait()
		same(t, "cwd "+cwd, output, want+" sandbox call user "+b.SandboxID)
	}
	same(t, "/envs", decode[object](t, b.call("GET /envs", "").body)["A"], "sandbox")
}

func TestFileCalls(t *testing.T) {
	b := newBox(t)
	b.run("mkdir -p empty tree/a/b; printf 12345 >file; chmod 640 file; ln -s file link; ln -s nowhere dangling")
	for _, c := range []struct {
		method, body string
		status       int
	}{
		{"Stat", `{"path":"file/below"}`, 500},
		{"MakeDir", `{"path":"new/deep"}`, 200},
		{"MakeDir", `{"path":"new"}`, 409},
		{"MakeDir", `{"path":"file"}`, 400},
		{"Move", `{"source":"new","destination":"made/for/it"}`, 200},
		{"Move", `{"source":"new","destination":"other"}`, 404},
		{"ListDir", `{"path":"file"}`, 400},
		{"Remove", `{"path":"made"}`, 200},
		{"Remove", `{"path":"made"}`, 200},
		{"Stat", `{"path":"made"}`, 404},
		{"Chmod", `{}`, 404},
		{"WatchDir", `{}`, 415},
	} {
		same(t, c.method+c.body, b.call("POST /filesystem.Filesystem/"+c.method, c.body).status, c.status)
	}
	same(t, "an empty folder", b.call("POST /filesystem.Filesystem/ListDir", `{"path":"empty"}`).body, "{}")
	for depth, want := range []int{1, 1, 2} {
		listed, err := b.files().ListDir(t.Context(), connect.NewRequest(&filesystem.ListDirRequest{Path: "tree", Depth: uint32(depth)}))
		must(t, err)
		same(t, fmt.Sprint("depth ", depth), len(listed.Msg.GetEntries()), want)
	}
	for path, want := range map[string]string{
		"link":     "FILE_TYPE_FILE 640 4 Lrwxrwxrwx /home/user/file",
		"dangling": "FILE_TYPE_UNSPECIFIED 0 7 Lrwxrwxrwx /home/user/dangling",
	} {
		stat, err := b.files().Stat(t.Context(), connect.NewRequest(&filesystem.StatRequest{Path: path}))
		must(t, err)
		e := stat.Msg.GetEntry()
		same(t, path, fmt.Sprintf("%s %o %d %s %s", e.GetType(), e.GetMode(), e.GetSize(), e.GetPermissions(), e.GetSymlinkTarget()), want)
	}
	b.call("POST /filesystem.Filesystem/Remove", "{}")
	same(t, "home, after removing an empty path", b.as("root").run("ls /home"), "")
}

func (b box) uploadPart(name, filename string) reply {
	body := fmt.Sprintf("--x\r\nContent-Disposition: form-data; name=%q; filename=%q\r\n\r\npart\r\n--x--\r\n", name, filename)
	return b.call("POST /files", body, "Content-Type", "multipart/form-data; boundary=x")
}

func TestTransfers(t *testing.T) {
	b := newBox(t)
	b.as("root").run("echo secret >/root/key; chmod 600 /root/key")
	same(t, "root's file, as nobody", b.call("GET /files?path=/root/key&username=nobody", "").body, "secret\n")
	same(t, "a range", b.call("GET /files?path=/root/key", "", "Range", "bytes=1-2").body, "ec")
	same(t, "a folder", b.call("GET /files?path=/tmp", "").status, 400)
	same(t, "an unknown user", b.call("GET /files?path=/tmp&username=ghost", "").status, 401)
	same(t, "onto a folder", b.upload("path=/tmp", "").status, 400)
	same(t, "below a file", b.upload("path=/root/key/below", "").status, 500)
	same(t, "no path", b.upload("", "").status, 400)
	same(t, "another type", b.call("POST /files?path=a", "{}").status, 400)
	same(t, "another part", b.uploadPart("other", "a").body, "[]")
	same(t, "a part", b.uploadPart("file", "deep/a").status, 200)
	same(t, "overwriting", b.upload("path=/root/key", "new").status, 200)
	same(t, "the new file", b.run("stat -c '%U %a' deep deep/a"), "user 755\nuser 644")
	same(t, "the old file's mode", b.as("root").run("stat -c %a /root/key"), "600")
	if b.account.SeparateUsers() {
		same(t, "the old file's owner", b.as("root").run("stat -c %U /root/key"), "user")
	}
}

func TestVersionGates(t *testing.T) {
	var templates []e2btest.Template
	for _, version := range []string{"0.1.9", "0.2.9", "0.3.0", "0.4.0", "0.5.1", "0.5.2", "0.5.10"} {
		templates = append(templates, e2btest.Template{Name: strings.ReplaceAll(version, ".", "-"), EnvdVersion: version})
	}
	a := open(t, e2btest.Options{Templates: templates})
	a.expect(http.StatusBadRequest, "POST /v2/sandboxes", `{"templateID":"0-1-9"}`)
	for template, want := range map[string]string{
		"0-2-9": "", "0-3-0": "stdin", "0-4-0": "stdin user", "0-5-1": "stdin user snapshot",
		"0-5-2": "stdin user snapshot close", "0-5-10": "stdin user snapshot close octets",
	} {
		b := a.create(`"templateID":"` + template + `"`)
		var features []string
		has := func(feature string, works bool) {
			if works {
				features = append(features, feature)
			}
		}
		has("stdin", b.as("user").run("readlink /proc/self/fd/0") == "/dev/null")
		has("user", b.call("GET /files?path=/etc/passwd", "").status == 200)
		has("snapshot", a.call("POST /sandboxes/"+b.SandboxID+"/snapshots", "{}").status == 201)
		has("close", b.rpc("CloseStdin", `{"process":{"pid":%d}}`, b.as("user").start("sleep 600").pid).status == 200)
		has("octets", b.upload("path=a&username=user", "").status == 200)
		same(t, template, strings.Join(features, " "), want)
	}
}
