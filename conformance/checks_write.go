package conformance

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
)

// long is more than a backend is likely to hold in memory.
func long() string { return strings.Repeat("0123456789", 300_000) }

func writeKeepsHardLinks(b *box) {
	b.sh("printf old >file; ln file twin")
	for _, content := range []string{"longer", long(), "short", ""} {
		b.write("file", content)
		b.wantContent("twin", content)
	}
	b.wantNames(".", "file", "twin")
}

func writeObeysTheMode(b *box) {
	b.sh("mkdir closed; printf old >closed/file; printf old >file; chmod 555 closed; chmod 444 file")
	b.removeLater(b.absolute("closed"))
	b.write("closed/file", long())
	b.wantContent("closed/file", long())

	if b.succeeds(": >>file") { // root may
		b.write("file", "new")
		b.wantContent("file", "new")
	} else {
		b.refused("WriteFile to a read-only file", b.tryWrite("file", "new", 0), sdk.CodeDenied)
		b.refused("WriteFile with a mode", b.tryWrite("file", "new", 0o644), sdk.CodeDenied)
		b.wantContent("file", "old")
	}
	b.wantMode("file", 0o444)
}

func writeToHosts(b *box) {
	const hosts = "/etc/hosts"
	files, appends := sdk.Files(b.rt), shell("exec >>"+hosts)
	if asRoot, err := sdk.FilesAs(b.ctx, b.rt, "0"); err == nil {
		files, appends.User = asRoot, "0"
	}
	old, err := b.tryRead(hosts)
	if sdk.CodeOf(err) == sdk.CodeNotFound {
		b.end(StatusSkip, "the sandbox has no %s", hosts)
	}
	b.ok("ReadFile", err)
	write := func(content string) error {
		return files.WriteFile(b.ctx, sdk.WriteRequest{Path: hosts, Content: strings.NewReader(content)})
	}
	var own syscall.Stat_t
	if syscall.Stat(hosts, &own) == nil && strings.TrimSpace(b.sh("stat -Lc %d:%i "+hosts+" || stat -Lf %d:%i "+hosts)) == fmt.Sprintf("%d:%d", own.Dev, own.Ino) {
		b.end(StatusSkip, "the sandbox has this machine's own %s", hosts)
	}
	if b.start(appends).result().ExitCode != 0 {
		b.refused("WriteFile", write(old), sdk.CodeDenied)
		return
	}
	added := old + "\n192.0.2.1 example.test\n"
	b.ok("WriteFile", write(added))
	b.wantContent(hosts, added)
}

// Two users that no image is likely to have.
const (
	oneUser   = "4242:4243"
	otherUser = "4244:4245"
)

// folderOf makes a folder in /tmp, which every user can reach, and runs a script there as user.
func (b *box) folderOf(user, script string) string {
	req := b.inDir("/", `set -e; cd "$(mktemp -d /tmp/cf-XXXXXX)"; chmod 755 .; `+script+"; pwd -P")
	req.User = user
	dir := strings.TrimSpace(b.output(req))
	b.cleanup(func(ctx context.Context) error {
		// What remains goes with the sandbox.
		return errorOf(b.rt.Exec(ctx, sdk.ExecRequest{Argv: []string{"rm", "-rf", dir}, Dir: "/", User: user}))
	})
	return dir
}

func (b *box) wantOwner(name, want string) { b.wantOutput("stat -c %u:%g "+name, want) }

func writeKeepsTheOwner(b *box) {
	b.need(sdk.CapUser)
	file := b.folderOf(oneUser, "printf old >file; chmod 666 file") + "/file"
	b.write(file, "new")
	b.wantContent(file, "new")
	b.wantOwner(file, oneUser)
	b.wantMode(file, 0o666)
}

func filesAsAnotherUser(b *box) {
	files, err := sdk.FilesAs(b.ctx, b.rt, oneUser)
	if !b.host.Support(sdk.CapUser).Available {
		b.refused("FilesAs without "+string(sdk.CapUser), err, sdk.CodeUnsupported)
		return
	}
	if sdk.CodeOf(err) == sdk.CodeUnsupported {
		b.end(StatusSkip, "%v", err)
	}
	b.ok("FilesAs", err)
	calls := func(dir string) map[string]error {
		return map[string]error{
			"Stat":      errorOf(files.Stat(b.ctx, sdk.StatRequest{Path: dir + "/file"})),
			"ReadDir":   errorOf(files.ReadDir(b.ctx, sdk.PathRequest{Path: dir})),
			"ReadFile":  files.ReadFile(b.ctx, sdk.ReadRequest{Path: dir + "/file", To: io.Discard}),
			"Download":  files.Download(b.ctx, sdk.ReadRequest{Path: dir + "/file", To: io.Discard}),
			"WriteFile": files.WriteFile(b.ctx, sdk.WriteRequest{Path: dir + `/written\n`, Content: strings.NewReader("x")}),
			"MakeDir":   files.MakeDir(b.ctx, sdk.PathRequest{Path: dir + "/made"}),
			"Upload":    files.Upload(b.ctx, sdk.UploadRequest{Dir: dir, Archive: bytes.NewReader(b.pack(tarFile("unpacked", "x")))}),
			"Move":      files.Move(b.ctx, sdk.MoveRequest{From: dir + "/from", To: dir + "/to"}),
			"Remove":    files.Remove(b.ctx, sdk.RemoveRequest{Paths: []string{dir + "/gone"}}),
		}
	}
	own := b.folderOf(oneUser, "umask 077; touch file from gone")
	for call, err := range calls(own) {
		b.ok(call+" in the user's folder", err)
	}
	for _, name := range []string{`'written\n'`, "made", "unpacked"} {
		b.wantOwner(own+"/"+name, oneUser)
	}
	for call, err := range calls(b.folderOf(otherUser, "touch file from gone; chmod 700 .")) {
		b.refused(call+" in another user's private folder", err, sdk.CodeDenied)
	}

	if files, err = sdk.FilesAs(b.ctx, b.rt, "no-such-user"); err == nil {
		_, err = files.Stat(b.ctx, sdk.StatRequest{Path: "/"})
	}
	b.refused("a file call as an unknown user", err, sdk.CodeInvalid)
}

func uploadPartsHardLinks(b *box) {
	for _, content := range []string{"new", long()} {
		b.sh("rm -f file twin; printf old >file; ln file twin")
		b.ok("Upload", b.tryUpload(".", tarFile("file", content)))
		b.wantContent("file", content)
		b.wantContent("twin", "old")
	}
}
