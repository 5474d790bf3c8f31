package conformance

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func surveyChecks() []check {
	return []check{
		{"survey/lists-as-read-dir-does", "A survey describes each folder as ReadDir does, whether it is empty or large, and leaves out what is missing or not a folder.", inShared(surveyLists)},
		{"survey/digests-are-of-the-content", "A digest, if a survey gives one, is of what ReadFile gives now, and only a regular file has one.", inShared(surveyDigests)},
		{"survey/contents-are-whole", "A content, if a survey gives one, is all that ReadFile gives, and only a regular file has one.", inShared(surveyContents)},
		{"survey/stays-in-the-workspace", "A survey reveals nothing about a relative path that leaves the workspace.", inShared(surveyStaysInside)},
		{"survey/names-what-is-denied", "A folder that ReadDir may not read is listed as denied, and the others are still described.", inShared(surveyNamesDenied)},
		{"survey/stamps-follow-the-content", "A file keeps its stamp, if it has one, while it is left alone. An edit that keeps its size and time does not, nor does a swap of two folders.", inShared(stampsFollowContent)},
	}
}

func (b *box) trySurvey(folders, files []string) (sdk.Survey, error) {
	return as[sdk.Surveyor](b.trial, b.rt).Survey(b.ctx, sdk.SurveyRequest{Folders: b.paths(folders...), Files: b.paths(files...), Small: b.paths(files...)})
}

func (b *box) survey(folders, files []string) sdk.Survey {
	survey, err := b.trySurvey(folders, files)
	b.ok("Survey", err)
	return survey
}

func (b *box) paths(names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, b.path(name))
	}
	return paths
}

func describeFiles(entries []sdk.FileInfo) (lines []string) {
	for _, e := range entries {
		lines = append(lines, fmt.Sprintf("%q %s %d %d %q", e.Name, e.Mode, e.Size, e.ModTime.UnixNano(), e.LinkTarget))
	}
	return lines
}

func surveyLists(b *box) {
	b.sh(`mkdir -p dir/sub empty large; printf content >dir/file; chmod 751 dir/file; ln -s file dir/link; touch "dir/a b" dir/.hidden
		cd large; i=0; while [ $i -lt 2500 ]; do : >$i; i=$((i + 1)); done`)
	folders := []string{"dir", "dir/sub", "empty", "large"}
	survey := b.survey(append([]string{"missing", "dir/file"}, folders...), nil)
	equalLists(b.trial, "the folders described", slices.Sorted(maps.Keys(survey.Folders)), b.paths(folders...))
	equalLists(b.trial, "the folders denied", survey.Denied, nil)
	equal(b.trial, "the number of entries in the large folder", len(survey.Folders[b.path("large")]), 2500)
	for _, folder := range folders {
		equalLists(b.trial, "the entries of "+folder, describeFiles(survey.Folders[b.path(folder)]), describeFiles(b.list(folder)))
	}
}

func surveyDigests(b *box) {
	b.sh("mkdir dir; mkfifo fifo; : >empty")
	// The second content has the size and the time of the first.
	for _, content := range []string{"first", "other"} {
		b.sh("printf " + content + " >file; touch -t 200102030405 file")
		digests := b.survey(nil, []string{"file", "empty", "dir", "fifo", "missing"}).Digests
		if len(digests) == 0 {
			b.end(StatusSkip, "the backend gives no digests, so sbx reads the files")
		}
		for path, digest := range digests {
			read, err := b.tryRead(b.info.WorkspacePath + "/" + path)
			b.ok(fmt.Sprintf("ReadFile of %q, which has a digest", path), err)
			equal(b.trial, "the digest of "+path, digest, sha256.Sum256([]byte(read)))
		}
	}
}

func surveyContents(b *box) {
	b.sh("mkdir dir; mkfifo fifo; : >empty; printf content >file; ln -s file link")
	b.sh(fmt.Sprintf("yes | head -c %d >fits; { cat fits; printf n; } >large", sdk.MaxSurveyContent))
	contents := b.survey(nil, []string{"file", "empty", "fits", "large", "link", "dir", "fifo", "missing"}).Contents
	if len(contents) == 0 {
		b.end(StatusSkip, "the backend gives no contents, so sbx reads each file")
	}
	for path, content := range contents {
		read, err := b.tryRead(b.info.WorkspacePath + "/" + path)
		b.ok(fmt.Sprintf("ReadFile of %q, which has a content", path), err)
		equal(b.trial, "the digest of the content of "+path, sha256.Sum256(content), sha256.Sum256([]byte(read)))
	}
}

func surveyStaysInside(b *box) {
	outside := b.outside()
	b.sh(fmt.Sprintf("ln -s %q out", outside))
	equal(b.trial, "the number of entries outside, by an absolute path", len(b.survey([]string{outside}, nil).Folders[outside]), 1)
	for _, folder := range []string{"out", "../.."} {
		survey, err := b.trySurvey([]string{folder}, []string{folder + "/secret"})
		if err != nil {
			b.refused("Survey of "+folder, err, sdk.CodeDenied)
		}
		equal(b.trial, "the number of answers about "+folder, len(survey.Folders)+len(survey.Digests)+len(survey.Contents), 0)
	}
}

func surveyNamesDenied(b *box) {
	b.sh("mkdir closed open; touch closed/file open/file; chmod 0 closed")
	if sdk.CodeOf(errorOf(b.tryList("closed"))) != sdk.CodeDenied {
		b.end(StatusSkip, "the sandbox's user can read any folder")
	}
	survey := b.survey([]string{"closed", "open"}, nil)
	equalLists(b.trial, "the folders denied", survey.Denied, b.paths("closed"))
	equalLists(b.trial, "the folders described", slices.Sorted(maps.Keys(survey.Folders)), b.paths("open"))
}

// awaitStamp waits for a file to be old enough for a stamp. It returns zero for a
// backend that gives none.
func (b *box) awaitStamp(name string) uint64 {
	const coarsestTick = 2 * time.Second
	for began := time.Now(); ; time.Sleep(2 * shortestPoll) {
		late := time.Since(began) > coarsestTick+longestPoll
		if stamp := b.stat(name).Stamp; stamp != 0 || late {
			return stamp
		}
	}
}

// stampsOf returns what each call gives for the only file in a folder.
func (b *box) stampsOf(folder string) map[string]uint64 {
	listed := b.list(folder)
	surveyed := b.survey([]string{folder}, nil).Folders[b.path(folder)]
	equal(b.trial, "the numbers of entries in "+folder, [2]int{len(listed), len(surveyed)}, [2]int{1, 1})
	return map[string]uint64{"Stat": b.stat(folder + "/file").Stamp, "ReadDir": listed[0].Stamp, "Survey": surveyed[0].Stamp}
}

func stampsFollowContent(b *box) {
	const sameTime = "; touch -t 200102030405 one/file two/file"
	b.sh("mkdir one two; printf first >one/file; printf other >two/file" + sameTime)
	for _, change := range []string{"mv one spare; mv two one; mv spare two", "printf third 1<>one/file" + sameTime} {
		before := b.awaitStamp("one/file")
		if before == 0 {
			b.end(StatusSkip, "the backend gives no stamps, so sbx digests every file")
		}
		for call, stamp := range b.stampsOf("one") {
			equal(b.trial, "the stamp that "+call+" gives of an untouched file", stamp, before)
		}
		b.sh(change)
		for range 2 { // at once, and when it is old enough for a stamp again
			for call, stamp := range b.stampsOf("one") {
				if stamp == before {
					b.failf("expected another stamp from %s after `%s`, got the same", call, change)
				}
			}
			b.awaitStamp("one/file")
		}
	}
}
