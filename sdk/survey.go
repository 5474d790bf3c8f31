package sdk

import (
	"context"
	"crypto/sha256"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Surveyor is a [Runtime] that can list many folders and hash many files in one call, a
// survey. For any other Runtime, the SDK calls ReadDir for each folder and returns no
// digests or contents.
type Surveyor interface {
	Survey(ctx context.Context, req SurveyRequest) (Survey, error)
}

// MaxSurveyContent is the size of the largest file whose content a survey gives.
const MaxSurveyContent = 128 << 10

// SurveyRequest names folders to list, as ReadDir does, and files to digest.
type SurveyRequest struct {
	Folders, Files []string

	// Small names files to read, which saves a call of ReadFile for each.
	Small []string
}

// Survey holds the results by path. It omits a path that is missing or of the wrong
// kind. It may omit any digest or content, and the caller then reads the file.
type Survey struct {
	Folders map[string][]FileInfo
	Digests map[string][sha256.Size]byte

	// Contents has whole files, of at most [MaxSurveyContent] bytes each.
	Contents map[string][]byte

	// Denied lists the folders that may not be read.
	Denied []string
}

func surveyOf(ctx context.Context, r Runtime, req SurveyRequest) (Survey, error) {
	if surveyor, ok := r.(Surveyor); ok {
		return surveyor.Survey(ctx, req)
	}
	return SurveyFolders(ctx, r, req.Folders)
}

// SurveyFolders lists folders with ReadDir, and returns a survey with no digests.
func SurveyFolders(ctx context.Context, r Runtime, folders []string) (Survey, error) {
	const atOnce = 4
	survey := Survey{Folders: map[string][]FileInfo{}}
	var mu sync.Mutex
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(atOnce)
	for _, folder := range folders {
		readers.Go(func() error {
			entries, err := r.ReadDir(ctx, PathRequest{Path: folder})
			mu.Lock()
			defer mu.Unlock()
			switch CodeOf(err) {
			case "":
				survey.Folders[folder] = entries
			case CodeDenied:
				survey.Denied = append(survey.Denied, folder)
			case CodeNotFound, CodeInvalid:
			default:
				return err
			}
			return nil
		})
	}
	err := readers.Wait()
	return survey, err
}
