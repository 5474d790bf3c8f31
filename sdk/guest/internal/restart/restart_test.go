package restart

import (
	"fmt"
	"io"
	"testing"
	"time"
)

func TestSchedule(t *testing.T) {
	var s Schedule
	if _, again := s.After(0, 0, io.Discard); again {
		t.Error("a success is restarted")
	}
	s.After(1, 0, io.Discard)
	var pauses []time.Duration
	// The long run makes it forget the failure above.
	for pause, again := s.After(1, time.Minute, io.Discard); again; pause, again = s.After(1, time.Second, io.Discard) {
		pauses = append(pauses, pause)
	}
	if got, want := fmt.Sprint(pauses), "[100ms 200ms 400ms 800ms 1.6s 3.2s 5s 5s 5s]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
