package conformance

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sbx-provisioner/sbx/sdk"
)

// large is far beyond any pipe's buffer and gRPC's limit on a message.
const large = 50 << 20

func streamChecks() []check {
	return []check{
		{"streams/are-separate", "Standard output and error arrive apart, each exactly as written.", inShared(func(b *box) {
			c := b.start(shell(`printf 'out\r\n'; printf 'err\n' >&2; printf 1; printf 2 >&2; exit 3`))
			equal(b.trial, "stdout", c.ends(3, sdk.ExitNormal), "out\r\n1")
			equal(b.trial, "stderr", c.stderr.String(), "err\n2")
		})},
		{"streams/no-input-is-empty", "A command with no input, or an empty one, reads its end at once.", inShared(func(b *box) {
			equal(b.trial, "the output with no input", b.output(cat(nil)), "")
			equal(b.trial, "the output with an empty input", b.output(cat(strings.NewReader(""))), "")
		})},
		{"streams/are-binary", "Every byte passes through input and output unchanged.", inShared(func(b *box) {
			equal(b.trial, "the output", b.output(cat(strings.NewReader(everyByte()))), everyByte())
		})},
		{"streams/50-mib-both-ways", "50 MiB flow in and out at the same time.", inShared(largeBothWays)},
		{"streams/output-is-complete", "All that a command wrote before it exited is delivered, on both streams.", inShared(outputIsComplete)},
		{"streams/late-output-is-delivered", "What a child writes just after the command's exit, as a script's tee does, is delivered.", inShared(lateOutputIsDelivered)},
		{"streams/merge-in-order", "Merged output arrives on stdout in the order that it was written.", inShared(func(b *box) {
			req := shell("for i in 1 2 3 4 5 6 7 8 9; do printf o; printf e >&2; done")
			req.MergeOutput = true
			equal(b.trial, "stdout", b.output(req), strings.Repeat("oe", 9))
		})},
		{"streams/open-by-name", "A command can open its streams as /dev/stdin, /dev/stdout and /dev/stderr.", inShared(streamsOpenByName)},
		{"streams/null-can-be-touched", "A command can touch /dev/null, as a script does to a log that is turned off.", inShared(func(b *box) {
			b.wantOutput("touch /dev/null && echo dropped >>/dev/null && wc -c </dev/null", "0")
		})},
		{"streams/are-live", "Output arrives, and input is delivered, while the command runs.", inShared(streamsAreLive)},
		{"streams/blocked-input-does-not-hold-exit", "Exec returns when the command exits, though its input never ends.", inShared(func(b *box) {
			req := shell("echo done")
			req.Stdin, _ = b.pipe()
			equal(b.trial, "the output", b.output(req), "done\n")
		})},
		{"streams/unread-input-is-no-error", "A command may exit without reading all of its input.", inShared(func(b *box) {
			req := shell("read -r line; echo $line")
			req.Stdin = io.MultiReader(strings.NewReader("first\n"), noise(large))
			equal(b.trial, "the output", b.output(req), "first\n")
		})},
		{"streams/started-comes-first", "A command is reported as started once, while it runs.", inShared(startedComesFirst)},
	}
}

func cat(input io.Reader) sdk.ExecRequest {
	return sdk.ExecRequest{Argv: []string{"cat"}, Stdin: input}
}

func everyByte() string {
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	return string(bytes.Repeat(all, 3))
}

// noise is the same incompressible bytes each time.
func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

// wantNoise requires that fill writes noise(size).
func (t *trial) wantNoise(what string, size int64, fill func(io.Writer)) {
	got, want := sha256.New(), sha256.New()
	fill(got)
	t.ok("hashing", errorOf(io.Copy(want, noise(size))))
	equal(t, "the SHA-256 of "+what, hex.EncodeToString(got.Sum(nil)), hex.EncodeToString(want.Sum(nil)))
}

// pipe returns an input that ends only with the check, and a way to feed it.
func (t *trial) pipe() (io.Reader, func(string)) {
	reader, writer := io.Pipe()
	context.AfterFunc(t.ctx, func() { _ = writer.Close() })
	return reader, func(text string) {
		sent := async(t, "a write to the command's input", func() (int, error) { return io.WriteString(writer, text) })
		t.ok("writing to the command's input", errorOf(sent()))
	}
}

func largeBothWays(b *box) {
	b.wantNoise("the output", large, func(w io.Writer) {
		req := cat(noise(large))
		req.Stdout = w
		// Called directly, since a slow link may take longer than waitLimit.
		result, err := b.rt.Exec(b.ctx, req)
		b.ok("Exec", err)
		equal(b.trial, "the exit code", result.ExitCode, 0)
	})
}

func outputIsComplete(b *box) {
	const size = 5 << 20
	c := b.start(shell("dd if=/dev/zero of=zeros bs=1024 count=5120 2>/dev/null; cat zeros >&2; exec cat zeros"))
	equal(b.trial, "the size of stdout", len(c.ends(0, sdk.ExitNormal)), size)
	equal(b.trial, "the size of stderr", len(c.stderr.String()), size)
	for range 20 {
		equal(b.trial, "a short command's output", b.output(sdk.ExecRequest{Argv: []string{"echo", "last"}}), "last\n")
	}
}

// lateOutput exits while a child has yet to write to both streams.
const lateOutput = "{ sleep 0.1 2>/dev/null; printf out; printf err >&2; } & exit 3"

// inSomeTry allows for a busy machine, which can hold a child back for longer than a Runtime waits.
func (t *trial) inSomeTry(what string, got func() string, want ...string) {
	var last string
	for range 5 {
		if last = got(); slices.Contains(want, last) {
			return
		}
	}
	equal(t, what, last, want[0])
}

func lateOutputIsDelivered(b *box) {
	b.inSomeTry("the child's output", func() string {
		c := b.start(shell(lateOutput))
		return c.ends(3, sdk.ExitNormal) + " " + c.stderr.String()
	}, "out err")
}

func streamsOpenByName(b *box) {
	req := shell(`set -e; read -r word </dev/stdin; printf "$word" >/dev/stdout; printf err >/dev/stderr`)
	var send func(string)
	req.Stdin, send = b.pipe()
	c := b.start(req)
	send("out\n")
	equal(b.trial, "stdout", c.ends(0, sdk.ExitNormal), "out")
	equal(b.trial, "stderr", c.stderr.String(), "err")
}

func streamsAreLive(b *box) {
	req := shell(`printf 'name? '; read -r name; echo "hello $name"; read -r bye`)
	var send func(string)
	req.Stdin, send = b.pipe()
	c := b.start(req).await("name? ")
	send("sbx\n")
	c.await("hello sbx")
	send("bye\n")
	c.ends(0, sdk.ExitNormal)
}

func startedComesFirst(b *box) {
	var calls atomic.Int32
	req := shell("until [ -e go ]; do " + nap + "; done")
	req.Started = func() { calls.Add(1) }
	c := b.start(req)
	b.eventually("a silent command to be reported as started", func() bool { return calls.Load() > 0 })
	b.write("go", "")
	c.ends(0, sdk.ExitNormal)
	equal(b.trial, "the number of reports", calls.Load(), 1)
}
