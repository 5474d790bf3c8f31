package sdk

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Surveyor is a [Runtime] that looks at many files in one call. For any other,
// the SDK reads the folders one by one and gives no digests.
type Surveyor interface {
	Survey(ctx context.Context, req SurveyRequest) (Survey, error)
}

// SurveyRequest names folders to list, as ReadDir does, and files to digest.
type SurveyRequest struct {
	Folders, Files []string
}

// Survey holds the answers by path. It leaves out a path that is missing or of
// the wrong kind, and any file that it would rather have its caller read.
type Survey struct {
	Folders map[string][]FileInfo
	Digests map[string][sha256.Size]byte

	// Denied lists the folders that may not be read.
	Denied []string
}

// Both ends of the call.

func (r *runtimeClient) Survey(ctx context.Context, req SurveyRequest) (Survey, error) {
	survey := Survey{Folders: map[string][]FileInfo{}, Digests: map[string][sha256.Size]byte{}}
	for folders := range slices.Chunk(req.Folders, batchSize) {
		if err := r.survey(ctx, &pb.SurveyRequest{Target: r.target, Folders: folders}, &survey); err != nil {
			return Survey{}, err
		}
	}
	for files := range slices.Chunk(req.Files, batchSize) {
		if err := r.survey(ctx, &pb.SurveyRequest{Target: r.target, Files: files}, &survey); err != nil {
			return Survey{}, err
		}
	}
	return survey, nil
}

func (r *runtimeClient) survey(ctx context.Context, req *pb.SurveyRequest, into *Survey) error {
	stream, err := r.service.Survey(ctx, req)
	if err != nil {
		return r.broken.fail(ctx, err)
	}
	return receiveAll(ctx, r.broken, stream, func(m *pb.SurveyResponse) error {
		if folder := m.GetFolder(); folder != "" {
			into.Folders[folder] = append(into.Folders[folder], mapSlice(m.GetEntries(), fileInfoFromWire)...)
		}
		for path, digest := range m.GetDigests() {
			if len(digest) == sha256.Size {
				into.Digests[path] = [sha256.Size]byte(digest)
			}
		}
		into.Denied = append(into.Denied, m.GetDenied()...)
		return nil
	})
}

func (s *runtimeServer) Survey(m *pb.SurveyRequest, stream grpc.ServerStreamingServer[pb.SurveyResponse]) error {
	var survey Survey
	err := s.with(stream.Context(), m.GetTarget(), slices.Concat(m.GetFolders(), m.GetFiles()), func(r Runtime) (err error) {
		if surveyor, ok := r.(Surveyor); ok {
			survey, err = surveyor.Survey(stream.Context(), SurveyRequest{Folders: m.GetFolders(), Files: m.GetFiles()})
		} else {
			survey, err = SurveyFolders(stream.Context(), r, m.GetFolders())
		}
		return err
	})
	if err != nil {
		return err
	}
	for folder, entries := range survey.Folders {
		for more := true; more; more = len(entries) > 0 {
			batch := entries[:min(batchSize, len(entries))]
			if err := stream.Send(&pb.SurveyResponse{Folder: folder, Entries: mapSlice(batch, fileInfoToWire)}); err != nil {
				return err
			}
			entries = entries[len(batch):]
		}
	}
	last := &pb.SurveyResponse{Denied: survey.Denied, Digests: map[string][]byte{}}
	for path, digest := range survey.Digests {
		last.Digests[path] = digest[:]
	}
	return stream.Send(last)
}

// SurveyFolders is the part of a survey that ReadDir can do.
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
