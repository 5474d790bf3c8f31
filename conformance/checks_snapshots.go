package conformance

func snapshotChecks() []check { return nil }
