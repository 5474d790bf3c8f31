package e2b

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	fuzzedNonce = "N"

	framePrefix = 5 // a byte of flags, and a length
	lastFrame   = "\x02\x00\x00\x00\x02{}"
)

// frames turns a script into what envd would send. Each line is one event: a
// letter for its kind, and then its text, in which @ begins a record.
func frames(t *testing.T, script string) (stream []byte) {
	for line := range strings.SplitSeq(script, "\n") {
		if line == "" {
			continue
		}
		text, event := line[1:], &process.ProcessEvent{}
		data := []byte(strings.ReplaceAll(text, "@", recordLead+fuzzedNonce))
		switch line[0] {
		case 's':
			event.Event = &process.ProcessEvent_Start{Start: &process.ProcessEvent_StartEvent{Pid: uint32(len(text))}}
		case 'o':
			event.Event = &process.ProcessEvent_Data{Data: &process.ProcessEvent_DataEvent{Output: &process.ProcessEvent_DataEvent_Stdout{Stdout: data}}}
		case 'e':
			event.Event = &process.ProcessEvent_Data{Data: &process.ProcessEvent_DataEvent{Output: &process.ProcessEvent_DataEvent_Stderr{Stderr: data}}}
		case 't':
			event.Event = &process.ProcessEvent_Data{Data: &process.ProcessEvent_DataEvent{Output: &process.ProcessEvent_DataEvent_Pty{Pty: data}}}
		case 'x':
			event.Event = &process.ProcessEvent_End{End: &process.ProcessEvent_EndEvent{Exited: true, ExitCode: int32(len(text))}}
		case 'k':
			event.Event = &process.ProcessEvent_End{End: &process.ProcessEvent_EndEvent{Status: strings.ToValidUTF8(text, "")}}
		case 'z':
			stream = append(stream, lastFrame...)
			continue
		}
		payload, err := proto.Marshal(&process.StartResponse{Event: event})
		if err != nil {
			t.Fatal(err)
		}
		stream = append(binary.BigEndian.AppendUint32(append(stream, 0), uint32(len(payload))), payload...)
	}
	return stream
}

// carried is what a stream holds up to its first end event, read without the plugin.
func carried(stream []byte) (stdout, stderr []byte, end *process.ProcessEvent_EndEvent) {
	for len(stream) >= framePrefix && end == nil {
		size, payload := uint64(binary.BigEndian.Uint32(stream[1:])), stream[framePrefix:]
		var message process.StartResponse
		if size > uint64(len(payload)) || proto.Unmarshal(payload[:size], &message) != nil {
			break
		}
		data := message.GetEvent().GetData()
		stdout, stderr = append(append(stdout, data.GetStdout()...), data.GetPty()...), append(stderr, data.GetStderr()...)
		stream, end = payload[size:], message.GetEvent().GetEnd()
	}
	return stdout, stderr, end
}

// oneStream answers, in memory, for a running sandbox whose first process sends
// a stream. Every other call of envd's finds nothing.
type oneStream struct {
	once   sync.Once
	stream []byte
}

func (s *oneStream) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		_, _ = io.Copy(io.Discard, r.Body)
		_ = r.Body.Close()
	}
	status, kind, body := http.StatusNotFound, "application/json", []byte(`{"code":"not_found"}`)
	if r.Method == http.MethodGet {
		status, body = http.StatusOK, []byte(`{"sandboxID":"i0","state":"running"}`)
	} else {
		s.once.Do(func() { status, kind, body = http.StatusOK, "application/connect+proto", s.stream })
	}
	return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {kind}}, Body: io.NopCloser(bytes.NewReader(body)), Request: r}, nil
}

func clientFor(stream []byte) *client {
	client := &http.Client{Transport: &oneStream{stream: stream}}
	const address = "http://sandbox.invalid"
	b := &backend{api: &control.Client{URL: address, Key: "key", HTTP: client}, http: client, sandboxURL: address}
	return b.client(machine{Sandbox: control.Sandbox{ID: "i0"}})
}

// FuzzProcessStream feeds a script's events, and then raw bytes, to both readers of a stream.
func FuzzProcessStream(f *testing.F) {
	const begun = "s1\no@ready;\ne@ready;\no@started 7;\ne@started 7;\n"
	f.Add(begun+"oout\n.\neerr\no@exit 3;\ne@exit 3;\nx\nz", []byte{}, false)
	f.Add(begun+"o@signal 9;\ne@signal 9;\nksignal: killed\nz", []byte{}, false)
	f.Add("s1\nt@ready;@ready;@started 7;@started 7;hi@ex\ntit 0;\nx\nz", []byte{}, true)
	f.Add("s1\nework: Permission denied\no@exit 1;\ne@exit 1;\nx1\nz", []byte{}, false)
	for _, ending := range []string{"o@exit ;\ne@exit ;", "o@exit 256;\ne@exit 256;", "o@signal -1;\ne@signal -1;", "e@exit 0;@exit 0;"} {
		f.Add(begun+ending, []byte{}, false)
	}
	f.Add("x1\ns1\nx", []byte{}, false)
	f.Add(begun, []byte("\x00\x00\x00\x00\x08\x0a\x06\x1a\x04\x08\x06\x10\x01"+lastFrame), false)
	f.Fuzz(func(t *testing.T, script string, raw []byte, terminal bool) {
		stream := append(frames(t, script), raw...)
		stdout, stderr, end := carried(stream)
		defer time.AfterFunc(longestSilence/2, func() { panic(fmt.Sprintf("stuck on %q", stream)) }).Stop()

		err := clientFor(stream).run(t.Context(), subcommand{name: "any", input: strings.NewReader("input")})
		if err == nil && (!end.GetExited() || end.GetExitCode() != 0) {
			t.Errorf("a subcommand succeeds with the end event %v", end)
		}

		result, starts, err := followStream(t.Context(), stream, terminal)
		if err != nil {
			return
		}
		if starts != 1 || result.ExitCode < 0 || result.ExitCode > 255 {
			t.Errorf("a command that started %d times ends with %+v", starts, result)
		}
		record := fmt.Sprintf("exit %d;", result.ExitCode)
		if result.Reason == sdk.ExitSignal {
			record = fmt.Sprintf("signal %d;", result.ExitCode-128)
		}
		if !bytes.Contains(append(stdout, stderr...), []byte(recordLead+fuzzedNonce+record)) {
			t.Errorf("a command ends with %+v, which neither %q nor %q says", result, stdout, stderr)
		}
		if !terminal && (!ending.Match(stdout) || !ending.Match(stderr)) {
			t.Errorf("a command is over before one of its streams is: %q, %q", stdout, stderr)
		}
	})
}

var ending = regexp.MustCompile(fuzzedNonce + `(exit|signal) \d+;`)

func followStream(ctx context.Context, stream []byte, terminal bool) (result sdk.ExecResult, starts int, err error) {
	req := sdk.ExecRequest{Line: "true", Stdin: strings.NewReader("input"), Stdout: io.Discard, Stderr: io.Discard, Started: func() { starts++ }}
	if terminal {
		req.Terminal = &sdk.WindowSize{}
	}
	result, err = clientFor(stream).exec(ctx, req, fuzzedNonce)
	return result, starts, err
}
