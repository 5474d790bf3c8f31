package conformance

func surveyChecks() []check { return nil }
