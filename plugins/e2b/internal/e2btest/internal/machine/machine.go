// Package machine stands in for a sandbox's virtual machine with Linux
// namespaces. Its processes are the running program, started again under names
// that this package's init function recognises.
package machine

// A Spec describes a machine and the services in it.
type Spec struct {
	EnvdVersion string
	// AccessToken is what envd demands. Without one it is open.
	AccessToken string
	Env         map[string]string
	Workdir     string
	Interpreter bool
	// Rebooted leaves out the template's start command, which starts the interpreter.
	Rebooted bool
}

// An Image is a machine's files, from which others can boot.
type Image []byte
