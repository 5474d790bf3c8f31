package e2b

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"connectrpc.com/connect"
	"pgregory.net/rapid"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/filesystem"
	"github.com/sbx-provisioner/sbx/sdk"
)

// replay answers for a running sandbox, and gives every other request one reply.
func replay(t *testing.T, status int, contentType string, body []byte) *backend {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/sandboxes/i0" {
			fmt.Fprint(w, `{"sandboxID":"i0","state":"running"}`)
			return
		}
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	return &backend{api: &control.Client{URL: server.URL, Key: "key", HTTP: server.Client()}, http: server.Client(), sandboxURL: server.URL}
}

// The frames were captured from envd 0.6.13: a prefix in hex, then the payload.
func TestCapturedStreams(t *testing.T) {
	const start, end = `0000000021 {"event":{"start":{"pid":11162}}}`, `0200000002 {}`
	for name, c := range map[string]struct {
		frames []string
		want   string
	}{
		"echo": {[]string{
			start, `0000000024 {"event":{"data":{"stdout":"aGkK"}}}`, `000000001a {"event":{"keepalive":{}}}`,
			`000000003a {"event":{"end":{"exited":true,"status":"exit status 0"}}}`, end,
		}, "hi\n0 exited"},
		"exit 3":          {[]string{start, `000000005f {"event":{"end":{"exitCode":3,"exited":true,"status":"exit status 3","error":"exit status 3"}}}`, end}, "3 exited"},
		"SIGKILL":         {[]string{start, `0000000054 {"event":{"end":{"exitCode":-1,"status":"signal: killed","error":"signal: killed"}}}`, end}, "137 signal"},
		"SIGTERM":         {[]string{start, `000000005c {"event":{"end":{"exitCode":-1,"status":"signal: terminated","error":"signal: terminated"}}}`, end}, "143 signal"},
		"no such command": {[]string{start, `0000000065 {"event":{"end":{"exitCode":127,"exited":true,"status":"exit status 127","error":"exit status 127"}}}`, end}, "127 exited"},
		"deadline": {
			[]string{start, `020000004c {"error":{"code":"deadline_exceeded","message":"context deadline exceeded"}}`},
			"unavailable: the connection to the sandbox failed: deadline_exceeded: context deadline exceeded",
		},
		"unknown user": {
			[]string{`020000004a {"error":{"code":"unauthenticated","message":"invalid username: 'ghost'"}}`},
			"denied: the sandbox's envd refused: unauthenticated: invalid username: 'ghost'",
		},
		"protobuf": {[]string{
			"00000000070a050a03089c57", "00000000090a0712050a0368690a",
			"00000000260a241a22080610011a0d65786974207374617475732033220d65786974207374617475732033", "02000000027b7d",
		}, "hi\n3 exited"},
		"no end event, by hand": {[]string{start, end}, "unavailable: the connection to the sandbox failed: the stream ended with no exit status"},
	} {
		t.Run(name, func(t *testing.T) {
			var body []byte
			for _, frame := range c.frames {
				prefix, payload, _ := strings.Cut(frame, " ")
				decoded, err := hex.DecodeString(prefix)
				if err != nil {
					t.Fatal(err)
				}
				body = append(append(body, decoded...), payload...)
			}
			contentType, options := "application/connect+json", []connect.ClientOption{connect.WithProtoJSON()}
			if name == "protobuf" {
				contentType, options = "application/connect+proto", nil
			}
			l := replay(t, http.StatusOK, contentType, body).client(machine{Sandbox: control.Sandbox{ID: "i0"}}, options...)
			var got strings.Builder
			var result sdk.ExecResult
			r, err := l.start(t.Context(), invocation{user: defaultUser})
			if err == nil {
				defer r.close()
				result, err = r.relay(t.Context(), &got, io.Discard)
			}
			if err != nil {
				fmt.Fprintf(&got, "%s: %v", sdk.CodeOf(err), err)
			} else {
				fmt.Fprint(&got, result.ExitCode, " ", result.Reason)
			}
			if got.String() != c.want {
				t.Fatalf("got %q, want %q", &got, c.want)
			}
		})
	}
}

// The plugin makes none of envd's file calls, so these test only the definitions and the parsing of errors.
func TestCapturedFileReplies(t *testing.T) {
	stat := func(status int, body string) (*connect.Response[filesystem.StatResponse], error) {
		b := replay(t, status, "application/json", []byte(body))
		return filesystem.NewFilesystemClient(b.http, b.sandboxURL, connect.WithProtoJSON()).Stat(t.Context(), connect.NewRequest(&filesystem.StatRequest{}))
	}
	found, err := stat(200, `{"entry":{"name":"a.txt","type":"FILE_TYPE_FILE","path":"/w/a.txt","size":"6","mode":420,"permissions":"-rw-r--r--","owner":"root","group":"root","modifiedTime":"2026-12-25T08:00:59.333698072Z"}}`)
	if err != nil {
		t.Fatal(err)
	}
	if e := found.Msg.GetEntry(); e.GetSize() != 6 || e.GetMode() != 0o644 || e.GetType() != filesystem.FileType_FILE_TYPE_FILE || e.GetModifiedTime().GetNanos() != 333698072 {
		t.Fatalf("decoded %v", e)
	}
	type uploaded struct {
		Name string `json:"name"`
		Path string `json:"path"`
		Type string `json:"type"`
	}
	var written []uploaded
	err = json.Unmarshal([]byte(`[{"name":"a.txt","path":"/w/a.txt","type":"file"}]`), &written)
	if err != nil || !slices.Equal(written, []uploaded{{Name: "a.txt", Path: "/w/a.txt", Type: "file"}}) {
		t.Fatalf("decoded %v, %v", written, err)
	}
	const missing = `{"code":"not_found","message":"file not found: lstat /w/nope: no such file or directory"}`
	if _, err := stat(404, missing); connect.CodeOf(err) != connect.CodeNotFound {
		t.Fatalf("decoded %v", err)
	}
	for body, want := range map[string]string{
		missing: "file not found: lstat /w/nope: no such file or directory",
		`{"code":404,"message":"path '/w/nope' does not exist"}`: "path '/w/nope' does not exist",
		"404 page not found\n": "404 page not found",
	} {
		if got := control.ReadRefusal(&http.Response{StatusCode: http.StatusNotFound, Body: io.NopCloser(strings.NewReader(body))}); got.Message != want {
			t.Errorf("read %q from %s", got.Message, body)
		}
	}
}

const (
	lastLine    = `{"type":"end_of_execution"}` + "\n"
	wholeStream = `{"type":"number_of_executions","execution_count":3}
not JSON
{"type":"stdout","text":"out","timestamp":"2026-01-02T03:04:05Z"}
{"type":"keepalive"}
{"type":"from the future","text":1}
{"type":"stderr","text":"err"}
{"type":"result","is_main_result":true,"text":"42","png":"cGl4\nZWxz","json":{"a":1}}
{"type":"error","name":"E","value":"v","traceback":"t"}
` + lastLine
)

func TestReadEvaluation(t *testing.T) {
	if testing.Short() {
		t.Skip("decodes megabytes")
	}
	var stdout, stderr strings.Builder
	e, err := readEvaluation(iotest.OneByteReader(strings.NewReader(wholeStream)), &stdout, &stderr)
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%s %s %d %v %d %s %s %s", &stdout, &stderr, e.ExecutionCount, *e.Error, len(e.Results), e.Results[0].Text, e.Results[0].PNG, e.Results[0].JSON)
	if want := `out err 3 {E v t} 1 42 pixels {"a":1}`; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
	for size := range len(wholeStream) - 1 {
		if _, err := readEvaluation(strings.NewReader(wholeStream[:size]), io.Discard, io.Discard); !errors.Is(err, errTruncated) {
			t.Fatalf("a stream cut after %d bytes gives %v", size, err)
		}
	}
	for size, want := range map[int]sdk.Code{longestEvaluation: "", longestEvaluation + 1: sdk.CodeInvalid} {
		const before, after = `{"type":"result","text":"`, "\"}\n" + lastLine
		stream := before + strings.Repeat("x", size-len(before+after)) + after
		if _, err := readEvaluation(strings.NewReader(stream), io.Discard, io.Discard); sdk.CodeOf(err) != want {
			t.Fatalf("a stream of %d bytes gives %v", size, err)
		}
	}
}

func FuzzReadEvaluation(f *testing.F) {
	f.Add([]byte(wholeStream))
	f.Add([]byte("null\n[]\n{\"type\":\"error\"}\n{\"type\":\"result\",\"png\":7}\n" + lastLine))
	f.Fuzz(func(t *testing.T, stream []byte) {
		read := func(r io.Reader) (string, error) {
			var output strings.Builder
			e, err := readEvaluation(r, &output, &output)
			return fmt.Sprint(&output, e.Results, e.Error, e.ExecutionCount), err
		}
		whole, err := read(bytes.NewReader(stream))
		if pieces, piecesErr := read(iotest.OneByteReader(bytes.NewReader(stream))); pieces != whole || (err == nil) != (piecesErr == nil) {
			t.Fatalf("whole it gives %q, %v; in pieces %q, %v", whole, err, pieces, piecesErr)
		}
		if err == nil && !bytes.Contains(stream, []byte("end_of_execution")) && !bytes.Contains(stream, []byte(`\u`)) {
			t.Fatal("success with no last line")
		}
	})
}

func TestRecordsAreFoundWhereverTheStreamIsSplit(t *testing.T) {
	const marker = recordLead + "NONCE"
	noise := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"x", ";", "\xff", recordLead, "NON"})).Draw(t, "pieces"), "")
	})
	rapid.Check(t, func(t *rapid.T) {
		before, during := noise.Draw(t, "before"), noise.Draw(t, "during")
		var got bytes.Buffer
		w := &watcher{marker: []byte(marker), to: &got, record: func(text string) error {
			got.WriteString("<" + text + ">")
			return nil
		}}
		for stream := before + marker + "started 7;" + during + marker + "exit 0;"; stream != ""; {
			size := rapid.IntRange(1, len(stream)).Draw(t, "size")
			if _, err := w.Write([]byte(stream[:size])); err != nil {
				t.Fatal(err)
			}
			w.close() // no timer, however slow this machine is
			stream = stream[size:]
		}
		if want := before + "<started 7>" + during + "<exit 0>"; got.String() != want {
			t.Fatalf("got %q, want %q", &got, want)
		}
	})
}

func TestDenyWins(t *testing.T) {
	address := func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, last}) }
	rules := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		return netip.PrefixFrom(address(rapid.Byte().Draw(t, "last")), rapid.IntRange(22, 32).Draw(t, "bits")).Masked().String()
	}), 0, 4)
	covers := func(rules []string, addr netip.Addr) bool {
		return slices.ContainsFunc(rules, func(rule string) bool { return netip.MustParsePrefix(rule).Contains(addr) })
	}
	rapid.Check(t, func(t *rapid.T) {
		network := sdk.Network{Mode: sdk.NetworkAllowlist, Allow: rules.Draw(t, "allow"), Deny: rules.Draw(t, "deny")}
		egress, _, err := egressFor(network)
		if err != nil {
			t.Fatal(err)
		}
		for last := range 256 {
			addr := address(byte(last))
			if atE2B := covers(egress.Allow, addr) || !covers(egress.Deny, addr); atE2B != (covers(network.Allow, addr) && !covers(network.Deny, addr)) {
				t.Fatalf("E2B's %v is wrong about %s", egress, addr)
			}
		}
	})
}
