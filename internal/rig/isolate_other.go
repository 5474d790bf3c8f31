//go:build !linux

package rig

import (
	"context"
	"errors"
	"syscall"
)

var errNotLinux = errors.New("needs Linux")

func canIsolate() error { return errNotLinux }

func runIsolated(context.Context, manifest, []string) (int, error) { return 1, errNotLinux }

func runInit(context.Context, []string) (int, error) { return 1, errNotLinux }

func endsWithParent() *syscall.SysProcAttr { return nil }

func contained() *syscall.SysProcAttr { return nil }

func ownNetwork() *syscall.SysProcAttr { return nil }

func ownMounts() *syscall.SysProcAttr { return nil }
