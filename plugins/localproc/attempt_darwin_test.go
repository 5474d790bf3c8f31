package localproc_test

func attemptIfRequested() {}
