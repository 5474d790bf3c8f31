package conformance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func jobChecks() []check {
	return []check{
		{"job/replays-and-follows", "A job's two streams are replayed in order from any offset and then followed, and a reader that leaves does not end it.", inShared(jobReplaysAndFollows)},
		{"job/is-like-a-command", "A job has its folder, variables and secrets, which are not written to disk, and is refused as a command is.", inOwn(jobIsLikeACommand)},
		{"job/runs-as-a-user", "A job runs as the user that was asked for, and can be read and killed.", inShared(jobRunsAsAUser, sdk.CapUser)},
		{"job/ends-with-its-process", "A job ends with its own process, with all of its output, while a background child lives on.", inShared(jobEndsWithItsProcess)},
		{"job/keeps-late-output", "What a child writes just after a job's exit is in its journal.", inShared(func(b *box) {
			b.inSomeTry("the child's output", func() string { return b.detachScript(lateOutput).ends(3, sdk.ExitNormal) }, "outERR", "ERRout")
		})},
		{"job/gets-signals", "Each signal reaches a job.", inShared(jobGetsSignals)},
		{"job/kill-takes-the-tree", "KILL ends all that a job started, a daemon included, and no other job.", inShared(jobKillTakesTheTree)},
		{"job/has-limits", "A timeout and an output limit each end a job and its children, and are given as the reason.", inShared(jobHasLimits)},
		{"job/journal-is-bounded", "A journal drops old output, says how much, and keeps the offsets of the rest.", inOwn(jobJournalIsBounded)},
		{"job/old-ones-are-forgotten", "The journals of jobs that ended long ago are removed, and never that of a running job.", inOwn(oldJobsAreForgotten)},
		{"job/outlives-its-plugin", "After the plugin is killed, a new process follows the job and gets its exit status.", inShared(jobOutlivesItsPlugin)},
		{"job/outlives-a-restart", "After Stop and Start a finished job has its output and status, and one that was running is lost.", inOwn(jobOutlivesARestart, sdk.CapStop)},
		{"job/terminal-outlives-clients", "Clients share a job's terminal, get its recent screen, resize it, and come and go until it ends.", inShared(terminalJobOutlivesClients, sdk.CapJobTerminal)},
		{"job/terminal-ignores-a-stall", "A client that reads nothing does not hold up the job, and later gets its last screen.", inShared(terminalJobIgnoresAStall, sdk.CapJobTerminal)},
		{"job/is-use", "A sandbox with a keep_alive lives while a job runs and is followed.", jobPausesKeepAlive},
	}
}

func jobReplaysAndFollows(b *box) {
	j := b.detachScript("printf one; " + untilFile("a") + "printf two >&2; " + untilFile("b") + `printf 'three\000\377\n'; exit 7`).await("one")
	ctx, leave := context.WithCancel(b.ctx)
	defer leave()
	var early, late output
	left, stayed := j.reading(ctx, 0, true, &early), j.reading(b.ctx, 2, true, &late)
	b.write("a", "")
	b.eventually("both followers to get the new output", func() bool { return early.String() == "oneTWO" && late.String() == "eTWO" })
	leave()
	b.refused("a ReadJob that was cancelled", errorOf(left()), sdk.CodeCanceled)
	j.wantStatus(sdk.JobRunning)

	b.write("b", "")
	const whole = "oneTWOthree\x00\xff\n"
	followed, err := stayed()
	b.ok("ReadJob", err)
	equal(b.trial, "what was followed", followed.text, whole[2:])
	equal(b.trial, "the follower's exit code", followed.Result.ExitCode, 7)
	equal(b.trial, "the replay", j.ends(7, sdk.ExitNormal), whole)
	for _, offset := range []int{3, 4, len(whole), len(whole) + 5} {
		equal(b.trial, fmt.Sprintf("the replay from %d", offset), j.read(int64(offset), false).text, whole[min(offset, len(whole)):])
	}
}

func jobIsLikeACommand(b *box) {
	b.setSecrets(map[string]string{"TOKEN": "hush-hush"})
	b.sh("mkdir sub")
	for what, c := range map[string]struct {
		req  sdk.ExecRequest
		want sdk.Code
	}{
		"a missing secret": {withSecret("OTHER", "true"), sdk.CodeNoSecret},
		"a missing folder": {sdk.ExecRequest{Line: "true", Dir: "nowhere"}, sdk.CodeNotFound},
	} {
		b.refused("StartJob with "+what, errorOf(b.tryDetach(sdk.JobRequest{Process: c.req})), c.want)
	}
	b.refused("StartJob with a path for an id", errorOf(b.tryDetach(sdk.JobRequest{ID: "../x", Process: shell("true")})), sdk.CodeInvalid)
	b.refused("ReadJob of no job", errorOf(b.jobs().ReadJob(b.ctx, sdk.ReadJobRequest{ID: "none"})), sdk.CodeNotFound)
	b.refused("SignalJob of no job", b.jobs().SignalJob(b.ctx, sdk.SignalJobRequest{ID: "none", Signal: sdk.SignalKill}), sdk.CodeNotFound)
	b.wantJobs()

	const line = `cat; printf %s "$TOKEN $code $PWD" >seen; echo spoken`
	j := b.detach(sdk.JobRequest{Process: sdk.ExecRequest{Line: line, Dir: "sub", Secrets: []string{"TOKEN"}, Env: map[string]string{"code": "hush-too"}}})
	equal(b.trial, "the output", j.ends(0, sdk.ExitNormal), "spoken\n")
	equal(b.trial, "the command", j.read(0, false).Command, line)
	b.wantContent("sub/seen", "hush-hush hush-too "+b.absolute("sub"))
	b.wantOutput(`find "${TMPDIR:-/tmp}/`+sdk.OwnFolder+`" -type f -exec cat {} + | grep -o -e hush -e spoken | sort -u`, "spoken")
	b.refused("StartJob with an id that is taken", errorOf(b.tryDetach(sdk.JobRequest{ID: j.id, Process: shell("false")})), sdk.CodeInvalid)

	missing := b.detach(sdk.JobRequest{Process: sdk.ExecRequest{Argv: []string{"no-such-program"}}})
	if text := missing.ends(127, sdk.ExitNormal); !strings.Contains(text, "NO-SUCH-PROGRAM") {
		b.failf("expected stderr to name the missing program, got %q", text)
	}
	b.wantJobs(j.id+" ended", missing.id+" ended")
}

func jobRunsAsAUser(b *box) {
	j := b.detach(sdk.JobRequest{Process: sdk.ExecRequest{Line: "id -u; " + forever, User: "4321", Dir: "/"}}).await("ready")
	j.signal(sdk.SignalKill)
	equal(b.trial, "the output", j.ends(137, sdk.ExitSignal), "4321\nready\n")
}

func jobEndsWithItsProcess(b *box) {
	h := b.children()
	// This child holds the job's output open, and writes to it afterwards.
	text := b.detachScript("{ "+untilFile("go")+"echo late; sh beat.sh child; } & yes | head -c 300000").ends(0, sdk.ExitNormal)
	equal(b.trial, "the size of the output", len(text), 300000)
	b.write("go", "")
	h.names = []string{"child"}
	h.wantAlive()
}

func jobGetsSignals(b *box) {
	j := b.detachScript(`for name in HUP INT QUIT USR1 USR2; do trap "echo got $name" $name; done; ` + forever).await("ready")
	for _, signal := range []sdk.Signal{sdk.SignalHangup, sdk.SignalInterrupt, sdk.SignalQuit, sdk.SignalUser1, sdk.SignalUser2} {
		j.signal(signal)
		j.await("got " + string(signal))
	}
	b.refused("an unknown signal", b.jobs().SignalJob(b.ctx, sdk.SignalJobRequest{ID: j.id, Signal: "NOPE"}), sdk.CodeInvalid)
	j.signal(sdk.SignalTerminate)
	j.ends(143, sdk.ExitSignal)
	j.signal(sdk.SignalKill)
	j.ends(143, sdk.ExitSignal)
}

func jobKillTakesTheTree(b *box) {
	h := b.children()
	if b.host.Support(sdk.CapKillTree).Available {
		daemon := b.daemon()
		h.script, h.names = h.script+daemon.script, append(h.names, daemon.names...)
	}
	j, bystander := b.detachScript(h.script+forever), b.detachScript(forever)
	h.wantAlive()
	j.signal(sdk.SignalKill)
	j.wantStatus(sdk.JobEnded)
	h.wantStill()
	j.ends(137, sdk.ExitSignal)
	bystander.wantStatus(sdk.JobRunning)
}

func jobHasLimits(b *box) {
	h := b.children()
	slow := shell(h.script + forever)
	slow.Timeout = time.Second
	b.yield()
	b.detach(sdk.JobRequest{Process: slow}).ends(124, sdk.ExitTimeout)
	loud := b.detach(sdk.JobRequest{Process: shell(h.script + untilFile("go") + "yes"), OutputLimit: 1001})
	h.wantAlive()
	b.write("go", "")
	equal(b.trial, "the size of the output", len(loud.ends(1, sdk.ExitOutputLimit)), 1001)
	h.wantStill()

	within := shell("printf abc")
	within.Timeout = time.Hour
	equal(b.trial, "the output", b.detach(sdk.JobRequest{Process: within, OutputLimit: 3}).ends(0, sdk.ExitNormal), "abc")
}

func jobJournalIsBounded(b *box) {
	const line, size, most = "0123456789abcdefghijklmnopqrstuvwxyz\n", 13 << 20, 11 << 20
	j := b.detachScript(fmt.Sprintf("yes %s | head -c %d", strings.TrimSpace(line), size))
	_, err := b.jobs().ReadJob(b.ctx, sdk.ReadJobRequest{ID: j.id, Follow: true})
	b.ok("ReadJob", err)
	l, whole := j.read(0, false), strings.Repeat(line, size/len(line)+1)[:size]
	if l.dropped < size-most || l.dropped > size/2 || l.text != whole[l.dropped:] {
		b.failf("expected the last 7 to 11 MiB of %d bytes and a count of the rest, got %d bytes that begin %.40q, and %d dropped", size, len(l.text), l.text, l.dropped)
	}
	equal(b.trial, "what is dropped after offset 100", j.read(100, false).dropped, l.dropped-100)
	equal(b.trial, "the end", j.read(size-50, false).text, whole[size-50:])
	b.sh(fmt.Sprintf(`[ $(find "${TMPDIR:-/tmp}/%s" -type f -exec cat {} + | wc -c) -le %d ]`, sdk.OwnFolder, most))
}

func oldJobsAreForgotten(b *box) {
	const kept = 32
	running, oldest := b.detachScript("sleep 1000"), b.detachScript("true")
	oldest.ends(0, sdk.ExitNormal)
	var later []job
	for range kept {
		later = append(later, b.detachScript("true"))
	}
	b.eventually("those jobs to end", func() bool {
		jobs, err := b.jobs().Jobs(b.ctx)
		b.ok("Jobs", err)
		return len(slices.DeleteFunc(jobs, func(j sdk.Job) bool { return j.Status == sdk.JobEnded })) == 1
	})
	want := []string{running.id + " running"}
	for _, j := range later {
		want = append(want, j.id+" ended")
	}
	b.wantJobs(append(want, b.detachScript("sleep 1000").id+" running")...)
}

func jobOutlivesItsPlugin(b *box) {
	victim := b.launchAnother()
	j := b.reconnect(victim).detachScript("echo before; " + untilFile("go") + "echo after; exit 3")
	var seen output
	cut := j.reading(b.ctx, 0, true, &seen)
	b.eventually("the job's first line", func() bool { return seen.String() == "before\n" })
	victim.kill()
	if l, err := cut(); err == nil {
		b.failf("expected an error from a ReadJob whose plugin was killed, got the status %s", l.Status)
	}
	j.box = b.reconnect(b.launchAnother())
	j.wantStatus(sdk.JobRunning)
	b.write("go", "")
	equal(b.trial, "the output", j.ends(3, sdk.ExitNormal), "before\nafter\n")
}

func jobOutlivesARestart(b *box) {
	finished := b.detachScript("echo done; exit 5")
	finished.ends(5, sdk.ExitNormal)
	cut := b.detachScript("trap 'exit 0' TERM HUP; " + forever).await("ready")
	b.stop()
	b = b.startAgain(b.launchAnother())
	finished.box, cut.box = b, b
	b.wantJobs(finished.id+" ended", cut.id+" lost")
	equal(b.trial, "the output", finished.ends(5, sdk.ExitNormal), "done\n")
	cut.signal(sdk.SignalKill)
	l := cut.read(0, true)
	equal(b.trial, "the lost job", string(l.Status)+" "+l.text, "lost ready\n")
}

func jobPausesKeepAlive(t *trial) {
	b := t.createLasting(sdk.Lifetime{KeepAlive: briefly})
	j := b.detachScript("sleep 7; echo done")
	t.yield()
	equal(t, "the output", j.ends(0, sdk.ExitNormal), "done\n")
	b.sh("true")
}
