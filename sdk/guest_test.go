package sdk

import (
	"context"
	"errors"
	"io"
	"testing"
)

// oneFile has a file of each name.
type oneFile struct{ Runtime }

func (oneFile) Stat(_ context.Context, req StatRequest) (FileInfo, error) {
	return FileInfo{Name: req.Path}, nil
}

func TestGuestClientOverTwoStreams(t *testing.T) {
	requests, toGuest := io.Pipe()
	fromGuest, answers := io.Pipe()
	served := make(chan struct{})
	go func() {
		defer close(served)
		ServeReader(requests, answers, oneFile{}, func() error { return nil })
	}()
	explained := errors.New("the tunnel broke")
	client, err := NewGuestClient(JoinStreams(fromGuest, toGuest), GuestOptions{ExplainLoss: func(_ context.Context, lost error) error {
		return errors.Join(explained, lost)
	}})
	if err != nil {
		t.Fatal(err)
	}
	if info, err := client.Stat(t.Context(), StatRequest{Path: "file"}); err != nil || info.Name != "file" {
		t.Errorf("got %+v and %v", info, err)
	}
	_ = answers.Close()
	if _, err := client.Stat(t.Context(), StatRequest{Path: "file"}); !errors.Is(err, explained) || CodeOf(err) != CodeDied {
		t.Errorf("once the stream has broken, got %v", err)
	}
	_ = client.Close()
	<-served
}
