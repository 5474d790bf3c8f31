package conformance

import (
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

func terminalChecks() []check {
	return []check{
		{"terminal/only-when-asked", "A command that asks for no terminal has none.", inShared(func(b *box) {
			b.wantOutput(`for fd in 0 1 2; do if [ -t $fd ]; then printf 'tty '; else printf 'no '; fi; done`, "no no no")
		})},
		{"terminal/has-its-size", "A terminal is on all three streams, has the size asked for, and sends everything to stdout.", inShared(terminalHasItsSize, sdk.CapTerminal)},
		{"terminal/resizes", "A running command sees its terminal's new size.", inShared(terminalResizes, sdk.CapTerminal)},
		{"terminal/takes-input", "Input is typed at the terminal, where Ctrl-C interrupts the command.", inShared(terminalTakesInput, sdk.CapTerminal)},
		{"terminal/keeps-variables", "A command on a terminal gets the TERM and COLORTERM of its call.", inShared(func(b *box) {
			req := onTerminal(`printf %s "$TERM $COLORTERM"`)
			req.Env = map[string]string{"TERM": "vt100", "COLORTERM": "truecolor"}
			equal(b.trial, "the variables", b.outputOnTerminal(req), "vt100 truecolor")
		}, sdk.CapTerminal)},
		{"terminal/opens-by-name", "A command can open its terminal as /dev/stdout, /dev/stderr and /dev/tty.", inShared(func(b *box) {
			req := onTerminal("printf out >/dev/stdout; printf err >/dev/stderr; printf tty >/dev/tty; true")
			equal(b.trial, "the output", b.outputOnTerminal(req), "outerrtty")
		}, sdk.CapTerminal)},
		{"terminal/late-output-is-delivered", "The command's exit is no hang-up: what a child writes to the terminal just afterwards is delivered.", inShared(terminalDeliversLateOutput, sdk.CapTerminal)},
		{"terminal/background-does-not-hold-exit", "Exec returns when the command exits, though a child still holds the terminal open.", inShared(terminalIsNotHeldUp, sdk.CapTerminal)},
		{"terminal/hang-up-spares-nohup", "HUP ends a command on a terminal and its children, except those that ignore it.", inShared(terminalHangsUp, sdk.CapTerminal)},
	}
}

func onTerminal(script string) sdk.ExecRequest {
	req := shell(script)
	req.Terminal = &sdk.WindowSize{Columns: 100, Rows: 30}
	return req
}

// outputOnTerminal keeps the input open, since a terminal may echo its end.
func (b *box) outputOnTerminal(req sdk.ExecRequest) string {
	req.Stdin, _ = b.pipe()
	return b.output(req)
}

func terminalHasItsSize(b *box) {
	req := onTerminal("[ -t 0 ] && [ -t 1 ] && [ -t 2 ] && stty size && echo err >&2; exit 5")
	req.Stdin, _ = b.pipe()
	c := b.start(req)
	equalLists(b.trial, "the output", strings.Fields(c.ends(5, sdk.ExitNormal)), []string{"30", "100", "err"})
	equal(b.trial, "stderr", c.stderr.String(), "")
}

func terminalResizes(b *box) {
	req := onTerminal(`stty size; until [ "$(stty size)" = "50 132" ]; do ` + nap + "; done")
	req.Stdin, _ = b.pipe()
	c := b.start(req).await("30 100")
	c.resizes <- sdk.WindowSize{Columns: 132, Rows: 50}
	c.ends(0, sdk.ExitNormal)
}

func terminalTakesInput(b *box) {
	req := onTerminal(`trap 'exit 7' INT; read -r name; echo "hello $name"; while :; do sleep 0.02; done`)
	var send func(string)
	req.Stdin, send = b.pipe()
	c := b.start(req)
	send("sbx\r")
	c.await("hello sbx")
	send("\x03")
	c.ends(7, sdk.ExitNormal)
}

func terminalDeliversLateOutput(b *box) {
	b.inSomeTry("the child's output", func() string {
		req := onTerminal(lateOutput)
		req.Stdin, _ = b.pipe()
		return b.start(req).ends(3, sdk.ExitNormal)
	}, "outerr")
}

func terminalIsNotHeldUp(b *box) {
	beats := b.children()
	req := onTerminal("sh beat.sh child & sh beat.sh orphan & printf done")
	equal(b.trial, "the output", b.outputOnTerminal(req), "done")
	beats.wantAlive()
}

func terminalHangsUp(b *box) {
	beats := b.children()
	b.write("child.sh", "trap ': >hung-up; exit' HUP; "+forever)
	req := onTerminal(beats.script + "sh child.sh & wait")
	req.Stdin, _ = b.pipe()
	c := b.start(req).await("ready")
	beats.wantAlive()
	c.signal(sdk.SignalHangup)
	c.ends(128+1, sdk.ExitSignal)
	b.eventually("the child to get HUP", func() bool { return b.succeeds("test -e hung-up") })
	beats.wantAlive()
}
