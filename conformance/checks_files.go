package conformance

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing/iotest"

	"github.com/sbx-provisioner/sbx/sdk"
)

func fileChecks() []check {
	return []check{
		{"files/round-trip", "What is written, even if empty or binary, is read back the same, and replaces all the old content.", inShared(func(b *box) {
			for _, content := range []string{everyByte(), "short\r\n", ""} {
				b.write("made/on/demand", content)
				b.wantContent("made/on/demand", content)
			}
		})},
		{"files/50-mib", "A file of 50 MiB is written and read.", inShared(largeFile)},
		{"files/commands-see-the-same", "Commands can read, change and remove what file calls make, and the reverse.", inShared(commandsSeeTheSame)},
		{"files/write-sets-modes", "A write gives the mode asked for, or else keeps the file's, or else gives 0644.", inShared(writeSetsModes)},
		{"files/write-keeps-hard-links", "A write changes an existing file in place, so its other hard links get the content.", inShared(writeKeepsHardLinks)},
		{"files/write-obeys-the-mode", "A write needs the permission that a command needs: to write to the file, and not to its folder.", inShared(writeObeysTheMode)},
		{"files/write-keeps-the-owner", "A write to another user's file leaves its owner, group and mode.", inShared(writeKeepsTheOwner)},
		{"files/write-to-hosts", "/etc/hosts, which is often a mount, can be written by whoever can append to it in a command, and by nobody else.", inOwn(writeToHosts)},
		{"files/as-another-user", "File calls as another user have that user's permissions and make that user's files, or are refused as unsupported.", inShared(filesAsAnotherUser)},
		{"files/cut-write-keeps-the-old", "An interrupted write leaves the old file unchanged, and no temporary file.", inShared(cutWriteKeepsOld)},
		{"files/stat", "Stat gives the name, kind, mode, size and modification time.", inShared(statDescribes)},
		{"files/stat-of-links", "Stat describes a final link itself, unless asked to follow it.", inShared(statOfLinks)},
		{"files/read-dir", "ReadDir describes every entry as Stat does, sorted by name.", inShared(readDirAgreesWithStat)},
		{"files/read-large-dir", "ReadDir lists a folder of thousands of entries.", inShared(readLargeDir)},
		{"files/make-dir", "MakeDir makes parents too, and succeeds on an existing folder.", inShared(func(b *box) {
			b.ok("MakeDir", b.makeDir("a/b/c"))
			b.sh("touch a/b/c/kept")
			b.ok("a second MakeDir", b.makeDir("a/b/c"))
			b.wantNames("a/b/c", "kept")
		})},
		{"files/move", "Move renames files, folders and links, making the new name's parents.", inShared(moveRenames)},
		{"files/remove-single", "A plain Remove deletes files and empty folders in order, and refuses a folder with contents.", inShared(removeSingle)},
		{"files/remove-tree", "Removing a tree deletes its contents, and links but not their targets.", inShared(removeTree)},
		{"files/remove-deep-tree", "Remove deletes a tree of any depth.", inShared(func(b *box) {
			b.nest("tree")
			b.ok("Remove", b.remove(sdk.RemoveTree, "tree"))
			b.wantNames(".")
		})},
		{"files/deep-tree-is-destroyed", "Destroy removes a sandbox whose workspace holds a tree of any depth.", inOwn(func(b *box) {
			b.nest("tree")
			b.destroyNow()
			b.wantGone(b.ref)
		})},
		{"files/remove-prune", "Pruning skips folders with contents, missing paths and paths behind links.", inShared(removePrune)},
		{"files/workspace-cannot-be-removed", "Removing the workspace itself is invalid, however it is spelled.", inOwn(workspaceStays)},
		{"files/missing-is-not-found", "A call on a missing file is not found.", inShared(missingIsNotFound)},
		{"files/wrong-kind-is-invalid", "A call on the wrong kind of file is invalid, and does not wait on a FIFO.", inShared(wrongKindIsInvalid)},
	}
}

func largeFile(b *box) {
	b.ok("WriteFile", b.rt.WriteFile(b.ctx, sdk.WriteRequest{Path: b.path("large"), Content: noise(large)}))
	b.wantOutput("wc -c <large", fmt.Sprint(large))
	b.wantNoise("the file", large, func(w io.Writer) {
		b.ok("ReadFile", b.rt.ReadFile(b.ctx, sdk.ReadRequest{Path: b.path("large"), To: w}))
	})
}

func commandsSeeTheSame(b *box) {
	b.write("dir/file", "call")
	b.sh("test -O dir; test -O dir/file; printf ' command' >>dir/file; touch dir/new")
	b.wantContent("dir/file", "call command")
	b.write("dir/new", "again")
	b.wantOutput("cat dir/new; rm -r dir", "again")
	b.wantNames(".")
}

func writeSetsModes(b *box) {
	for _, step := range []struct{ asked, want fs.FileMode }{{0, 0o644}, {0o777, 0o777}, {0, 0o777}, {0o600, 0o600}} {
		b.ok("WriteFile", b.tryWrite("file", "x", step.asked))
		b.wantMode("file", step.want)
	}
}

// cutSize is more than the stream can buffer, so writing has begun when the input fails.
const cutSize = 24 << 20

func cutWriteKeepsOld(b *box) {
	b.write("file", "old")
	content := io.MultiReader(noise(cutSize), iotest.ErrReader(errors.New("interrupted on purpose")))
	if b.rt.WriteFile(b.ctx, sdk.WriteRequest{Path: b.path("file"), Content: content}) == nil {
		b.failf("expected an interrupted write to fail, got success")
	}
	b.wantOnlyOldFile()
}

// wantOnlyOldFile polls, since an interrupted call may return before the plugin has cleaned up.
func (b *box) wantOnlyOldFile() {
	b.eventually("the partial file to be removed", func() bool { return len(b.names(".")) <= 1 })
	b.sh("for i in 1 2 3 4 5; do " + nap + "; done")
	b.wantContent("file", "old")
}

func statDescribes(b *box) {
	b.sh("mkdir dir; chmod 750 dir; printf 12345 >dir/file; chmod 640 dir/file; TZ=UTC0 touch -t 200102030405.06 dir/file; mkfifo -m 600 fifo")
	info := b.stat("dir/file")
	equal(b.trial, "the name", info.Name, "file")
	equal(b.trial, "the size", info.Size, 5)
	equal(b.trial, "the modification time", info.ModTime.UTC(), longAgo)
	b.wantMode("dir/file", 0o640)
	b.wantMode("dir", fs.ModeDir|0o750)
	b.wantMode("fifo", fs.ModeIrregular|0o600)
}

func statOfLinks(b *box) {
	b.sh("printf 12345 >file; ln -s file link; ln -s missing dangling")
	for link, target := range map[string]string{"link": "file", "dangling": "missing"} {
		info := b.stat(link)
		equal(b.trial, "the kind of "+link, info.Mode.Type(), fs.ModeSymlink)
		equal(b.trial, "the target of "+link, info.LinkTarget, target)
	}
	info, err := b.tryStat("link", true)
	b.ok("Stat through a link", err)
	equal(b.trial, "the kind behind it", info.Mode.Type(), 0)
	equal(b.trial, "the size behind it", info.Size, 5)
	b.refused("Stat through a dangling link", errorOf(b.tryStat("dangling", true)), sdk.CodeNotFound)
}

func readDirAgreesWithStat(b *box) {
	b.sh("mkdir dir; printf 123 >b; touch a .hidden Z; ln -s dir link")
	b.wantNames(".", ".hidden", "Z", "a", "b", "dir", "link")
	b.wantNames("dir")
	for _, entry := range b.list(".") {
		stat := b.stat(entry.Name)
		entry.Stamp = stat.Stamp // a new file may have got one between the calls
		equal(b.trial, "the entry "+entry.Name, fmt.Sprint(entry), fmt.Sprint(stat))
	}
}

func readLargeDir(b *box) {
	const count = 3000
	b.sh(fmt.Sprintf(`i=0; while [ $i -lt %d ]; do : >"$i"; i=$((i + 1)); done`, count))
	names := b.names(".")
	equal(b.trial, "whether they are sorted", slices.IsSorted(names), true)
	equal(b.trial, "the number of entries", len(slices.Compact(names)), count)
}

func moveRenames(b *box) {
	b.sh("mkdir dir; printf one >dir/file; printf two >other; ln -s other link")
	b.ok("Move of a folder", b.move("dir", "new/parent/dir"))
	b.wantContent("new/parent/dir/file", "one")
	b.ok("Move of a link", b.move("link", "moved"))
	equal(b.trial, "the moved link's target", b.stat("moved").LinkTarget, "other")
	b.ok("Move onto a file", b.move("new/parent/dir/file", "other"))
	b.wantContent("other", "one")
	b.wantNames(".", "moved", "new", "other")
}

func removeSingle(b *box) {
	b.sh("mkdir dir; touch dir/file; ln -s dir link")
	b.refused("Remove of a folder with contents", b.remove(sdk.RemoveSingle, "dir"), sdk.CodeInvalid)
	b.ok("Remove of a link", b.remove(sdk.RemoveSingle, "link"))
	b.wantNames("dir", "file")
	b.ok("Remove in order", b.remove(sdk.RemoveSingle, "dir/file", "dir"))
	b.wantNames(".")
}

func removeTree(b *box) {
	b.sh("mkdir -p tree/deep kept; touch tree/deep/file kept/file; ln -s ../kept tree/link; ln -s kept link")
	b.ok("Remove", b.remove(sdk.RemoveTree, "tree", "link"))
	b.wantNames(".", "kept")
	b.wantNames("kept", "file")
}

// nest makes a tree that is deeper than the usual limit on open files, and than the
// longest path.
func (b *box) nest(name string) {
	b.sh(fmt.Sprintf("mkdir %[1]s; for round in 1 2 3 4 5 6; do mkdir -p new/%[2]s; mv %[1]s new/%[2]s; mv new %[1]s; done", name, strings.Repeat("dir/", 200)))
}

func removePrune(b *box) {
	b.sh("mkdir full emptied; touch full/file emptied/file file; ln -s full link")
	b.ok("Remove", b.remove(sdk.RemovePrune, "full", "missing", "missing/file", "link/file", "file/below", "emptied/file", "emptied"))
	b.wantNames(".", "file", "full", "link")
	b.wantNames("full", "file")
}

func workspaceStays(b *box) {
	b.sh("mkdir dir")
	for _, name := range []string{".", "./", "dir/..", b.info.WorkspacePath} {
		b.refused("Remove of "+name, b.remove(sdk.RemoveTree, name), sdk.CodeInvalid)
	}
	b.wantNames(".", "dir")
	b.ok("Remove of a folder in it", b.remove(sdk.RemoveTree, "dir"))
}

func missingIsNotFound(b *box) {
	for _, name := range []string{"missing", "missing/below"} {
		b.refused("Stat", errorOf(b.tryStat(name, false)), sdk.CodeNotFound)
		b.refused("ReadFile", errorOf(b.tryRead(name)), sdk.CodeNotFound)
		b.refused("ReadDir", errorOf(b.tryList(name)), sdk.CodeNotFound)
		b.refused("Download", errorOf(b.tryDownload(name)), sdk.CodeNotFound)
		b.refused("Move", b.move(name, "new"), sdk.CodeNotFound)
		b.refused("Remove", b.remove(sdk.RemoveSingle, name), sdk.CodeNotFound)
	}
	b.write("missing/below", "now")
	b.wantContent("missing/below", "now")
}

func wrongKindIsInvalid(b *box) {
	b.sh("mkdir dir; printf kept >file; mkfifo fifo")
	b.refused("ReadFile of a folder", errorOf(b.tryRead("dir")), sdk.CodeInvalid)
	b.refused("WriteFile to a folder", b.tryWrite("dir", "x", 0), sdk.CodeInvalid)
	b.refused("WriteFile below a file", b.tryWrite("file/below", "x", 0), sdk.CodeInvalid)
	b.refused("ReadDir of a file", errorOf(b.tryList("file")), sdk.CodeInvalid)
	b.refused("MakeDir over a file", b.makeDir("file"), sdk.CodeInvalid)
	b.refused("Upload into a file", b.tryUpload("file", tarFile("below", "x")), sdk.CodeInvalid)
	read := async(b.trial, "ReadFile of a FIFO", func() (string, error) { return b.tryRead("fifo") })
	b.refused("ReadFile of a FIFO", errorOf(read()), sdk.CodeInvalid)
	b.wantContent("file", "kept")
}
