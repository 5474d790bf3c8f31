package conformance

import (
	"io/fs"
	"os"
	"strings"
	"sync/atomic"

	"github.com/sbx-provisioner/sbx/sdk"
)

func envChecks() []check {
	return []check{
		{"env/call-wins-and-does-not-persist", "A call's variables override the sandbox's own, for that call only.", inShared(callEnvWins)},
		{"env/values-are-literal", "A variable's value arrives as given.", inShared(func(b *box) {
			const value = " $HOME `id` a=b \"'\\\né\xff"
			req := shell(`printf '%s[%s]' "$VALUE" "${EMPTY-unset}"`)
			req.Env = map[string]string{"VALUE": value, "EMPTY": ""}
			equal(b.trial, "the values", b.output(req), value+"[]")
		})},
		{"env/host-does-not-leak", "The plugin's own environment does not reach commands.", inShared(hostEnvDoesNotLeak)},
		{"env/path-goes-first", "Path entries start at the workspace and go, in order, before the sandbox's own PATH.", inShared(pathGoesFirst)},
		{"env/lookup-uses-the-call-path", "A program is looked up in the PATH that its command has.", inShared(lookupUsesCallPath)},
		{"secrets/only-when-asked", "A command gets the secrets that it names and no others, and its own variables override them.", inShared(secretsOnlyWhenAsked)},
		{"secrets/are-replaced", "SetSecrets replaces all of a sandbox's secrets.", inShared(secretsAreReplaced)},
		{"secrets/missing-runs-nothing", "A command that names a missing secret fails without starting or reading its input.", inShared(missingSecretRunsNothing)},
		{"secrets/are-not-written-down", "A secret is not written to any file of the workspace or of the plugin's home.", inOwn(secretsAreNotWritten)},
	}
}

func callEnvWins(b *box) {
	const script = `echo "$HOME ${EXTRA-unset}"`
	before := b.sh(script)
	req := shell(script)
	req.Env = map[string]string{"HOME": "/elsewhere", "EXTRA": "set"}
	equal(b.trial, "the call's variables", b.output(req), "/elsewhere set\n")
	b.wantOutput(script, before)
}

func hostEnvDoesNotLeak(b *box) {
	env := b.output(sdk.ExecRequest{Argv: []string{"env"}, Env: map[string]string{"CONTROL": "seen"}})
	if !strings.Contains(env, "CONTROL=seen") {
		b.failf("expected env to print the call's variable, but it did not")
	}
	if strings.Contains(env, canary) {
		b.failf("expected a clean environment, got %s, which only the plugin's process was given", canary)
	}
}

func (b *box) makeTools(dirs ...string) {
	for _, dir := range dirs {
		b.ok("WriteFile", b.tryWrite(dir+"/tool", "#!/bin/sh\necho "+dir+"\n", 0o755))
	}
}

func pathGoesFirst(b *box) {
	b.makeTools("first", "second")
	path := []string{b.path("first"), b.path("second")}
	equal(b.trial, "the tool found", b.output(sdk.ExecRequest{Argv: []string{"tool"}, Path: path}), "first\n")

	req := shell(`echo "$PATH"`)
	own := b.output(req)
	req.Path = path
	equal(b.trial, "PATH", b.output(req), b.absolute("first")+":"+b.absolute("second")+":"+own)
}

func lookupUsesCallPath(b *box) {
	b.makeTools("bin")
	req := sdk.ExecRequest{Argv: []string{"tool"}, Env: map[string]string{"PATH": b.absolute("bin")}}
	equal(b.trial, "the tool found", b.output(req), "bin\n")
	b.wantUnrunnable("tool", 127)
}

func secretsOnlyWhenAsked(b *box) {
	b.setSecrets(map[string]string{"ONE": "first\nline", "TWO": "second"})
	const script = `printf %s "${ONE-unset} ${TWO-unset}"`
	req := withSecret("ONE", script)
	equal(b.trial, "the variables", b.output(req), "first\nline unset")
	b.wantOutput(script, "unset unset")
	req.Env = map[string]string{"ONE": "overridden"}
	equal(b.trial, "the variables", b.output(req), "overridden unset")
}

func secretsAreReplaced(b *box) {
	b.setSecrets(map[string]string{"KEPT": "old", "DROPPED": "old"})
	b.output(withSecret("DROPPED", `test "$DROPPED" = old`))
	b.setSecrets(map[string]string{"KEPT": "new"})
	equal(b.trial, "the secret", b.output(withSecret("KEPT", `printf %s "$KEPT"`)), "new")
	b.refused("Exec with the dropped secret", b.execError(withSecret("DROPPED", "true")), sdk.CodeNoSecret)
}

func missingSecretRunsNothing(b *box) {
	b.setSecrets(nil)
	var started atomic.Bool
	req := withSecret("TOKEN", "cat >ran")
	req.Stdin, req.Started = strings.NewReader("input"), func() { started.Store(true) }
	b.refused("Exec", b.execError(req), sdk.CodeNoSecret)
	equal(b.trial, "whether it was reported as started", started.Load(), false)
	b.wantNames(".")

	b.setSecrets(map[string]string{"TOKEN": "held"})
	b.output(req)
	b.wantContent("ran", "input")
}

func secretsAreNotWritten(b *box) {
	secret := newName()
	b.setSecrets(map[string]string{"TOKEN": secret})
	b.output(withSecret("TOKEN", `test -n "$TOKEN"`))
	b.wantNoneInHome(b.withSensitiveSettings(secret))
	found := b.output(withSecret("TOKEN", `echo "$TOKEN" >control; grep -rlF "$TOKEN" .`))
	equal(b.trial, "the files with the secret, after a command wrote it to one", found, "./control\n")
}

func (t *trial) wantNoneInHome(all secrets) {
	t.walkHome(func(name string, entry fs.DirEntry) {
		const largest = 8 << 20
		if info, err := entry.Info(); err != nil || !info.Mode().IsRegular() || info.Size() > largest {
			return
		}
		content, _ := os.ReadFile(name) // it may have gone since
		t.wantNone(all, name, string(content))
	})
}
