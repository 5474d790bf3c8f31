package guest

import (
	"context"
	"crypto/sha256"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (s *server) Survey(ctx context.Context, req sdk.SurveyRequest) (sdk.Survey, error) {
	survey := sdk.Survey{Folders: map[string][]sdk.FileInfo{}, Digests: map[string][sha256.Size]byte{}}
	// One at a time, since each would take a thread that a pid limit counts.
	for _, folder := range req.Folders {
		one, err := sdk.SurveyFolders(ctx, s, []string{folder})
		if err != nil {
			return survey, err
		}
		if entries, found := one.Folders[folder]; found {
			survey.Folders[folder] = entries
		}
		survey.Denied = append(survey.Denied, one.Denied...)
	}
	for _, file := range req.Files {
		hash := sha256.New()
		if s.ReadFile(ctx, sdk.ReadRequest{Path: file, To: hash}) == nil {
			survey.Digests[file] = [sha256.Size]byte(hash.Sum(nil))
		}
	}
	return survey, ctx.Err()
}
