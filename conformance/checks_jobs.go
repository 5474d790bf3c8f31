package conformance

func jobChecks() []check { return nil }
