package sdk

import (
	"context"
	"io/fs"
)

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
	// removed. With [CapServiceControl], Dir is used too, and Env may name another
	// folder for the data.
	Process ExecRequest

	// Image is the service as a container. A backend with [CapServiceImages]
	// prefers it, if Image or Settings name an image.
	Image ServiceImage

	// Settings follow [Description.ServiceSchema].
	Settings Settings

	// The rest needs [CapServiceControl].

	// Secrets are variables that only this service gets, and that win over any other. Like
	// a sandbox's, they are never stored or logged.
	Secrets map[string]string

	// RestartOnFailure starts it again whenever it ends with a status other than 0, unless it
	// was told to. The first pause is 0.1 s, and each is twice the last, up to 5 s. The tenth
	// failure in a row is final; a run of 10 s resets the count. Until then it counts as running.
	RestartOnFailure bool
}

// needsControl reports whether a backend without [CapServiceControl] would ignore a part.
func (r ServiceRequest) needsControl() bool {
	image := r.Image
	return r.RestartOnFailure || r.Process.Dir+image.Dir+r.Process.Env[ServiceDataVariable] != "" ||
		len(r.Secrets)+len(image.SecretArgs)+len(image.Files)+len(image.Caches) > 0
}

// ServiceDataVariable names the folder in which a service that is a process keeps its data.
const ServiceDataVariable = "SBX_SERVICE_DATA"

// ServiceImage is a service for a backend that runs images.
type ServiceImage struct {
	Name string            // unless the settings name another; may be empty
	Args []string          // for the image's entrypoint; empty means the image's default
	Env  map[string]string // holds no secret of the user's
	Data string            // a folder to keep, besides the image's volumes; may be empty

	// The rest needs [CapServiceControl]. All paths are absolute.

	Dir        string        // where it starts; empty means the image's default
	SecretArgs []string      // follow Args, and are kept as secrets are
	Files      []ServiceFile // copied in before it starts, for its user
	Caches     []Cache       // each takes the place of Data or of a volume at its path

	// DataPort, if set, is where the server listens once it has filled an empty Data. If a
	// start ends before that, the backend may empty Data again for the next.
	DataPort uint16
}

// ServiceFile is a regular file, a link or an empty folder for a service's container.
type ServiceFile struct {
	Path    string
	Mode    fs.FileMode
	Source  string // a regular file of the plugin's machine, in place of Content
	Content string // for a link, its target
}

// ServiceSpec is what a plan knows of a service that is to be a container.
type ServiceSpec struct {
	Name     string
	Image    string // unless the settings name another; may be empty
	Settings Settings

	Files, Caches                []string // their paths in the container
	HasSecrets, RestartOnFailure bool
}

// ServiceReader answers a [ReadJobRequest] about a service, for a [Runtime] that is no [JobRunner].
type ServiceReader interface {
	ReadService(ctx context.Context, req ReadJobRequest) (Job, error)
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

// Job describes the service as [JobRunner.ReadJob] does.
func (s ServiceStatus) Job() Job {
	if s.Running {
		return Job{ID: s.Name, Status: JobRunning}
	}
	return Job{ID: s.Name, Status: JobEnded, Result: ExecResult{ExitCode: s.ExitCode, Reason: ExitNormal}}
}
