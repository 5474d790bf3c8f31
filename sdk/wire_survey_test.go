package sdk

import (
	"context"
	"io"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// repeating is a stream of one message, so many times.
type repeating[Message any] struct {
	grpc.ClientStream
	message *Message
	times   int
}

func (r *repeating[Message]) Recv() (*Message, error) {
	if r.times == 0 {
		return nil, io.EOF
	}
	r.times--
	return r.message, nil
}

// crowded is a sandbox that repeats its answer to any listing.
type crowded struct {
	pb.RuntimeServiceClient
	answer *pb.SurveyResponse
	times  int
}

func (c crowded) Survey(context.Context, *pb.SurveyRequest, ...grpc.CallOption) (grpc.ServerStreamingClient[pb.SurveyResponse], error) {
	return &repeating[pb.SurveyResponse]{message: c.answer, times: c.times}, nil
}

func (c crowded) ReadDir(context.Context, *pb.PathRequest, ...grpc.CallOption) (grpc.ServerStreamingClient[pb.ReadDirResponse], error) {
	return &repeating[pb.ReadDirResponse]{message: &pb.ReadDirResponse{Entries: c.answer.GetEntries()}, times: c.times}, nil
}

func TestListingsAreBounded(t *testing.T) {
	long := strings.Repeat("n", 1<<20)
	entries := &pb.SurveyResponse{Folder: ".", Entries: []*pb.FileInfo{{Name: long}}}
	for times, want := range map[int]Code{maxListing/len(long) - 1: "", maxListing / len(long): CodeInvalid} {
		for kind, answer := range map[string]*pb.SurveyResponse{
			"entries":  entries,
			"folders":  {Folder: long},
			"digests":  {Digests: map[string][]byte{long: nil}},
			"contents": {Contents: map[string][]byte{"f": []byte(long)}},
			"denials":  {Denied: []string{long}},
		} {
			client := &runtimeClient{service: crowded{answer: answer, times: times}}
			if _, err := client.Survey(t.Context(), SurveyRequest{Folders: []string{"."}}); CodeOf(err) != want {
				t.Errorf("a survey with %d MiB of %s gave %v, want %q", times, kind, err, want)
			}
		}
		client := &runtimeClient{service: crowded{answer: entries, times: times}}
		if _, err := client.ReadDir(t.Context(), PathRequest{Path: "."}); CodeOf(err) != want {
			t.Errorf("a listing of %d MiB gave %v, want %q", times, err, want)
		}
	}
}
