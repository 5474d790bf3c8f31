package conformance

import (
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

func codeChecks() []check {
	withInterpreter := func(run func(*box)) func(*trial) { return inShared(run, sdk.CapInterpreter) }
	return []check{
		{"capability/code.interpreter", "Interpreting a snippet works if it is declared, and is refused as unsupported if not.", inShared(func(b *box) {
			if !b.host.Support(sdk.CapInterpreter).Available {
				b.refused("Interpret, which is not declared", errorOf(b.tryPython(sdk.InterpretRequest{Source: "1"})), sdk.CodeUnsupported)
				return
			}
			equal(b.trial, "the output", b.python(sdk.InterpretRequest{Source: "print('yes')"}).stdout.String(), "yes\n")
		})},
		{"code/gives-output-and-results", "A snippet runs in the workspace, and gives its two streams and the value of its last expression.", withInterpreter(givesOutputAndResults)},
		{"code/raising-is-no-error", "What a snippet raises is part of its evaluation, with a name, a value and a traceback.", withInterpreter(func(b *box) {
			s := b.python(sdk.InterpretRequest{Source: "print('before')\nraise ValueError('on purpose')"})
			if s.Error == nil || s.Error.Name != "ValueError" || s.Error.Value != "on purpose" || s.Error.Traceback == "" {
				b.failf("expected ValueError with its value and traceback, got %+v", s.Error)
			}
			equal(b.trial, "the output before it", s.stdout.String(), "before\n")
		})},
		{"code/has-the-commands-environment", "A snippet gets variables, path entries and the secrets that it names, for that call only.", withInterpreter(snippetEnvironment)},
		{"code/values-are-literal", "A variable's value reaches a snippet as given, and the snippet may start with a statement that must come first.", withInterpreter(snippetValuesAreLiteral)},
		{"code/works-after-a-restart", "The interpreter works after a Stop and a Start.", inOwn(interpreterSurvivesRestart, sdk.CapInterpreter, sdk.CapStop)},
		{"code/unknown-language", "A language that the interpreter lacks is unsupported.", withInterpreter(func(b *box) {
			_, err := as[sdk.Interpreter](b.trial, b.rt).Interpret(b.ctx, sdk.InterpretRequest{Language: "unheard-of", Source: "1"})
			b.refused("Interpret", err, sdk.CodeUnsupported)
		})},
	}
}

type snippet struct {
	sdk.Evaluation
	stdout, stderr output
}

func (b *box) tryPython(req sdk.InterpretRequest) (s *snippet, err error) {
	s = &snippet{}
	req.Language, req.Stdout, req.Stderr = "python", &s.stdout, &s.stderr
	s.Evaluation, err = as[sdk.Interpreter](b.trial, b.rt).Interpret(b.ctx, req)
	return s, err
}

func (b *box) python(req sdk.InterpretRequest) *snippet {
	s, err := b.tryPython(req)
	if sdk.CodeOf(err) == sdk.CodeUnsupported {
		b.end(StatusSkip, "%v", err)
	}
	b.ok("Interpret", err)
	return s
}

func givesOutputAndResults(b *box) {
	b.write("file", "out")
	s := b.python(sdk.InterpretRequest{Source: "import sys\nprint(open('" + b.path("file") + "').read())\nprint('err', file=sys.stderr)\n6 * 7"})
	equal(b.trial, "the error", s.Error, nil)
	equal(b.trial, "stdout", s.stdout.String(), "out\n")
	equal(b.trial, "stderr", s.stderr.String(), "err\n")
	if len(s.Results) != 1 || s.Results[0].Text != "42" || !s.Results[0].Main || s.ExecutionCount < 1 {
		b.failf("expected the main result 42 and a count, got %+v", s.Evaluation)
	}
}

func snippetEnvironment(b *box) {
	req := sdk.InterpretRequest{
		Source:  "import os\nprint(*(os.getenv(name) for name in ['VALUE', 'ASKED', 'OTHER']), os.environ['PATH'].split(':')[0])",
		Secrets: []string{"ASKED"}, Env: map[string]string{"VALUE": "set"}, Path: []string{b.path("bin")},
	}
	b.setSecrets(nil)
	if _, err := b.tryPython(req); sdk.CodeOf(err) != sdk.CodeUnsupported {
		b.refused("Interpret with a missing secret", err, sdk.CodeNoSecret)
	}
	b.setSecrets(map[string]string{"ASKED": "held", "OTHER": "held"})
	equal(b.trial, "the variables", b.python(req).stdout.String(), "set held None "+b.absolute("bin")+"\n")
	if next := b.python(sdk.InterpretRequest{Source: req.Source}).stdout.String(); !strings.HasPrefix(next, "None None None ") {
		b.failf("expected the next snippet to have none of them, got %q", next)
	}
}

func snippetValuesAreLiteral(b *box) {
	const value = "it's \"quoted\"\non two lines, with \\n and é"
	s := b.python(sdk.InterpretRequest{
		Source: "from __future__ import annotations\nimport os\nprint(os.environ['VALUE'])",
		Env:    map[string]string{"VALUE": value},
	})
	if s.Error != nil {
		b.failf("expected no exception, got %+v", *s.Error)
	}
	equal(b.trial, "the variable's value", s.stdout.String(), value+"\n")
}

func interpreterSurvivesRestart(b *box) {
	req := sdk.InterpretRequest{Source: "print('yes')"}
	b.python(req)
	b.stop()
	s, err := b.startAgain(b.plugin).tryPython(req)
	b.ok("Interpret after the restart", err)
	equal(b.trial, "the output", s.stdout.String(), "yes\n")
}
