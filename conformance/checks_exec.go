package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

func execChecks() []check {
	return []check{
		{"exec/argv-is-literal", "Arguments arrive as given, untouched by any shell.", inShared(argvIsLiteral)},
		{"exec/line-goes-through-a-shell", "A line has a shell's pipes, variables and redirections.", inShared(func(b *box) {
			equal(b.trial, "the output", b.output(sdk.ExecRequest{Line: `x=ab; echo "$x" | tr a c >f && cat f`}), "cb\n")
		})},
		{"exec/malformed-is-refused", "A command with both or neither of argv and line, or with a NUL or a bad variable name, is invalid.", inShared(malformedIsRefused)},
		{"exec/exit-codes", "A command's exit code is reported as it is, even one that looks like a signal or a timeout.", inShared(func(b *box) {
			for _, code := range []int{0, 1, 42, 124, 137, 255} {
				b.start(shell(fmt.Sprint("exit ", code))).ends(code, sdk.ExitNormal)
			}
		})},
		{"exec/missing-program-is-127", "A missing program gives 127 and is named on stderr.", inShared(func(b *box) {
			b.wantUnrunnable("no-such-program", 127)
			b.wantUnrunnable("./no-such-program", 127)
		})},
		{"exec/unrunnable-program-is-126", "A file that cannot be executed gives 126 and is named on stderr.", inShared(unrunnableIs126)},
		{"exec/starts-in-the-workspace", "A command starts in the workspace unless told otherwise.", inShared(func(b *box) {
			b.dir = ""
			b.sh(`test "$(pwd -P)" = "$(cd '` + b.info.WorkspacePath + `' && pwd -P)"`)
		})},
		{"exec/dir-is-honoured", "A command starts in the folder named, whether relative, absolute or behind a link in the workspace.", inShared(dirIsHonoured)},
		{"exec/dir-cannot-leave", "A relative folder that leaves the workspace by .. or a link is denied.", inShared(dirCannotLeave)},
		{"exec/bad-dir-is-an-error", "A folder that is missing is not found, and one that is a file is invalid.", inShared(badDirIsAnError)},
		{"exec/concurrent-commands", "Commands run at the same time, each with its own input, output and status.", inShared(concurrentCommands)},
		{"exec/user-by-name", "A user can be given by name, and an unknown one runs nothing.", inShared(userByName, sdk.CapUser)},
	}
}

func argvIsLiteral(b *box) {
	args := []string{"two words", "", "$HOME", "*", `'"\`, "a;b|c", "`id`", "line\nbreak", "é☃", "-n", "\xff\xfe", strings.Repeat("long", 10_000)}
	got := b.output(sdk.ExecRequest{Argv: append([]string{"printf", "[%s]"}, args...)})
	equal(b.trial, "the arguments", got, "["+strings.Join(args, "][")+"]")
}

func malformedIsRefused(b *box) {
	touch := []string{"touch", "ran"}
	for what, req := range map[string]sdk.ExecRequest{
		"both argv and line": {Argv: touch, Line: "touch ran"},
		"neither":            {},
		"a NUL":              {Argv: []string{"touch", "ran\x00"}},
		"= in a name":        {Argv: touch, Env: map[string]string{"A=B": "c"}},
		"a negative timeout": {Argv: touch, Timeout: -1},
	} {
		b.refused("Exec with "+what, b.execError(req), sdk.CodeInvalid)
	}
	b.wantNames(".")
	b.output(sdk.ExecRequest{Argv: touch})
	b.wantNames(".", "ran")
}

func (b *box) wantUnrunnable(program string, code int) {
	c := b.start(sdk.ExecRequest{Argv: []string{program}})
	equal(b.trial, "the standard output", c.ends(code, sdk.ExitNormal), "")
	if !strings.Contains(c.stderr.String(), program) {
		b.failf("expected stderr to name %s, got %q", program, c.stderr.String())
	}
}

func unrunnableIs126(b *box) {
	b.write("script", "#!/bin/sh\necho ran\n")
	b.wantUnrunnable("./script", 126)
	b.sh("chmod +x script")
	equal(b.trial, "its output once executable", b.output(sdk.ExecRequest{Argv: []string{"./script"}}), "ran\n")
}

func (b *box) inDir(dir, script string) sdk.ExecRequest {
	req := shell(script)
	req.Dir = b.path(dir)
	return req
}

func dirIsHonoured(b *box) {
	b.sh("mkdir -p 'a b/c'; printf here >'a b/mark'; ln -s 'a b' link")
	for _, dir := range []string{"a b", "a b/c/..", "link", b.absolute("a b")} {
		equal(b.trial, "the file seen from "+dir, b.output(b.inDir(dir, "cat mark")), "here")
	}
}

func dirCannotLeave(b *box) {
	outside := b.outside()
	for _, dir := range b.waysOut(outside) {
		b.refused("Exec in "+dir, b.execError(b.inDir(dir, "touch ran")), sdk.CodeDenied)
	}
	b.refused("Exec in the workspace's parent", b.execError(b.inDir("../..", "true")), sdk.CodeDenied)
	equal(b.trial, "the folder, entered by its absolute path", b.output(b.inDir(outside, "ls")), "secret\n")
}

func badDirIsAnError(b *box) {
	b.write("file", "")
	b.refused("Exec in a missing folder", b.execError(b.inDir("missing", "true")), sdk.CodeNotFound)
	b.refused("Exec in a file", b.execError(b.inDir("file", "true")), sdk.CodeInvalid)
	b.ok("MakeDir", b.makeDir("missing"))
	b.output(b.inDir("missing", "true"))
}

func concurrentCommands(b *box) {
	const count = 16
	var commands []*command
	for i := range count {
		// None can finish until all have started.
		req := shell(fmt.Sprintf(`: >%d; until set -- *; [ $# -eq %d ]; do %s; done; cat; exit %[1]d`, i, count, nap))
		req.Stdin = strings.NewReader(fmt.Sprint("input ", i))
		commands = append(commands, b.start(req))
	}
	// One that fails keeps the others waiting, so its error must be reported first.
	first := -1
	b.eventually("one of the commands to end", func() bool {
		first = slices.IndexFunc(commands, func(c *command) bool { return c.returned.Load() })
		return first >= 0
	})
	commands[first].result()
	for i, c := range commands {
		equal(b.trial, "the output", c.ends(i, sdk.ExitNormal), fmt.Sprint("input ", i))
	}
	b.ok("concurrent file calls", errors.Join(together(count, func(i int) error {
		return b.tryWrite(fmt.Sprint("new/deep/", i), "x", 0)
	})...))
	equal(b.trial, "the number of files", len(b.names("new/deep")), count)
}

func userByName(b *box) {
	req := b.inDir("/", "id -u")
	req.User = "root"
	equal(b.trial, "root's uid", b.output(req), "0\n")
	req.User = "no-such-user"
	c := b.start(req)
	if result, err := c.wait(); err == nil && result.ExitCode == 0 || c.stdout.String() != "" {
		b.failf("expected an unknown user to be refused, but the command printed %q", c.stdout.String())
	}
}
