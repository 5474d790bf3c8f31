package self

// LastSignal is the highest signal number.
const LastSignal = 31

// BecomeSubreaper does nothing: macOS gives every orphan to launchd.
func BecomeSubreaper() error { return nil }
