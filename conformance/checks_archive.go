package conformance

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func archiveChecks() []check {
	return []check{
		{"archive/upload-keeps-attributes", "Upload makes its folder, and keeps modes, links, empty folders and modification times.", inShared(uploadKeepsAttributes)},
		{"archive/upload-replaces-and-merges", "Entries replace files and links, without writing through those, and merge into folders.", inShared(uploadReplacesAndMerges)},
		{"archive/upload-parts-hard-links", "An entry replaces a file without changing its other hard links, which may be outside the sandbox.", inShared(uploadPartsHardLinks)},
		{"archive/upload-into-read-only-folders", "An archive fills and refills folders that it makes read-only.", inShared(uploadReadOnly)},
		{"archive/upload-cannot-leave", "An entry that leaves the folder by .., an absolute name, a link or a hard link is denied.", inShared(uploadCannotLeave)},
		{"archive/cut-upload-fails", "An archive that ends early, even between entries, or that is not an archive, is an error and leaves no partial file.", inShared(cutUploadFails)},
		{"archive/download-of-a-folder", "Download gives one top-level entry, with modes and times, and follows no link inside.", inShared(downloadFolder)},
		{"archive/download-of-a-file", "A downloaded file is one entry, named as the path's last element.", inShared(func(b *box) {
			b.sh("mkdir dir; printf one >dir/file; chmod 600 dir/file")
			equalLists(b.trial, "the entries", describeEntries(b.download("dir/file")), []string{"file -rw------- one"})
		})},
		{"archive/large-round-trip", "A tree with many files and a large one survives Upload and Download.", inShared(largeRoundTrip)},
	}
}

// tarEntry holds a file's content, or else a link's target, in data.
type tarEntry struct {
	kind       byte
	name, data string
	mode       int64
	modTime    time.Time
}

var longAgo = time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)

func tarFile(name, data string) tarEntry { return tarEntry{tar.TypeReg, name, data, 0o644, longAgo} }

func tarLink(name, to string) tarEntry { return tarEntry{tar.TypeSymlink, name, to, 0o777, longAgo} }

func tarFolder(name string) tarEntry { return tarEntry{tar.TypeDir, name + "/", "", 0o755, longAgo} }

func (e tarEntry) withMode(mode int64) tarEntry {
	e.mode = mode
	return e
}

func (t *trial) pack(entries ...tarEntry) []byte {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, e := range entries {
		header := &tar.Header{Typeflag: e.kind, Name: e.name, Mode: e.mode, ModTime: e.modTime, Linkname: e.data}
		if e.kind == tar.TypeReg {
			header.Size, header.Linkname = int64(len(e.data)), ""
		}
		t.ok("making an archive", errors.Join(w.WriteHeader(header), errorOf(io.WriteString(w, e.data[:header.Size]))))
	}
	t.ok("making an archive", w.Close())
	return packed.Bytes()
}

func (b *box) tryUploadBytes(dir string, packed []byte) error {
	return b.rt.Upload(b.ctx, sdk.UploadRequest{Dir: b.path(dir), Archive: bytes.NewReader(packed)})
}

func (b *box) tryUpload(dir string, entries ...tarEntry) error {
	return b.tryUploadBytes(dir, b.pack(entries...))
}

func (b *box) tryDownload(name string) ([]byte, error) {
	var packed bytes.Buffer
	err := b.rt.Download(b.ctx, sdk.ReadRequest{Path: b.path(name), To: &packed})
	return packed.Bytes(), err
}

// download returns an archive's entries, sorted by name.
func (b *box) download(name string) (entries []tarEntry) {
	packed, err := b.tryDownload(name)
	b.ok("Download", err)
	r := tar.NewReader(bytes.NewReader(packed))
	for {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			slices.SortFunc(entries, func(a, b tarEntry) int { return strings.Compare(a.name, b.name) })
			return entries
		}
		b.ok("reading the downloaded archive", err)
		content, err := io.ReadAll(r)
		b.ok("reading the downloaded archive", err)
		name := strings.TrimSuffix(header.Name, "/")
		entries = append(entries, tarEntry{header.Typeflag, name, header.Linkname + string(content), header.Mode & 0o777, header.ModTime})
	}
}

func describeEntries(entries []tarEntry) (lines []string) {
	for _, e := range entries {
		switch e.kind {
		case tar.TypeSymlink:
			lines = append(lines, e.name+" -> "+e.data)
		case tar.TypeDir:
			lines = append(lines, fmt.Sprintf("%s %v", e.name, fs.ModeDir|fs.FileMode(e.mode)))
		default:
			lines = append(lines, fmt.Sprintf("%s %v %s", e.name, fs.FileMode(e.mode), e.data))
		}
	}
	return lines
}

func (b *box) copyByArchive(from, into string) {
	packed, err := b.tryDownload(from)
	b.ok("Download", err)
	b.ok("Upload of what was downloaded", b.tryUploadBytes(into, packed))
}

func uploadKeepsAttributes(b *box) {
	b.ok("Upload", b.tryUpload("new/dest",
		tarFolder("dir").withMode(0o750), tarFile("dir/run", "#!/bin/sh\necho ran\n").withMode(0o777),
		tarFolder("empty"), tarLink("link", "dir/run"), tarLink("dangling", "/nowhere"), tarFile("implied/file", "x")))
	b.wantOutput("cd new/dest; test -O dir/run; test -d empty; ./link; readlink dangling; cat implied/file", "ran\n/nowhere\nx")
	b.wantMode("new/dest/dir", fs.ModeDir|0o750)
	b.wantMode("new/dest/dir/run", 0o777)
	for _, name := range []string{"dir", "dir/run"} {
		equal(b.trial, "the modification time of "+name, b.stat("new/dest/"+name).ModTime.UTC(), longAgo)
	}
}

func uploadReplacesAndMerges(b *box) {
	b.sh("mkdir dir elsewhere; printf old | tee dir/kept dir/file target was-file >to-link; ln -s target file-link; ln -s elsewhere dir-link")
	b.ok("Upload", b.tryUpload(".",
		tarFolder("dir"), tarFile("dir/file", "new"), tarFile("file-link", "new"), tarLink("to-link", "target"),
		tarFolder("dir-link"), tarFile("dir-link/file", "new"), tarFolder("was-file")))
	b.wantOutput("cat dir/kept dir/file file-link target dir-link/file; readlink to-link; test -d was-file", "oldnewnewoldnewtarget")
	b.wantNames("elsewhere")
}

func uploadReadOnly(b *box) {
	for _, content := range []string{"first", "second"} {
		b.ok("Upload", b.tryUpload(".", tarFolder("dir").withMode(0o555), tarFile("dir/file", content).withMode(0o444)))
		b.wantContent("dir/file", content)
		b.wantMode("dir", fs.ModeDir|0o555)
	}
}

func uploadCannotLeave(b *box) {
	b.sh("mkdir dest beside; printf hidden >beside/secret; ln -s ../beside dest/planted")
	for what, entries := range map[string][]tarEntry{
		"..":                   {tarFile("../beside/new", "x")},
		"an inner ..":          {tarFolder("dir"), tarFile("dir/../../beside/new", "x")},
		"an absolute name":     {tarFile(b.absolute("beside/new"), "x")},
		"its own link":         {tarLink("link", "../beside"), tarFile("link/new", "x")},
		"its absolute link":    {tarLink("absolute", b.absolute("beside")), tarFile("absolute/new", "x")},
		"a link already there": {tarFile("planted/new", "x")},
		"a hard link":          {{tar.TypeLink, "hard", "../beside/secret", 0o644, longAgo}},
	} {
		b.refused("Upload that leaves by "+what, b.tryUpload("dest", entries...), sdk.CodeDenied)
		b.wantNames("beside", "secret")
	}
	b.ok("Upload straight into that folder", b.tryUpload("beside", tarFile("new", "x")))
	b.wantNames("beside", "new", "secret")
}

func cutUploadFails(b *box) {
	const block = 512
	content := strings.Repeat("n", 4*block)
	whole := b.pack(tarFile("file", content), tarFile("second", "x"))
	b.write("file", "old")
	wantError := func(what string, packed []byte) {
		if b.tryUploadBytes(".", packed) == nil {
			b.failf("Upload of %s: expected an error, got success", what)
		}
	}
	wantError("text", bytes.Repeat([]byte("no archive "), 200))
	wantError("an archive cut inside a file", whole[:3*block])
	b.wantOnlyOldFile()
	wantError("an archive cut inside a new file", b.pack(tarFile("new", content))[:3*block])
	b.wantOnlyOldFile()
	wantError("an archive cut between entries", whole[:5*block])
	b.ok("Upload of the whole archive", b.tryUploadBytes(".", whole))
	b.wantContent("file", content)
}

func downloadFolder(b *box) {
	b.sh("umask 022; mkdir -p in/top/empty beside; printf hidden >beside/secret; cd in/top; printf one >run; chmod 750 run; " +
		"TZ=UTC0 touch -t 200102030405.06 run; ln -s ../../beside link; cat link/secret")
	entries := b.download("in/top")
	equalLists(b.trial, "the entries", describeEntries(entries), []string{
		"top drwxr-xr-x", "top/empty drwxr-xr-x", "top/link -> ../../beside", "top/run -rwxr-x--- one",
	})
	equal(b.trial, "the modification time of top/run", entries[3].modTime.UTC(), longAgo)
}

func largeRoundTrip(b *box) {
	content, err := io.ReadAll(noise(10 << 20))
	b.ok("making a large file", err)
	sent := []tarEntry{tarFile("tree/large", string(content))}
	for i := range 500 {
		sent = append(sent, tarFile(fmt.Sprintf("tree/small/%02d/%03d", i/25, i), fmt.Sprint(i)))
	}
	b.ok("Upload", b.tryUpload(".", sent...))
	got := slices.DeleteFunc(b.download("tree"), func(e tarEntry) bool { return e.kind == tar.TypeDir })
	equal(b.trial, "the number of files", len(got), len(sent))
	for i, e := range got {
		equal(b.trial, "a file's name", e.name, sent[i].name)
		equal(b.trial, "the content of "+e.name, e.data, sent[i].data)
	}
}
