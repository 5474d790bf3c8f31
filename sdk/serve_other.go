//go:build !linux

package sdk

func wakeWithHost() {}
