package duplex

import "sync"

// Join carries each connection's bytes to the other until both directions have
// ended, and closes them. If one breaks, the other is reset.
func Join(a, b Conn) {
	closeBoth := sync.OnceFunc(func() {
		// One Close may wait for its peer, which must not block the other.
		var closing sync.WaitGroup
		closing.Go(func() { _ = a.Close() })
		_ = b.Close()
		closing.Wait()
	})
	pass := func(to, from Conn) {
		switch readErr, writeErr := Copy(to, from); {
		case readErr != nil:
			closeBoth()
		case writeErr == nil:
			_ = to.CloseWrite() // if it is broken, its reader finds out
		default:
			// A peer that has stopped reading may still have sent a reply.
		}
	}
	var passing sync.WaitGroup
	passing.Go(func() { pass(a, b) })
	pass(b, a)
	passing.Wait()
	closeBoth()
}
