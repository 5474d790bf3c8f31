package localproc_test

func playIfRequested() {}
