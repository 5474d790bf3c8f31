package sdk

// ServiceRequest is a server that runs beside a sandbox's commands, on its loopback and
// under its policy. A running service does not reset keep_alive.
type ServiceRequest struct {
	// Name is letters, digits, _ and -.
	Name string

	// Revision is an opaque value that Services returns.
	Revision string

	// Process is the service as a command, or empty if it can only run as an image. Only
	// Argv or Line, Env, Secrets and Path are used. The command also gets
	// SBX_SERVICE_DATA: a private, writable folder that is kept until the service is
	// removed.
	Process ExecRequest

	// Image is the service as a container. A backend with [CapServiceImages]
	// prefers it, if Image or Settings name an image.
	Image ServiceImage

	// Settings follow [Description.ServiceSchema].
	Settings Settings
}

// ServiceImage is a service for a backend that runs images.
type ServiceImage struct {
	Name string            // unless the settings name another; may be empty
	Args []string          // for the image's entrypoint; empty means the image's default
	Env  map[string]string // holds no secret of the user's
	Data string            // a folder to keep, besides the image's volumes; may be empty
}

// StopServiceRequest names a service.
type StopServiceRequest struct {
	Name string

	// Remove also deletes its data, and forgets it.
	Remove bool
}

// ServiceStatus describes a service that was started since the sandbox's last start.
type ServiceStatus struct {
	Name, Revision string
	Running        bool

	// ExitCode is 128+n for signal n. It is valid only if Running is false.
	ExitCode int

	// Output is the last few KiB of both of its streams.
	Output string
}
