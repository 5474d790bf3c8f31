package e2btest_test

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
)

// What these tests expect was captured from envd 0.6.13. A frame is written as
// its prefix in hex, then its payload.

const (
	capturedPID   = 11162
	capturedStart = `0000000021 {"event":{"start":{"pid":11162}}}`
	capturedClose = `0200000002 {}`
)

// replay starts a process, and returns what reads the next frame, or "" at the end.
func replay(t *testing.T, b box, codec, payload string, header http.Header) (next func() string) {
	t.Helper()
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(payload))), payload...)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, b.account.SandboxURL+process.ProcessStartProcedure, strings.NewReader(string(frame)))
	must(t, err)
	if header != nil {
		request.Header = header
	}
	request.Header.Set("Content-Type", "application/connect+"+codec)
	request.Header.Set("Connect-Protocol-Version", "1")
	response, err := b.RoundTrip(request)
	must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	same(t, "head", fmt.Sprint(response.StatusCode, response.Header["Content-Type"], response.TransferEncoding), "200 [application/connect+"+codec+"] [chunked]")
	return func() string {
		prefix := make([]byte, 5)
		if _, err := io.ReadFull(response.Body, prefix); err != nil {
			same(t, "end of the body", err.Error(), "EOF")
			return ""
		}
		payload := make([]byte, binary.BigEndian.Uint32(prefix[1:]))
		_, err := io.ReadFull(response.Body, payload)
		must(t, err)
		if codec == "proto" {
			return fmt.Sprintf("%x %x", prefix, payload)
		}
		return fmt.Sprintf("%x %s", prefix, payload)
	}
}

// startedPID checks a start event, which differs from the capture in its pid alone.
func startedPID(t *testing.T, frame string) (pid uint32) {
	t.Helper()
	var size int
	_, err := fmt.Sscanf(frame, `%x {"event":{"start":{"pid":%d}}}`, &size, &pid)
	must(t, err)
	asCaptured := fmt.Sprintf("%010x%s", size+5-len(fmt.Sprint(pid)), strings.Replace(frame[10:], fmt.Sprint(pid), fmt.Sprint(capturedPID), 1))
	same(t, "start", asCaptured, capturedStart)
	return pid
}

func rest(next func() string) (frames []string) {
	for frame := next(); frame != ""; frame = next() {
		frames = append(frames, frame)
	}
	return frames
}

const sleeper = `{"process":{"cmd":"sleep","args":["600"]},"stdin":false}`

func TestCapturedEnds(t *testing.T) {
	b := newBox(t)
	for _, c := range []struct {
		request string
		signal  process.Signal
		frames  []string
	}{
		{`{"process":{"cmd":"echo","args":["hi"]},"stdin":false}`, 0, []string{
			`0000000024 {"event":{"data":{"stdout":"aGkK"}}}`,
			`000000003a {"event":{"end":{"exited":true,"status":"exit status 0"}}}`,
		}},
		{`{"process":{"cmd":"sh","args":["-c","exit 3"]},"unknown":1}`, 0, []string{
			`000000005f {"event":{"end":{"exitCode":3,"exited":true,"status":"exit status 3","error":"exit status 3"}}}`,
		}},
		{sleeper, process.Signal_SIGNAL_SIGKILL, []string{
			`0000000054 {"event":{"end":{"exitCode":-1,"status":"signal: killed","error":"signal: killed"}}}`,
		}},
		{sleeper, process.Signal_SIGNAL_SIGTERM, []string{
			`000000005c {"event":{"end":{"exitCode":-1,"status":"signal: terminated","error":"signal: terminated"}}}`,
		}},
		{`{"process":{"cmd":"no-such-command"}}`, 0, []string{
			`0000000065 {"event":{"end":{"exitCode":127,"exited":true,"status":"exit status 127","error":"exit status 127"}}}`,
		}},
	} {
		next := replay(t, b, "json", c.request, nil)
		started := command{pid: startedPID(t, next())}
		if c.signal != 0 {
			must(t, b.signal(started.selector(), c.signal))
		}
		var frames []string
		for _, frame := range rest(next) {
			if !strings.Contains(frame, `"stderr"`) { // the shell's "not found"
				frames = append(frames, frame)
			}
		}
		same(t, c.request, frames, append(c.frames, capturedClose))
	}
}

func TestCapturedKeepalive(t *testing.T) {
	next := replay(t, newBox(t), "json", sleeper, http.Header{envd.HeaderKeepalive: {"1"}})
	startedPID(t, next())
	same(t, "after silence", next(), `000000001a {"event":{"keepalive":{}}}`)
}

func TestCapturedErrors(t *testing.T) {
	b := newBox(t)
	const deadline = `020000004c {"error":{"code":"deadline_exceeded","message":"context deadline exceeded"}}`
	same(t, "unknown user", rest(replay(t, b.as("ghost"), "json", sleeper, nil)),
		[]string{`020000004a {"error":{"code":"unauthenticated","message":"invalid username: 'ghost'"}}`})
	same(t, "a deadline of 0", rest(replay(t, b, "json", sleeper, http.Header{"Connect-Timeout-Ms": {"0"}})), []string{deadline})
	if frames := rest(replay(t, b, "json", `{"process":{"cmd":"true","cwd":"/nope"}}`, nil)); len(frames) != 1 || !strings.Contains(frames[0], `"invalid_argument"`) {
		t.Errorf("a missing cwd gave %q", frames)
	}

	next := replay(t, b, "json", sleeper, http.Header{"Connect-Timeout-Ms": {"1000"}})
	overdue := command{pid: startedPID(t, next())}
	same(t, "a deadline", rest(next), []string{deadline})
	same(t, "a later Connect", b.endOf(overdue).GetStatus(), "signal: killed")
}

func TestCapturedProtobuf(t *testing.T) {
	request, err := proto.Marshal(shell("echo hi; exit 3"))
	must(t, err)
	next := replay(t, newBox(t), "proto", string(request), nil)
	start, err := hex.DecodeString(next()[11:])
	must(t, err)
	var response process.StartResponse
	must(t, proto.Unmarshal(start, &response))
	response.GetEvent().GetStart().Pid = 11164
	start, err = proto.Marshal(&response)
	must(t, err)
	same(t, "start, with the captured pid", hex.EncodeToString(start), "0a050a03089c57")
	same(t, "frames", rest(next), []string{
		"0000000009 0a0712050a0368690a",
		"0000000026 0a241a22080610011a0d65786974207374617475732033220d65786974207374617475732033",
		"0200000002 7b7d",
	})
}

func TestCapturedFiles(t *testing.T) {
	b := newBox(t).as("root")
	check := func(r reply, want string) {
		t.Helper()
		same(t, "reply", fmt.Sprint(r.status, " ", strings.TrimSuffix(r.body, "\n")), want)
	}
	check(b.call("POST /filesystem.Filesystem/Stat", `{"path":"/w/nope"}`),
		`404 {"code":"not_found","message":"file not found: lstat /w/nope: no such file or directory"}`)
	uploaded := b.upload("path=/w/a.txt&username=root", "hello\n")
	check(uploaded, `200 [{"name":"a.txt","path":"/w/a.txt","type":"file"}]`)
	same(t, "label", uploaded.header.Get("Content-Type"), "text/plain; charset=utf-8")
	b.run("touch -d 2026-12-25T08:00:59.333698072Z /w/a.txt")
	check(b.call("POST /filesystem.Filesystem/Stat", `{"path":"/w/a.txt"}`),
		`200 {"entry":{"name":"a.txt","type":"FILE_TYPE_FILE","path":"/w/a.txt","size":"6","mode":420,"permissions":"-rw-r--r--","owner":"root","group":"root","modifiedTime":"2026-12-25T08:00:59.333698072Z"}}`)
	check(b.call("GET /files?path=/w/nope", ""), `404 {"code":404,"message":"path '/w/nope' does not exist"}`)
}
