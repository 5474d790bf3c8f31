package sdk

import (
	"context"
	"crypto/sha256"
	"maps"
	"slices"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Both ends of a survey.

func (r *runtimeClient) Survey(ctx context.Context, req SurveyRequest) (Survey, error) {
	var calls []*pb.SurveyRequest
	for folders := range slices.Chunk(req.Folders, batchSize) {
		calls = append(calls, &pb.SurveyRequest{Target: r.target, Folders: folders})
	}
	for files := range slices.Chunk(req.Files, batchSize) {
		calls = append(calls, &pb.SurveyRequest{Target: r.target, Files: files})
	}
	for small := range slices.Chunk(req.Small, batchSize) {
		calls = append(calls, &pb.SurveyRequest{Target: r.target, Small: small})
	}
	survey := Survey{Folders: map[string][]FileInfo{}, Digests: map[string][sha256.Size]byte{}, Contents: map[string][]byte{}}
	for _, call := range calls {
		if err := r.survey(ctx, call, &survey); err != nil {
			return Survey{}, err
		}
	}
	return survey, nil
}

func (r *runtimeClient) survey(ctx context.Context, req *pb.SurveyRequest, into *Survey) error {
	size := 0
	return receiveAll(ctx, r.broken, r.service.Survey, req, func(m *pb.SurveyResponse) error {
		if size += surveySize(m); size > maxListing {
			return Errorf(CodeInvalid, "the sandbox has too many files to survey")
		}
		if folder := m.GetFolder(); folder != "" {
			entries := slices.Grow(into.Folders[folder], len(m.GetEntries()))
			for _, entry := range m.GetEntries() {
				entries = append(entries, fileInfoFromWire(entry))
			}
			into.Folders[folder] = entries
		}
		for path, digest := range m.GetDigests() {
			if len(digest) == sha256.Size {
				into.Digests[path] = [sha256.Size]byte(digest)
			}
		}
		maps.Copy(into.Contents, m.GetContents())
		into.Denied = append(into.Denied, m.GetDenied()...)
		return nil
	})
}

// surveySize is what a message counts towards maxListing.
func surveySize(m *pb.SurveyResponse) int {
	size := entryOverhead + len(m.GetFolder()) + listingSize(m.GetEntries())
	for path := range m.GetDigests() {
		size += entryOverhead + len(path)
	}
	for path, content := range m.GetContents() {
		size += entryOverhead + len(path) + len(content)
	}
	for _, path := range m.GetDenied() {
		size += entryOverhead + len(path)
	}
	return size
}

func (s *runtimeServer) Survey(m *pb.SurveyRequest, stream grpc.ServerStreamingServer[pb.SurveyResponse]) error {
	var survey Survey
	err := s.with(stream.Context(), m.GetTarget(), slices.Concat(m.GetFolders(), m.GetFiles(), m.GetSmall()), func(r Runtime) (err error) {
		survey, err = surveyOf(stream.Context(), r, SurveyRequest{Folders: m.GetFolders(), Files: m.GetFiles(), Small: m.GetSmall()})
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
	for path, content := range survey.Contents {
		if err := stream.Send(&pb.SurveyResponse{Contents: map[string][]byte{path: content}}); err != nil {
			return err
		}
	}
	last := &pb.SurveyResponse{Denied: survey.Denied, Digests: map[string][]byte{}}
	for path, digest := range survey.Digests {
		last.Digests[path] = digest[:]
	}
	return stream.Send(last)
}
