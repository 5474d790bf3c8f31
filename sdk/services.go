package sdk

// ServiceRequest is a server that runs beside a sandbox's commands, on its
// loopback and under its policy. It is no use of the sandbox.
type ServiceRequest struct {
	// Name is letters, digits, _ and -.
	Name string

	// Revision is whatever the caller wants back from Services.
	Revision string

	// Process is the service as a command. Only Argv or Line, Env, Secrets and
	// Path count. It also gets SBX_SERVICE_DATA: a private, writable folder that
	// is kept until the service is removed. It is empty if only an image will do.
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
	Args []string          // for the image's entrypoint; none is the image's own
	Env  map[string]string // holds no secret of the user's
	Data string            // a folder to keep, besides the image's volumes; may be empty
}

// StopServiceRequest names a service.
type StopServiceRequest struct {
	Name string

	// Remove also deletes its data, and forgets it.
	Remove bool
}

// ServiceStatus is a service that was started since its sandbox last was.
type ServiceStatus struct {
	Name, Revision string
	Running        bool

	// ExitCode is 128+n for signal n. It counts only if it is not Running.
	ExitCode int

	// Output is the last few KiB of both of its streams.
	Output string
}
