package e2b_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/sdk"
)

// printed is a snippet's stdout, and then any error.
func (a *account) printed(req sdk.InterpretRequest) string {
	ctx, cancel := context.WithTimeout(a.ctx, 30*time.Second)
	defer cancel()
	var output strings.Builder
	req.Stdout, req.Stderr = &output, io.Discard
	switch evaluation, err := a.runtime().(sdk.Interpreter).Interpret(ctx, req); {
	case err != nil:
		output.WriteString(err.Error())
	case evaluation.Error != nil:
		output.WriteString(evaluation.Error.Traceback)
	}
	return output.String()
}

func (a *account) wantPrinted(req sdk.InterpretRequest, want string) {
	a.Helper()
	if got := a.printed(req); got != want {
		a.Errorf("%s printed %q, want %q", req.Source, got, want)
	}
}

func TestInterpreterIsStartedAfterAStop(t *testing.T) {
	for _, template := range []string{"code-interpreter-v1", "derived"} {
		t.Run(template, func(t *testing.T) {
			a := newAccount(t, e2btest.Options{Templates: []e2btest.Template{{Name: "derived", Interpreter: true}}})
			a.set(object{"template": template})
			a.record(a.create())
			a.record(a.Stop(a.ctx, a.ref))
			a.record(a.Start(a.ctx, a.ref))
			a.wantPrinted(sdk.InterpretRequest{Language: "python", Source: "print(42)"}, "42\n")
		})
	}
}

func TestSnippetsGetVariablesAsTheyAre(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	const awkward = "-----BEGIN\nit's \"\\n\" $(id) `id` !! '' %s é😀\r\n\\"
	check(t, a.runtime().SetSecrets(a.ctx, sdk.SetSecretsRequest{Secrets: map[string]string{"KEY": awkward}}))
	for language, source := range map[string]string{
		"python":     `import os; vars = exec = None; print(*(os.environ.get(name, "unset") for name in ("KEY", "PLAIN", "HOME")))`,
		"javascript": `console.log(["KEY", "PLAIN", "HOME"].map(name => process.env[name] ?? "unset").join(" "))`,
		"bash":       `echo "${KEY-unset} ${PLAIN-unset} $(printenv HOME)"`,
	} {
		if language == "javascript" && must(a.exec(sdk.ExecRequest{Line: "command -v node"}))(t) == "" {
			continue
		}
		env := map[string]string{"PLAIN": awkward, "HOME": "/opt", "odd'name": ""}
		a.wantPrinted(sdk.InterpretRequest{Language: language, Source: source, Env: env, Secrets: []string{"KEY"}}, awkward+" "+awkward+" /opt\n")
		a.wantPrinted(sdk.InterpretRequest{Language: language, Source: source}, "unset unset /root\n")
	}
}

func TestSnippetIsACellOfItsOwn(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	var snippets sync.WaitGroup
	for i := range 4 {
		snippets.Go(func() {
			const source = "from __future__ import annotations\nimport os, sys\nprint(os.environ['N'], sys._getframe().f_lineno)"
			a.wantPrinted(sdk.InterpretRequest{Language: "python", Source: source, Env: map[string]string{"N": fmt.Sprint(i)}}, fmt.Sprintln(i, 3))
		})
	}
	snippets.Wait()
	if got := a.evaluate("pass").ExecutionCount; got != 5 {
		t.Errorf("the fifth snippet has the number %d", got)
	}
}
