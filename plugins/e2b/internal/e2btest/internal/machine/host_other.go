//go:build !linux

package machine

import (
	"errors"
	"net"
)

var errNotLinux = errors.New("its sandboxes are made of Linux namespaces")

// A Machine exists only on Linux.
type Machine struct{}

// Probe says that no machine can run here.
func Probe() (separateUsers bool, err error) { return false, errNotLinux }

// Boot always fails.
func Boot(Spec, Image) (*Machine, error) { return nil, errNotLinux }

// Dial always fails.
func (*Machine) Dial(int) (net.Conn, error) { return nil, errNotLinux }

// Freeze always fails.
func (*Machine) Freeze() error { return errNotLinux }

// Thaw always fails.
func (*Machine) Thaw() error { return errNotLinux }

// Save always fails.
func (*Machine) Save(bool) (Image, error) { return nil, errNotLinux }

// Stop does nothing.
func (*Machine) Stop() {}
