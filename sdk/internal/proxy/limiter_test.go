package proxy

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// crowdedBench has so many places, and a server that answers only when the test does.
func crowdedBench(t *testing.T, places int, interval time.Duration) (b *bench, hung string, accept func() net.Conn) {
	l := listen(t)
	return newBench(t, func(p *Proxy) { p.limiter = newLimiter(places, interval) }), l.Addr().String(), func() net.Conn {
		_ = l.SetDeadline(time.Now().Add(20 * time.Second)) // a hang fails
		conn := must(l.Accept())(t)
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
}

func TestServerThatNeverAnswersBlocksNoOther(t *testing.T) {
	sound := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "served") }))
	defer sound.Close()
	for name, hang := range map[string]func(b *bench, hung string){
		"tunnels":        func(b *bench, hung string) { b.connect(hung).send("\x00hello") },
		"closed tunnels": func(b *bench, hung string) { _ = b.connect(hung).Close() },
		"requests":       func(b *bench, hung string) { b.open().send("GET http://%s/ HTTP/1.1\r\n\r\n", hung) },
	} {
		t.Run(name, func(t *testing.T) {
			b, hung, accept := crowdedBench(t, 4, 10*time.Millisecond)
			idle := b.connect(sound.Listener.Addr().String())
			for range 3 {
				hang(b, hung)
				accept()
			}
			for _, s := range []session{b.connect(sound.Listener.Addr().String()), idle} {
				s.send("GET / HTTP/1.0\r\n\r\n")
				s.answer(http.StatusOK, "served")
			}
		})
	}
}

func TestAbandonedRequestIsLetGo(t *testing.T) {
	for name, c := range map[string]struct {
		request  string
		linger   int
		interval time.Duration
	}{
		"reset":         {"GET http://%s/ HTTP/1.1\r\n\r\n", 0, time.Hour},
		"closed":        {"GET http://%s/ HTTP/1.1\r\n\r\n", -1, time.Millisecond},
		"closed a post": {"POST http://%s/ HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", -1, time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			b, hung, accept := crowdedBench(t, 4, c.interval)
			s := b.open()
			s.send(c.request, hung)
			server := accept()
			must(server.Read(make([]byte, 1)))(t)
			_, _ = s.SetLinger(c.linger), s.Close()
			must(io.ReadAll(server))(t)
		})
	}
}

func TestSlowServerIsAwaited(t *testing.T) {
	b, slow, accept := crowdedBench(t, 4, time.Millisecond)
	waiting := b.connect(slow)
	server := accept()

	// This one's end shows that the longest limit has run out.
	abandoned := b.connect(slow)
	accept()
	_ = abandoned.CloseWrite()
	_, _ = io.ReadAll(abandoned) // it is reset

	must(io.WriteString(server, "at last"))(t)
	waiting.expect("at last")
}
