package conformance

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

func leakChecks() []check {
	const rule = "Neither a sandbox's secret nor a sensitive setting is in "
	return []check{
		{"secrets/are-in-no-answer", rule + "what the plugin says of its host, a sandbox, a service, a job or an error.", inShared(func(b *box) {
			b.whileSecretIsUsed(b.withSensitiveSettings(newName()), b.answers)
		})},
		{"secrets/are-in-no-log", rule + "the plugin's log, at its most detailed.", inShared(secretsAreInNoLog)},
		{"secrets/are-in-no-arguments", "A sandbox's secret is not in the arguments of a process, in the sandbox or on this machine.", inShared(func(b *box) {
			// Settings are left out: whoever runs the suite may have typed one in a command.
			b.whileSecretIsUsed(secrets{sandboxSecret: newName()}, b.arguments)
		})},
		{"secrets/are-in-no-record", rule + "the labels or other records that the backend's service keeps.", func(t *trial) {
			if t.target.Records == nil {
				t.end(StatusSkip, "no way was given to read the backend's own records (--records, or Target.Records)")
			}
			b := t.shared()
			b.whileSecretIsUsed(b.withSensitiveSettings(newName()), b.records)
		}},
	}
}

// secrets are values that must not be found, by what to call them.
type secrets map[string]string

const sandboxSecret = "the sandbox's secret"

func (t *trial) withSensitiveSettings(secret string) secrets {
	const shortest = 8 // anything shorter turns up by chance
	all := secrets{sandboxSecret: secret}
	for _, setting := range t.describe().BackendSchema {
		var value string
		if setting.Sensitive && json.Unmarshal(t.target.BackendSettings[setting.Name], &value) == nil && len(value) >= shortest {
			all["the setting "+setting.Name] = value
		}
	}
	return all
}

func (t *trial) wantNone(all secrets, place, text string) {
	for name, value := range all {
		if strings.Contains(text, value) {
			t.failf("expected %s to stay in memory, but it is in %s", name, place)
		}
	}
}

// whileSecretIsUsed searches texts, by where they are from, while a command, a
// job and a service have a secret. Each has the check's folder in its arguments.
func (b *box) whileSecretIsUsed(all secrets, texts func() map[string]string) {
	b.setSecrets(map[string]string{"TOKEN": all[sandboxSecret]})
	holder := withSecret("TOKEN", `test -n "$TOKEN" && echo ready && sleep 1000; : `+b.dir)
	c := b.start(holder).await("ready")
	b.detach(sdk.JobRequest{Process: holder}).await("ready")
	hasServices := b.host.Support(sdk.CapServices).Available
	if hasServices {
		b.startService(b.dir, "1", holder)
		b.awaitServiceReady(b.dir)
	}
	for place, text := range texts() {
		b.wantNone(all, place, text)
	}
	if hasServices {
		b.stopService(b.dir, true)
	}
	c.kill()
}

func (b *box) answers() map[string]string {
	answers := map[string]string{}
	note := func(call string) func(any, error) {
		return func(answer any, err error) { answers["the answer to "+call] = fmt.Sprintf("%+v %v", answer, err) }
	}
	host, err := b.plugin.Probe(b.ctx)
	note("Probe")(fmt.Sprintf("%+v %s", host, host.Suggested), err)
	review, err := b.plugin.Review(b.ctx, sdk.ReviewRequest{Spec: b.spec, Current: &b.spec})
	note("Review")(fmt.Sprintf("%+v %s", review, review.Settings), err)
	note("Create")(b.plugin.Create(b.ctx, b.createRequest(b.ref)))
	note("Inspect")(b.inspect(), nil)
	note("List")(b.plugin.List(b.ctx, sdk.ListRequest{Owner: b.ref.Owner}))
	note("Services")(b.rt.Services(b.ctx))
	note("Jobs")(b.jobs().Jobs(b.ctx))
	for what, req := range map[string]sdk.ExecRequest{
		"a missing program": {Argv: []string{"no-such-program"}, Secrets: []string{"TOKEN"}},
		"a missing folder":  {Line: "true", Dir: "nowhere", Secrets: []string{"TOKEN"}},
		"a missing secret":  {Line: "true", Secrets: []string{"TOKEN", "OTHER"}},
	} {
		c := b.start(req)
		err := errorOf(c.wait())
		note("Exec with "+what)(c.stderr.String(), err)
	}
	return answers
}

func secretsAreInNoLog(b *box) {
	var log output
	logging := b.launchAs(b.target.BackendSettings, &log)
	b.ok("Probe", errorOf(logging.Probe(b.ctx)))
	secret := newName()
	through := b.reconnect(logging)
	through.setSecrets(map[string]string{"TOKEN": secret})
	holder := withSecret("TOKEN", `test -n "$TOKEN"`)
	through.output(holder)
	through.detach(sdk.JobRequest{Process: holder}).ends(0, sdk.ExitNormal)
	logging.client.Close() // which reads the log to its end
	b.wantNone(b.withSensitiveSettings(secret), "the plugin's log", log.String())
}

func (b *box) arguments() map[string]string {
	inside := b.sh("cat /proc/[0-9]*/cmdline 2>/dev/null || ps -A -ww -o args 2>/dev/null || true")
	var outside strings.Builder
	names, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is sound
	for _, name := range names {
		args, _ := os.ReadFile(name) // it may have exited since
		outside.Write(args)
	}
	if !strings.Contains(inside+outside.String(), "; : "+b.dir) {
		b.stopService(b.dir, true)
		b.end(StatusSkip, "a command's arguments can be seen neither in the sandbox nor on this machine")
	}
	return map[string]string{"the arguments of a process in the sandbox": inside, "the arguments of a process on this machine": outside.String()}
}

func (b *box) records() map[string]string {
	text, err := b.target.Records(b.ctx, b.ref)
	b.ok("reading the backend's records", err)
	if !strings.Contains(text, b.ref.ID) {
		b.failf("expected the backend's records to name the sandbox %s, but their %d bytes do not", b.ref.ID, len(text))
	}
	return map[string]string{"the backend's records": text}
}
