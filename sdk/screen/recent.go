package screen

// recentSize is the least that [Recent] keeps. It keeps at most twice that.
const recentSize = 128 << 10

// Recent is the end of a terminal's output.
type Recent struct {
	before Modes // where output begins
	output []byte
	cut    bool
}

// Add takes in a token that is not [Transient].
func (r *Recent) Add(token []byte) {
	if r.output = append(r.output, token...); len(r.output) <= 2*recentSize {
		return
	}
	rest := r.output
	for len(rest) > recentSize {
		n := tokenLength(rest)
		if n == 0 {
			n = len(rest)
		} else if rest[0] != escape {
			n = min(n, recentSize) // of one long line, the end stays
		}
		r.before.See(rest[:n])
		rest = rest[n:]
	}
	r.output, r.cut = append(r.output[:0], rest...), true
}

// Replay returns what to write to a new terminal. Unless that is whole, the screen may lack
// what was drawn long ago.
func (r *Recent) Replay() (output []byte, whole bool) {
	return append(r.before.Enter(), r.output...), !r.cut
}
