package engine_test

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

func line(text string) sandbox.Command { return sandbox.Command{Command: model.Command{Line: text}} }

func withExecRules(rules string) string {
	return "policy \"p\" {\nexec {\n" + rules + "\n}\n}\n" + `sandbox "box" { policy = policy.p }`
}

func TestExecStreamsAndCaptureCollects(t *testing.T) {
	h := applied(t, `sandbox "box" { env = { A = "declared", B = "declared" } }`)
	command := line("cat; echo $A $B $SBX_SANDBOX >&2; exit 3")
	command.Env = map[string]string{"B": "given"}
	var stdout, stderr strings.Builder
	exit, err := h.box("box").Exec(t.Context(), command, sandbox.Input{Stdin: strings.NewReader("in")}, &stdout, &stderr)
	h.must(err)
	h.equal(fmt.Sprintf("%d|%s|%s", exit.Code, &stdout, &stderr), "3|in|declared given box\n")

	output, err := h.box("box").Capture(t.Context(), sandbox.Command{Shell: true, Env: map[string]string{"SHELL": "sh"}}, sandbox.Input{Stdin: strings.NewReader("echo script")})
	h.must(err)
	h.equal(output.Stdout, "script\n")
}

func TestTruncatedOutputIsNotPassedOffAsComplete(t *testing.T) {
	h := applied(t, withExecRules(`output_limit = "1KiB"`))
	flood := line("yes")
	flood.OutputLimit = 1 << 20
	output, err := h.box("box").Capture(t.Context(), flood, sandbox.Input{})
	h.must(err)
	h.equal(fmt.Sprint(output.Reason, len(output.Stdout), len(output.PartialStdout)), fmt.Sprint(sdk.ExitOutputLimit, 0, 1024))

	slow := line("exec tail -f /dev/null")
	slow.Timeout = time.Millisecond
	output, err = h.box("box").Capture(t.Context(), slow, sandbox.Input{})
	h.must(err)
	h.equal(output.Code, sdk.TimeoutExitCode)
	h.equal(output.Stderr, "the command was stopped at its timeout of 1ms")
}

func TestExecRulesCoverEveryKindOfCommand(t *testing.T) {
	h := applied(t, withExecRules(`allow = ["echo *"]`))
	h.equal(h.sh("box", "echo fine"), "fine\n")
	for _, command := range []sandbox.Command{line("ls"), {Shell: true}, {Snippet: &sandbox.Snippet{Language: "python", Source: "1"}}} {
		_, err := h.box("box").Capture(t.Context(), command, sandbox.Input{})
		h.fails(err, sdk.CodeDenied, "refuses this command")
	}
	_, err := h.box("box").StartJob(t.Context(), line("ls"))
	h.fails(err, sdk.CodeDenied, "refuses this command")
	h.equal(len(h.backend.Calls("Exec", "StartJob")), 1)
}

func TestAQueuedCommandTakesTheLockOfTheReplacement(t *testing.T) {
	h := applied(t, withExecRules("serialize = true"))
	execLock := func(id string) (func(), error) {
		return h.open().Engine.Lock(t.Context(), state.LockRequest{Name: state.ExecLock(id), Operation: "test"})
	}
	old := h.box("box")
	unlock, err := execLock(old.Record.ID)
	h.must(err)
	fault, running, release := enginetest.Block()
	h.backend.Inject(enginetest.Every("Exec"), fault)
	done := make(chan error)
	go func() {
		_, err := old.Capture(t.Context(), line("true"), sandbox.Input{})
		done <- err
	}()
	h.await("the command to queue", func() bool { return strings.Contains(h.events(), "runs one command at a time") })
	h.must(h.planAndApply(t.Context(), provision.Options{Replace: []string{"box"}}))
	unlock()

	<-running
	replacement := h.box("box").Record.ID
	h.equal(h.backend.Calls("Exec")[0].ID, replacement)
	if unlock, err := execLock(replacement); err == nil {
		unlock()
		t.Error("the command runs in the replacement without its lock")
	}
	release()
	h.must(<-done)

	_, err = h.box("box").StartJob(t.Context(), line("true"))
	h.fails(err, sdk.CodeDenied, "refuses detached commands")
}

func TestACommandSaysHowItsSandboxEnded(t *testing.T) {
	for want, test := range map[string]struct {
		end  func(*enginetest.Backend, string)
		code sdk.Code
	}{
		"has stopped": {(*enginetest.Backend).Crash, sdk.CodeDied},
		"has failed":  {(*enginetest.Backend).Fail, sdk.CodeDied},
		"has expired": {(*enginetest.Backend).Expire, sdk.CodeExpired},
		"is gone":     {(*enginetest.Backend).Lose, sdk.CodeNotFound},
	} {
		t.Run(want, func(t *testing.T) {
			h := applied(t, `sandbox "box" {}`)
			box := h.box("box")
			test.end(h.backend, box.Record.ID)
			_, err := box.Capture(t.Context(), line("true"), sandbox.Input{})
			h.fails(err, test.code, "sandbox.box "+want)
			ended, err := box.Wait(t.Context())
			h.must(err)
			h.equal(strings.Fields(want)[1], string(ended.Status))
			h.must(h.apply(t.Context()))
			h.equal(h.sh("box", "echo back"), "back\n")
		})
	}
}

func TestANameThatMatchesNoOneSandboxIsExplained(t *testing.T) {
	h := declared(t, `sandbox "shard" { count = 2 }`)
	open := func(name string) error {
		_, err := sandbox.Open(t.Context(), h.open(), name)
		return err
	}
	h.fails(open("shard"), sdk.CodeNotFound, "does not exist yet")
	h.fails(open("shrad"), sdk.CodeNotFound, `Nothing has been created in this project, so there is no sandbox.shrad. Did you mean "shard"?`)
	h.must(h.apply(t.Context()))
	h.fails(open("shard"), sdk.CodeInvalid, "Name one, such as shard.0")
	h.fails(open("other"), sdk.CodeNotFound, "The names are: shard[0], shard[1]")
	h.fails(open("["), sdk.CodeInvalid, "Invalid sandbox name")
}

func TestSecretsAreSentAgainOnlyWithTheAppliedValue(t *testing.T) {
	h := applied(t, `
		variable "token" { default = "applied" }
		sandbox "box" {
			secrets = { TOKEN = var.token }
			hook "on_destroy" { run = "echo bye $TOKEN" }
		}`)
	// A restart that sbx did not make loses the secrets.
	restart := func() {
		box := h.box("box")
		h.backend.Crash(box.Record.ID)
		h.must(box.Start(t.Context()))
	}
	restart()
	h.options.Vars = []string{"token=other"}
	_, err := h.box("box").Capture(t.Context(), line("true"), sandbox.Input{})
	h.fails(err, sdk.CodeInvalid, "TOKEN does not have the value that was applied")
	h.options.Vars = nil
	h.equal(h.sh("box", "echo $TOKEN"), "applied\n")

	h.must(sandbox.Stop(t.Context(), h.open(), "box"))
	h.must(sandbox.Start(t.Context(), h.open(), "box"))
	h.equal(h.backend.State(h.box("box").Record.ID).Secrets["TOKEN"], "applied")
	h.must(h.destroy(t.Context()))
	h.told("on_destroy: bye ***")
}

func TestAnUnreadableBackendSecretKeepsItsExplanation(t *testing.T) {
	h := applied(t, `backend "localproc" { api_key = "key" }`+"\n"+`sandbox "box" {}`)
	h.write("sbx.hcl", `sandbox "box" {`)
	_, err := sandbox.Open(t.Context(), h.open(), "box")
	h.fails(diag.From(err), sdk.CodeInvalid, "needs api_key, which sbx does not store")
	h.fails(diag.From(err), sdk.CodeInvalid, "sbx.hcl:1")
	h.fails(diag.From(h.destroy(t.Context())), sdk.CodeInvalid, "Its record is kept.")
}

func TestStartChecksTheBackendsAnswer(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	h.must(sandbox.Stop(t.Context(), h.open(), "box"))
	h.backend.Inject(enginetest.Every("Start"), enginetest.Rewrite(func(answer *sdk.Sandbox) { answer.WorkspacePath = "/elsewhere" }))
	h.fails(sandbox.Start(t.Context(), h.open(), "box"), sdk.CodeInternal, "moved the workspace")
}

func TestJobs(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	ctx, box := t.Context(), h.box("box")
	brief, err := box.StartJob(ctx, line("echo written; exit 4"))
	h.must(err)
	job, err := box.WaitForJob(ctx, brief.ID)
	h.must(err)
	h.equal(job.Result.ExitCode, 4)
	var written []byte
	_, err = box.ReadJob(ctx, sdk.ReadJobRequest{ID: brief.ID, Output: func(piece sdk.JobOutput) error {
		written = append(written, piece.Data...)
		return nil
	}})
	h.must(err)
	h.equal(string(written), "written\n")

	long, err := box.StartJob(ctx, line("exec tail -f /dev/null"))
	h.must(err)
	user, err := sandbox.UsedBy(ctx, h.open(), box.Record)
	h.must(err)
	h.equal(user, "job "+long.ID)
	running, err := box.SignalJob(ctx, long.ID, sdk.SignalKill)
	h.must(err)
	h.equal(running, true)
	all, err := box.Processes(ctx)
	h.must(err)
	h.equal(len(all.Jobs), 2)
	_, err = box.WaitForJob(ctx, "nothing")
	h.fails(err, sdk.CodeNotFound, `has no job or service "nothing"`)
}

func TestSnippets(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	evaluate := func(snippet sandbox.Snippet) (sandbox.Output, error) {
		return h.box("box").Capture(t.Context(), sandbox.Command{Snippet: &snippet}, sandbox.Input{})
	}
	output, err := evaluate(sandbox.Snippet{Language: "sh", Source: "echo out; echo err >&2; exit 7"})
	h.must(err)
	h.equal(fmt.Sprint(output.Code, " ", output.Stdout, output.Stderr, output.Snippet.Error.Value), "1 out\nerr\n7")
	_, err = evaluate(sandbox.Snippet{Language: "java", Source: "1"})
	h.fails(err, sdk.CodeUnsupported, "has no interpreter for java")
	language, known := sandbox.LanguageOf("PY")
	h.equal(known && slices.Contains(sandbox.Languages(), language), true)

	h.backend.Enable(sdk.CapInterpreter)
	h.backend.Inject(enginetest.Every("Interpret"), enginetest.Rewrite(func(e *sdk.Evaluation) { e.Results[0].PNG = []byte("image") }))
	output, err = evaluate(sandbox.Snippet{Language: "java", Source: "6 * 7", OutDir: h.dir})
	h.must(err)
	h.equal(h.read(filepath.Base(output.Snippet.Files[0])), "image")

	fault, _, release := enginetest.Block()
	defer release()
	h.backend.Inject(enginetest.Every("Interpret"), fault)
	signals := make(chan sdk.Signal, 1)
	signals <- sdk.SignalInterrupt
	output, err = h.box("box").Capture(t.Context(), sandbox.Command{Snippet: &sandbox.Snippet{Language: "java"}}, sandbox.Input{Signals: signals})
	h.must(err)
	h.equal(output.Code, 130)
}

func TestCopy(t *testing.T) {
	h := applied(t, `sandbox "box" { count = 2 }`, "data/a.txt", "one")
	ctx, first, second := t.Context(), h.box("box.0"), h.box("box.1")
	h.must(first.Files("").CopyIn(ctx, filepath.Join(h.dir, "data"), "in"))
	h.must(sandbox.CopyBetween(ctx, first.Files(""), "in", second.Files(""), "."))
	h.must(sandbox.Stop(ctx, h.open(), "box"))
	h.must(second.Files("").CopyOut(ctx, "in/a.txt", filepath.Join(h.dir, "out")+"/"))
	h.equal(h.read("out/a.txt"), "one")
	h.fails(second.Files("").CopyOut(ctx, "in", filepath.Join(h.dir, "out/a.txt")), sdk.CodeInvalid, "cannot overwrite the file")
	h.fails(first.Files("").CopyIn(ctx, filepath.Join(h.dir, "data"), "again"), sdk.CodeDied, "has stopped")
}

func TestServicesFollowTheConfiguration(t *testing.T) {
	service := func(name, rest string) string {
		return fmt.Sprintf("service %q {\ncommand = \"echo up >>%[1]s; exec tail -f /dev/null\"\nready { command = \"test -s %[1]s\" }\n%s\n}\n", name, rest)
	}
	h := applied(t, "sandbox \"box\" {\n"+service("db", "")+service("lazy", "on_demand = true")+"}")
	ctx := t.Context()
	running := func() string {
		services, err := h.box("box").Services(ctx)
		h.must(err)
		var names []string
		for _, s := range services {
			if s.Running {
				names = append(names, s.Name)
			}
		}
		return strings.Join(names, " ")
	}
	h.equal(running(), "db")
	_, err := sandbox.StartService(ctx, h.open(), "box", "lazy")
	h.must(err)
	h.must(sandbox.StopService(ctx, h.open(), "box", "db"))
	h.equal(running(), "lazy")
	listed, err := h.open().List(ctx)
	h.must(err)
	h.equal(strings.HasPrefix(listed[0].Impaired, `service "db"`), true)
	h.equal(h.collect(gc.Options{}), "")
	h.must(h.apply(ctx))
	h.equal(running(), "db lazy")
	h.must(sandbox.Stop(ctx, h.open(), "box"))
	h.must(sandbox.Start(ctx, h.open(), "box"))
	h.equal(running(), "db lazy")
	h.fails(sandbox.StopService(ctx, h.open(), "box", "bd"), sdk.CodeNotFound, "No such service")

	h.write("sbx.hcl", `sandbox "box" {
		service "broken" {
			command = "echo no such config; exit 3"
			ready { command = "false" }
		}
	}`)
	h.fails(h.apply(ctx), diag.CodeFailed, "\"broken\" exited with code 3.\nIts last output:\n  no such config")
	h.equal(running()+h.sh("box", "echo reachable"), "reachable\n")
}

func TestForwardRelaysUntilTheSandboxEnds(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	box := h.box("box")
	h.must(box.Use(t.Context(), func(runtime engine.Runtime) error {
		// The fake backend listens on the host's loopback.
		free, err := net.Listen("tcp", "127.0.0.1:0")
		h.must(err)
		port := free.Addr().(*net.TCPAddr).AddrPort().Port()
		h.must(free.Close())
		server, err := runtime.Listen(t.Context(), sdk.ListenRequest{Port: port})
		h.must(err)
		defer server.Close()
		go func() {
			if conn, err := server.Accept(); err == nil {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}
		}()
		address, ended := make(chan string), make(chan error)
		go func() { ended <- box.Forward(t.Context(), 0, port, func(at string) { address <- at }) }()
		client, err := net.Dial("tcp", <-address)
		h.must(err)
		defer client.Close()
		_, err = io.WriteString(client, "echo")
		h.must(err)
		answer, err := io.ReadAll(io.LimitReader(client, 4))
		h.equal(string(answer), "echo")
		h.backend.Crash(box.Record.ID)
		h.fails(<-ended, sdk.CodeDied, "has stopped")
		return err
	}))
}

func TestASandboxThatDiesIsNotReportedAsATimeout(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	box := h.box("box")
	h.backend.Inject(enginetest.Every("Exec"), enginetest.FailBefore(sdk.Errorf(sdk.CodeDied, "it died")))
	h.backend.Inject(enginetest.Every("Wait", "Inspect"), enginetest.FailBefore(enginetest.ErrOutage))
	command := line("true")
	command.Timeout = time.Nanosecond
	_, err := box.Capture(t.Context(), command, sandbox.Input{})
	h.fails(err, sdk.CodeUnavailable, "Cannot reach sandbox.box")
}
