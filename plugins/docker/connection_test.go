package docker_test

func standInForSSH() int { return 1 }
