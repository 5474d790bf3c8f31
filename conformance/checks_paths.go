package conformance

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

func pathChecks() []check {
	return []check{
		{"paths/awkward-names", "Names with spaces, quotes, wildcards, line breaks or 255 bytes work in every call.", inShared(func(b *box) {
			b.wantNamesWork("two words", " edges ", "-rf", "$(id)", `'"`, `back\slash`, "*?[a]", "line\nbreak", "☃", "%2e%2e", "..a", "a#b&c=d", strings.Repeat("n", 255))
		})},
		{"paths/names-are-bytes", "A name that is not UTF-8 works in every call.", inShared(func(b *box) {
			if b.sh(`name=$(printf 'caf\351'); if touch "$name"; then rm "$name"; echo made; fi`) == "" {
				b.end(StatusSkip, "the sandbox's file system has only UTF-8 names")
			}
			b.wantNamesWork("caf\xe9")
		})},
		{"paths/inner-detours-work", "A relative path may use .. and links as long as it stays in the workspace.", inShared(innerDetoursWork)},
		{"paths/reads-cannot-leave", "Reading by a relative path that leaves the workspace by .. or a link is denied.", inShared(readsCannotLeave)},
		{"paths/writes-cannot-leave", "Changing anything by a relative path that leaves the workspace by .. or a link is denied.", inShared(writesCannotLeave)},
		{"paths/final-link-cannot-leave", "A link to a file outside the workspace can be described and removed, but not read or written through.", inShared(finalLinkCannotLeave)},
		{"paths/link-loop-is-an-error", "A loop of links gives an error.", inShared(func(b *box) {
			b.sh("ln -s two one; ln -s one two")
			read := async(b.trial, "ReadFile", func() (string, error) { return b.tryRead("one") })
			if errorOf(read()) == nil {
				b.failf("expected an error, got success")
			}
			b.sh("rm two; printf end >two")
			b.wantContent("one", "end")
		})},
		{"paths/absolute-is-the-commands-view", "An absolute path names what it names for commands, in the workspace and in the temporary folder.", inShared(absoluteIsCommandsView)},
		{"paths/rights-are-the-commands", "File calls can read and write just where commands can.", inShared(rightsAreTheCommands)},
	}
}

func (b *box) wantNamesWork(names ...string) {
	for _, name := range names {
		b.write("made/"+name, name)
		seen := b.output(sdk.ExecRequest{Argv: []string{"cat", "made/" + name}})
		equal(b.trial, "what a command reads from the file", seen, name)
		equal(b.trial, "the name in Stat", b.stat("made/"+name).Name, name)
		b.ok(fmt.Sprintf("Move of %q", name), b.move("made/"+name, "moved/"+name))
	}
	b.wantNames("moved", slices.Sorted(slices.Values(names))...)
	b.copyByArchive("moved", "copy")
	for _, name := range names {
		b.wantContent("copy/moved/"+name, name)
		b.ok(fmt.Sprintf("Remove of %q", name), b.remove(sdk.RemoveSingle, "moved/"+name))
	}
	b.wantNames("moved")
}

func innerDetoursWork(b *box) {
	b.sh("mkdir -p dir/sub; printf here >dir/file; ln -s dir link; ln -s ../file dir/sub/up")
	for _, name := range []string{"dir/sub/../file", "./dir//file", "link/file", "dir/sub/up", "../" + b.dir + "/dir/file"} {
		b.wantContent(name, "here")
	}
	b.write("link/new", "through")
	b.wantContent("dir/new", "through")
}

// waysOut returns relative paths to a folder outside the workspace, each of
// which is shown to work for a command.
func (b *box) waysOut(outside string) []string {
	climb := strings.Repeat("../", strings.Count(b.sh("pwd -P"), "/")) + outside[1:]
	b.output(sdk.ExecRequest{Argv: []string{"sh", "-ec", `ln -s "$0" absolute; ln -s "$1" relative; ln -s relative chained`, outside, climb}})
	ways := []string{climb, "absolute", "relative", "chained"}
	for _, way := range ways {
		equal(b.trial, "what a command reads by "+way, b.output(sdk.ExecRequest{Argv: []string{"cat", way + "/secret"}}), "hidden")
	}
	return ways
}

func readsCannotLeave(b *box) {
	outside := b.outside()
	for _, way := range b.waysOut(outside) {
		b.refused("ReadFile by "+way, errorOf(b.tryRead(way+"/secret")), sdk.CodeDenied)
		b.refused("Stat by "+way, errorOf(b.tryStat(way+"/secret", false)), sdk.CodeDenied)
		b.refused("ReadDir by "+way, errorOf(b.tryList(way)), sdk.CodeDenied)
		b.refused("Download by "+way, errorOf(b.tryDownload(way+"/secret")), sdk.CodeDenied)
	}
	b.wantContent(outside+"/secret", "hidden")
}

func writesCannotLeave(b *box) {
	outside := b.outside()
	b.write("file", "mine")
	for _, way := range b.waysOut(outside) {
		b.refused("WriteFile by "+way, b.tryWrite(way+"/new", "x", 0), sdk.CodeDenied)
		b.refused("MakeDir by "+way, b.makeDir(way+"/new"), sdk.CodeDenied)
		b.refused("Upload by "+way, b.tryUpload(way, tarFile("new", "x")), sdk.CodeDenied)
		b.refused("Move out by "+way, b.move("file", way+"/new"), sdk.CodeDenied)
		b.refused("Move in by "+way, b.move(way+"/secret", "taken"), sdk.CodeDenied)
		b.refused("Remove by "+way, b.remove(sdk.RemoveTree, way+"/secret"), sdk.CodeDenied)
	}
	b.wantNames(outside, "secret")
	b.write(outside+"/new", "allowed")
}

func finalLinkCannotLeave(b *box) {
	secret := b.outside() + "/secret"
	b.output(sdk.ExecRequest{Argv: []string{"ln", "-s", secret, "link"}})
	b.wantOutput("cat link", "hidden")
	b.refused("ReadFile", errorOf(b.tryRead("link")), sdk.CodeDenied)
	b.refused("Stat through it", errorOf(b.tryStat("link", true)), sdk.CodeDenied)
	b.refused("WriteFile", b.tryWrite("link", "x", 0), sdk.CodeDenied)
	equal(b.trial, "the link's target", b.stat("link").LinkTarget, secret)
	b.ok("Remove", b.remove(sdk.RemoveTree, "link"))
	b.wantContent(secret, "hidden")
}

func absoluteIsCommandsView(b *box) {
	b.write(b.absolute("file"), "inside")
	b.wantOutput("cat file", "inside")

	// Often a tmpfs, which a copy made from outside the sandbox would miss.
	outside := b.outside()
	b.write(outside+"/written", "1")
	b.ok("Upload", b.tryUpload(outside, tarFile("uploaded", "2")))
	b.ok("Move out of the workspace", b.move("file", outside+"/moved"))
	equal(b.trial, "what a command reads there", b.output(b.inDir(outside, "cat written uploaded moved")), "12inside")
}

func rightsAreTheCommands(b *box) {
	b.sh("mkdir locked; printf x >locked/unreadable; chmod 0 locked/unreadable; chmod 500 locked")
	agree := func(what, script string, err error) {
		if b.sh("if ("+script+") >/dev/null 2>&1; then echo can; fi") == "can" {
			b.ok(what+", which a command can do", err)
		} else {
			b.refused(what+", which a command cannot do", err, sdk.CodeDenied)
		}
	}
	agree("reading a file of mode 0", "cat locked/unreadable", errorOf(b.tryRead(b.absolute("locked/unreadable"))))
	agree("writing in a folder of mode 0500", "touch locked/other", b.tryWrite(b.absolute("locked/new"), "x", 0))
	agree("writing in the workspace", "touch other", b.tryWrite(b.absolute("new"), "x", 0))
}
