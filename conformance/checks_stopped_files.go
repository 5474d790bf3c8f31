package conformance

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func stoppedFileChecks() []check {
	return []check{
		{"capability/files.stopped", "ConnectFiles works if it is declared, and is refused as unsupported if not.", inShared(stoppedFilesBothWays)},
		{"stopped-files/are-as-they-were", "A stopped sandbox reads as it did while it ran, by relative and absolute paths and with the same permissions, and stays stopped.", inOwn(stoppedFilesAreAsTheyWere, sdk.CapStoppedFiles, sdk.CapStop)},
		{"stopped-files/hold-nothing-up", "Two readers at once, and one whose plugin was killed, do not block Start, Update or Destroy; after Destroy the files are gone.", inOwn(readersHoldNothingUp, sdk.CapStoppedFiles, sdk.CapStop)},
		{"stopped-files/outlast-expiry", "A reader does not reset keep_alive, and keeps reading after the expiry or finds the sandbox gone. The sandbox stays expired.", filesSurviveExpiry},
		{"stopped-files/under-readonly", "A stopped sandbox whose level is readonly can be read.", stoppedFilesUnderReadOnly},
		{"stopped-files/keep-the-guards", "What a mount hides stays hidden once its sandbox has stopped.", stoppedFilesKeepGuards},
		{"stopped-files/are-owned", "For a sandbox that is missing or another owner's, ConnectFiles fails as died.", inShared(stoppedFilesAreOwned, sdk.CapStoppedFiles)},
		{"outage/files-are-not-gone", "While the backend cannot be reached, ConnectFiles works or is unavailable, and never says that the files are gone.", func(t *trial) {
			t.need(sdk.CapStoppedFiles)
			inOutage((*trial).shared, func(b *box, offline *plugin) {
				if err := b.tryFiles(offline, b.ref); err != nil {
					b.refused("ConnectFiles", err, sdk.CodeUnavailable)
				}
			})(t)
		}},
	}
}

// files returns the same sandbox through ConnectFiles, using only the id and owner that
// Collect gives.
func (b *box) files(p *plugin) *box {
	rt, err := p.ConnectFiles(b.ctx, sdk.Ref{ID: b.ref.ID, Owner: b.ref.Owner})
	b.ok("ConnectFiles", err)
	b.finally(func() { _ = rt.Close() }) // its plugin may have been killed
	reader := *b
	reader.rt = rt
	return &reader
}

func (t *trial) tryFiles(p *plugin, ref sdk.Ref) error {
	rt, err := p.ConnectFiles(t.ctx, ref)
	if err != nil {
		return err
	}
	defer rt.Close()
	return errorOf(rt.Stat(t.ctx, sdk.StatRequest{Path: "."}))
}

func stoppedFilesBothWays(b *box) {
	b.write("file", "yes")
	if b.bothWays(sdk.CapStoppedFiles, "ConnectFiles", b.tryFiles(b.plugin, b.ref)); !b.host.Support(sdk.CapStoppedFiles).Available {
		return
	}
	reader := b.files(b.plugin)
	reader.wantContent("file", "yes")
	for call, err := range map[string]error{
		"Exec":      reader.execError(shell("rm file")),
		"WriteFile": reader.tryWrite("file", "no", 0),
		"Upload":    reader.tryUpload(".", tarFile("file", "no")),
		"Move":      reader.move("file", "moved"),
		"Remove":    reader.remove(sdk.RemoveSingle, "file"),
		"MakeDir":   reader.makeDir("made"),
	} {
		b.refused(call+" through ConnectFiles", err, sdk.CodeDenied)
	}
	b.wantNames(".", "file")
	b.wantContent("file", "yes")
}

// answersAbout describes what each reading call says of each path.
func (b *box) answersAbout(paths ...string) (lines []string) {
	for _, name := range paths {
		note := func(call string, answer any, err error) {
			if err != nil {
				answer = sdk.CodeOf(err)
			}
			lines = append(lines, fmt.Sprintf("%s of %s: %v", call, name, answer))
		}
		// An image's layer keeps only whole seconds.
		describe := func(entries ...sdk.FileInfo) (all []string) {
			for _, e := range entries {
				all = append(all, fmt.Sprintf("%s %s %s", e.Name, e.Mode, e.LinkTarget))
				if e.Mode.IsRegular() {
					all = append(all, fmt.Sprint(e.Size, e.ModTime.Unix()))
				}
			}
			return all
		}
		info, err := b.tryStat(name, false)
		note("Stat", describe(info), err)
		entries, err := b.tryList(name)
		note("ReadDir", describe(entries...), err)
		content, err := b.tryRead(name)
		note("ReadFile", content, err)
		survey, err := b.trySurvey([]string{name}, nil)
		note("Survey", fmt.Sprint(describe(survey.Folders[name]...), survey.Denied), err)
		var packed []tarEntry
		if _, err = b.tryDownload(name); err == nil {
			packed = b.download(name)
		}
		note("Download", describeEntries(packed), err)
	}
	return lines
}

func stoppedFilesAreAsTheyWere(b *box) {
	host := b.hostFolder()
	b.ok("writing a file", os.WriteFile(host+"/secret", []byte("the host's"), 0o644))
	temp := b.sh(`cd "$(mktemp -d)"; printf temporary >file; pwd -P`)
	b.output(sdk.ExecRequest{Argv: []string{"sh", "-ec", `mkdir dir closed; printf work >dir/file; chmod 751 dir/file; ln -s dir/file link
		printf x >unreadable; chmod 0 unreadable closed; ln -s "$0" out; ln -s "$1" host; printf home >"$HOME/${0##*/}" || true`, temp, host}})
	paths := []string{
		"dir", "dir/file", "link", "missing", "unreadable", "closed", "..", "out/file", "host/secret",
		b.absolute("dir"), b.absolute("out/file"), b.absolute("host/secret"),
		temp, temp + "/file", b.scratch()[1] + temp[strings.LastIndexByte(temp, '/'):],
	}
	running := b.answersAbout(paths...)
	b.stop()
	before := b.inspect()

	reader := b.files(b.launchAnother())
	for i, answer := range reader.answersAbout(paths...) {
		equal(b.trial, "an answer once it has stopped", answer, running[i])
	}
	reader.wantContent("dir/file", "work")
	reader.wantContent(temp+"/file", "temporary")
	if digest, given := reader.survey(nil, []string{"dir/file"}).Digests["dir/file"]; given {
		equal(b.trial, "the digest", digest, sha256.Sum256([]byte("work")))
	}

	wantUnchanged := func(when string) {
		now := b.inspect()
		equal(b.trial, "the status, cause and expiry "+when, fmt.Sprint(now.Status, now.Cause, now.ExpiresAt), fmt.Sprint(before.Status, before.Cause, before.ExpiresAt))
		b.wantDead(b.ref)
	}
	wantUnchanged("during a read")
	b.ok("closing the reader", reader.rt.Close())
	wantUnchanged("after a read")
}

func readersHoldNothingUp(b *box) {
	b.write("kept", "yes")
	b.stop()
	victim := b.launchAnother()
	readers := []*box{b.files(b.plugin), b.files(b.plugin), b.files(victim)}
	wantRead := func(stage, content string) {
		b.stage = stage + ": "
		for _, reader := range readers {
			reader.wantContent("kept", content)
		}
	}
	wantRead("side by side", "yes")
	victim.kill()
	readers = readers[:2]

	b.startAgain(b.plugin).write("kept", "started")
	wantRead("after Start", "started")
	if b.host.Support(sdk.CapUpdate).Available {
		changed, _ := b.change()
		b.update(changed).write("kept", "updated")
		b.stop()
		wantRead("after Update and Stop", "updated")
	}
	b.stage = "after Destroy: "
	b.destroyNow()
	for _, reader := range readers {
		b.refused("ReadDir", errorOf(reader.tryList(".")), sdk.CodeDied)
	}
	b.refused("ConnectFiles", b.tryFiles(b.plugin, b.ref), sdk.CodeDied)
	b.wantGone(b.ref)
}

func filesSurviveExpiry(t *trial) {
	t.need(sdk.CapStoppedFiles)
	b := t.createLasting(sdk.Lifetime{KeepAlive: briefly})
	b.write("kept", "yes")
	reader := b.files(t.plugin)
	t.yield()
	t.eventually("the sandbox to expire while it is read", func() bool {
		_ = reader.rt.ReadFile(t.ctx, sdk.ReadRequest{Path: "kept", To: io.Discard}) // checked below
		time.Sleep(longestPoll)
		info, err := t.plugin.Inspect(t.ctx, b.ref)
		return err != nil || info.Status != sdk.StatusRunning
	})
	if sdk.CodeOf(errorOf(t.plugin.Inspect(t.ctx, b.ref))) == sdk.CodeNotFound {
		t.refused("ReadFile of a sandbox that is gone", errorOf(reader.tryRead("kept")), sdk.CodeDied)
		return
	}
	reader.wantContent("kept", "yes")
	b.files(t.launchAnother()).wantContent("kept", "yes")
	b.awaitExpiry()
}

func stoppedFilesUnderReadOnly(t *trial) {
	t.need(sdk.CapStoppedFiles, sdk.CapStop)
	b, sealed := t.beforeSealing(level(sdk.LevelWorkspaceWrite), level(sdk.LevelReadOnly))
	b = b.update(sealed)
	note := b.scratch()[0] + "/note"
	b.write(note, "temporary")
	b.stop()
	reader := b.files(t.plugin)
	reader.wantContent("kept", "yes")
	reader.wantContent(note, "temporary")
}

func stoppedFilesKeepGuards(t *trial) {
	t.need(sdk.CapStoppedFiles, sdk.CapStop)
	p := t.project("plain", "private/key", "secret")
	b := t.createUnder(p.mounted(sdk.Guard{Path: "private", Kind: sdk.GuardHidden}, sdk.Guard{Path: "secret", Kind: sdk.GuardHidden}))
	b.stop()
	reader := b.files(t.plugin)
	for _, top := range []string{"", b.info.WorkspacePath + "/", "/." + b.info.WorkspacePath + "/"} {
		reader.wantContent(top+"plain", "plain")
		reader.wantNames(top + "private")
		if content, _ := reader.tryRead(top + "secret"); content != "" {
			t.failf("expected ReadFile to find nothing in a hidden file, got %q", content)
		}
	}
	p.wantUntouched("plain", "private/key", "secret")
}

func stoppedFilesAreOwned(b *box) {
	b.ok("ConnectFiles by its owner", b.tryFiles(b.plugin, b.ref))
	stranger := b.ref
	stranger.Owner = b.owner
	b.refused("ConnectFiles by another owner", b.tryFiles(b.plugin, stranger), sdk.CodeDied)
	b.refused("ConnectFiles of a missing sandbox", b.tryFiles(b.plugin, sdk.Ref{ID: newName(), Owner: b.owner}), sdk.CodeDied)
}
