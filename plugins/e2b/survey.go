package e2b

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// surveyBytes keeps one subcommand's arguments, once escaped, within the kernel's limit.
const surveyBytes = 128 << 10

// Survey runs one subcommand for many paths. Folders that it skips go to ReadDir, which reports
// the reason. Files that it skips are left for the caller to read.
func (r *runtime) Survey(ctx context.Context, req sdk.SurveyRequest) (sdk.Survey, error) {
	listed := map[string][]sdk.FileInfo{}
	for _, folders := range directBatches(req.Folders) {
		entries, err := r.describe(ctx, "survey_folders", folders...)
		if code := sdk.CodeOf(err); code == sdk.CodeDied || code == sdk.CodeUnavailable || code == sdk.CodeCanceled {
			return sdk.Survey{}, err
		}
		sortIntoFolders(entries, listed) // none, if one folder changed under find
	}
	others := slices.DeleteFunc(slices.Clone(req.Folders), func(folder string) bool { return listed[direct(folder)] != nil })
	survey, err := sdk.SurveyFolders(ctx, r, others)
	if err != nil {
		return sdk.Survey{}, err
	}
	for _, folder := range req.Folders {
		if entries := listed[direct(folder)]; entries != nil {
			slices.SortFunc(entries, byName)
			survey.Folders[folder] = entries
		}
	}
	survey.Digests, err = r.digests(ctx, req.Files)
	return survey, err
}

// direct formats a path for the survey subcommands. It is empty unless the path is clean, relative
// and inside the workspace.
func direct(name string) string {
	switch {
	case name == ".":
		return name
	case path.IsAbs(name) || path.Clean(name) != name || strings.HasPrefix(name+"/", "../"):
		return ""
	default:
		return "./" + name
	}
}

func directBatches(names []string) (batches [][]string) {
	size := surveyBytes
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if name = direct(name); name == "" {
			continue
		}
		if size += len(name); size > surveyBytes {
			batches, size = append(batches, nil), len(name)
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], name)
	}
	return batches
}

// sortIntoFolders groups entries whose names are a depth followed by a path. Each folder comes before its entries.
func sortIntoFolders(entries []sdk.FileInfo, folders map[string][]sdk.FileInfo) {
	var folder string
	for _, entry := range entries {
		if name, isTop := strings.CutPrefix(entry.Name, "0"); isTop {
			if folder = name; entry.Mode.IsDir() && folder != "" {
				folders[folder] = []sdk.FileInfo{}
			}
		} else if folders[folder] != nil {
			entry.Name = path.Base(entry.Name)
			folders[folder] = append(folders[folder], entry)
		}
	}
}

// digests gives none if the template lacks sha256sum, or has one from before coreutils 8.30.
func (r *runtime) digests(ctx context.Context, files []string) (map[string][sha256.Size]byte, error) {
	digests := map[string][sha256.Size]byte{}
	for _, batch := range directBatches(files) {
		var sums reply
		if err := r.do(ctx, subcommand{name: "survey_files", args: batch, output: &sums}); err != nil {
			return nil, err
		}
		records := strings.Split(sums.text.String(), "\x00")
		for _, record := range records[:len(records)-1] {
			text, name, _ := strings.Cut(record, "  ")
			_, asked := slices.BinarySearch(batch, name)
			if digest, err := hex.DecodeString(text); err == nil && asked && len(digest) == sha256.Size {
				digests[strings.TrimPrefix(name, "./")] = [sha256.Size]byte(digest)
			}
		}
	}
	return digests, nil
}
