package docker

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/container"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	defaultImage = "debian:stable-slim"

	minMemory = 16 << 20 // the guest's share, and room for a shell
	minPIDs   = 16       // room for the relay's threads
	minCPU    = 0.01     // the kernel's least quota
)

type pullPolicy string

const (
	pullMissing pullPolicy = "missing"
	pullAlways  pullPolicy = "always"
	pullNever   pullPolicy = "never"
)

// source holds the settings whose change replaces the sandbox.
type source struct {
	Image    string         `json:"image,omitempty"`
	Build    *buildSettings `json:"build,omitempty"`
	Platform string         `json:"platform,omitempty"`
	User     string         `json:"user,omitempty"`
}

// options holds the settings that a new container can change.
type options struct {
	Shell          []string          `json:"shell,omitempty"`
	Runtime        string            `json:"runtime,omitempty"`
	CapAdd         []string          `json:"cap_add,omitempty"`
	GroupAdd       []string          `json:"group_add,omitempty"`
	Mounts         []mountSettings   `json:"mounts,omitempty"`
	Tmpfs          []tmpfsSettings   `json:"tmpfs,omitempty"`
	ShmSize        int64             `json:"shm_size,omitempty"`
	ExtraHosts     map[string]string `json:"extra_hosts,omitempty"`
	GPUs           string            `json:"gpus,omitempty"`
	ComposeProject string            `json:"compose_project,omitempty"`
}

type sandboxSettings struct {
	source
	options
	Pull pullPolicy `json:"pull,omitempty"`
}

type buildSettings struct {
	Context    string            `json:"context"`
	Dockerfile string            `json:"dockerfile,omitempty"`
	Args       map[string]string `json:"args,omitempty"`
	Target     string            `json:"target,omitempty"`
}

type mountSettings struct {
	Source   string `json:"source,omitempty"`
	Volume   string `json:"volume,omitempty"`
	Target   string `json:"target"`
	Writable bool   `json:"writable,omitempty"`
	Create   bool   `json:"create,omitempty"`
}

type tmpfsSettings struct {
	Target string `json:"target"`
	Size   int64  `json:"size,omitempty"`
}

func sandboxSchema() sdk.Schema {
	target := sdk.Attribute{Name: "target", Type: sdk.TypeString, Required: true, Description: "An absolute path in the sandbox."}
	return sdk.Schema{
		{Name: "image", Type: sdk.TypeString, Confined: true, Replaces: true, Description: "The image to run. The default is " + defaultImage + "."},
		{Name: "build", Type: sdk.TypeBlock, Confined: true, Replaces: true, Description: "Builds the image instead, and again when its content changes.", Attributes: sdk.Schema{
			{Name: "context", Type: sdk.TypePath, Confined: true, Required: true, Description: "The folder to build from."},
			{Name: "dockerfile", Type: sdk.TypeString, Description: "A path from the context. The default is Dockerfile."},
			{Name: "args", Type: sdk.TypeStringMap, Confined: true, Description: "Values for ARG. The image keeps them, so they must not be secret."},
			{Name: "target", Type: sdk.TypeString, Confined: true, Description: "The stage to build. The default is the last."},
		}},
		{
			Name: "pull", Type: sdk.TypeString, Confined: true, OneOf: []string{string(pullMissing), string(pullAlways), string(pullNever)},
			Description: "When to ask the image's registry. The default is missing.",
		},
		{Name: "platform", Type: sdk.TypeString, Confined: true, Replaces: true, Description: "The image's platform, such as linux/arm64. The default is the engine's."},
		{Name: "user", Type: sdk.TypeString, Confined: true, Replaces: true, Description: `Who runs commands: a name or uid, optionally ":group". The default is the image's USER.`},
		{Name: "shell", Type: sdk.TypeStringList, Confined: true, Description: `What runs a shell line. The default is ["/bin/sh", "-c"].`},
		{Name: "runtime", Type: sdk.TypeString, Description: "A runtime that the engine has, such as runsc for gVisor."},
		{Name: "cap_add", Type: sdk.TypeStringList, Description: "Linux capabilities to add, such as SYS_PTRACE."},
		{Name: "group_add", Type: sdk.TypeStringList, Description: "More groups for the sandbox's user: names or gids."},
		{Name: "mounts", Type: sdk.TypeObjectList, Description: "Files, folders and volumes of the engine's machine to show.", Attributes: sdk.Schema{
			{Name: "source", Type: sdk.TypePath, Description: "A file or folder."},
			{Name: "volume", Type: sdk.TypeString, Description: "Instead, a volume that exists."},
			target,
			{Name: "writable", Type: sdk.TypeBool, Description: "Lets the sandbox change it."},
			{Name: "create", Type: sdk.TypeBool, Description: "Makes the source, as a folder, if it is missing."},
		}},
		{Name: "tmpfs", Type: sdk.TypeObjectList, Confined: true, Description: "Folders in memory, emptied by a restart.", Attributes: sdk.Schema{
			target,
			{Name: "size", Type: sdk.TypeSize, Description: "The most that it holds."},
		}},
		{Name: "shm_size", Type: sdk.TypeSize, Confined: true, Description: "The size of /dev/shm. The default is the engine's."},
		{Name: "extra_hosts", Type: sdk.TypeStringMap, Description: "Addresses for /etc/hosts, by name."},
		{Name: "gpus", Type: sdk.TypeString, Description: `"all", a count, or "device=" and ids with commas between them.`},
		{Name: "compose_project", Type: sdk.TypeString, Description: `A Compose project to join, or "auto" for the one that sbx runs in.`},
	}
}

// spec is an [sdk.Spec] that has been validated and normalized.
type spec struct {
	sandboxSettings
	policy   sdk.Policy
	lifetime sdk.Lifetime
	mount    *sdk.Mount
	given    sdk.Spec
}

func parseSpec(from sdk.Spec) (spec, error) {
	s := spec{policy: from.Policy, lifetime: from.Lifetime, mount: from.Mount, given: from}
	if err := from.Settings.Decode(&s.sandboxSettings); err != nil {
		return s, err
	}
	return s, cmp.Or(s.normalizeSource(), s.normalizeTargets(), s.checkWorkspace(), s.normalizeOptions(), s.checkPolicy(), s.checkMount(), s.checkCaches(fallbackHome, nil))
}

func (s *spec) normalizeSource() error {
	switch {
	case s.Build != nil && s.Image != "":
		return sdk.Errorf(sdk.CodeInvalid, "image and build are both set; keep one")
	case s.Build != nil && s.Pull == pullNever:
		return sdk.Errorf(sdk.CodeInvalid, `pull = "never" cannot be kept for a build, which pulls the base images that are missing; remove it`)
	case s.Build != nil:
		if s.Build.Dockerfile = path.Clean(cmp.Or(s.Build.Dockerfile, defaultDockerfile)); s.Build.Dockerfile == defaultDockerfile {
			s.Build.Dockerfile = ""
		}
	case !s.isID(): // an image's id has no other spelling
		name, err := reference.ParseNormalizedNamed(cmp.Or(s.Image, defaultImage))
		if err != nil {
			return sdk.Errorf(sdk.CodeInvalid, "image %q is not a name such as python:3.13 (%w)", s.Image, err)
		}
		s.Image = reference.FamiliarString(name)
		if _, pinned := name.(reference.Digested); !pinned {
			s.Image = strings.TrimSuffix(s.Image, ":latest")
		}
	}
	if s.Pull == pullMissing {
		s.Pull = ""
	}
	if s.Platform != "" && !regexp.MustCompile(`^linux/\w+(/\w+)?$`).MatchString(s.Platform) {
		return sdk.Errorf(sdk.CodeInvalid, "platform %q is not of the form linux/amd64 or linux/arm/v7", s.Platform)
	}
	return nil
}

// isID reports whether the image is given by its id, which no registry knows.
func (s source) isID() bool { return strings.HasPrefix(s.Image, "sha256:") }

// platform is nil for the engine's own.
func (s source) platform() *ocispec.Platform {
	if s.Platform == "" {
		return nil
	}
	architecture, variant, _ := strings.Cut(strings.TrimPrefix(s.Platform, "linux/"), "/")
	return &ocispec.Platform{OS: "linux", Architecture: architecture, Variant: variant}
}

func (s *spec) normalizeTargets() error {
	var targets []*string
	for i, m := range s.Mounts {
		if (m.Source == "") == (m.Volume == "") {
			return sdk.Errorf(sdk.CodeInvalid, "the mount at %s needs a source or a volume, and not both", m.Target)
		}
		targets = append(targets, &s.Mounts[i].Target)
	}
	for i := range s.Tmpfs {
		targets = append(targets, &s.Tmpfs[i].Target)
	}
	taken := map[string]bool{}
	for _, target := range targets {
		switch *target = path.Clean(*target); {
		case !path.IsAbs(*target):
			return sdk.Errorf(sdk.CodeInvalid, "the target %q is not an absolute path", *target)
		case *target == "/" || *target == s.workspace() || within(*target, ownPath):
			return sdk.Errorf(sdk.CodeInvalid, "nothing can be mounted at %s, which sbx provides; choose another target", *target)
		case taken[*target]:
			return sdk.Errorf(sdk.CodeInvalid, "two mounts have the target %s; keep one", *target)
		}
		taken[*target] = true
	}
	return nil
}

func within(name, folder string) bool {
	return name == folder || strings.HasPrefix(name, strings.TrimSuffix(folder, "/")+"/")
}

func capabilityNames(given []string) []string {
	for i, name := range given {
		given[i] = strings.TrimPrefix(strings.ToUpper(name), "CAP_")
	}
	return slices.Compact(slices.Sorted(slices.Values(given)))
}

// unlessAdded returns those of the capabilities that cap_add does not ask for.
func unlessAdded(added []string, capabilities ...string) []string {
	return slices.DeleteFunc(capabilities, func(name string) bool { return slices.Contains(added, name) || slices.Contains(added, "ALL") })
}

func (t tmpfsSettings) options() string {
	if t.Size > 0 {
		return fmt.Sprintf("exec,mode=1777,size=%d", t.Size)
	}
	return "exec,mode=1777"
}

func (s *spec) normalizeOptions() error {
	s.CapAdd = capabilityNames(s.CapAdd)
	s.GroupAdd = slices.Compact(slices.Sorted(slices.Values(s.GroupAdd)))
	if i := slices.IndexFunc(s.GroupAdd, func(group string) bool { return group == "" || strings.ContainsAny(group, ":, \t\r\n") }); i >= 0 {
		return sdk.Errorf(sdk.CodeInvalid, "group_add has %q; give each group as a name or a gid", s.GroupAdd[i])
	}
	for name, address := range s.ExtraHosts {
		if _, err := netip.ParseAddr(address); err != nil && address != hostGateway {
			return sdk.Errorf(sdk.CodeInvalid, "extra_hosts gives %s the address %q; give an IP address, or %s", name, address, hostGateway)
		}
		if name == "" || strings.ContainsAny(name, ": \t\r\n") {
			return sdk.Errorf(sdk.CodeInvalid, "extra_hosts has %q, which is not a host name", name)
		}
	}
	if s.ComposeProject != "" && !regexp.MustCompile(`^[a-z0-9][a-z0-9_-]*$`).MatchString(s.ComposeProject) {
		return sdk.Errorf(sdk.CodeInvalid, "compose_project %q is not a Compose project's name, which has lower-case letters, digits, - and _", s.ComposeProject)
	}
	_, err := s.devices()
	return err
}

func (o options) devices() ([]container.DeviceRequest, error) {
	request := container.DeviceRequest{Capabilities: [][]string{{"gpu"}}}
	ids, listed := strings.CutPrefix(o.GPUs, "device=")
	count, err := strconv.Atoi(o.GPUs)
	switch {
	case o.GPUs == "":
		return nil, nil
	case o.GPUs == "all":
		request.Count = -1
	case listed && ids != "":
		request.DeviceIDs = strings.Split(ids, ",")
	case err == nil && count > 0:
		request.Count = count
	default:
		return nil, sdk.Errorf(sdk.CodeInvalid, `gpus is %q; give "all", a count, or "device=0,1"`, o.GPUs)
	}
	return []container.DeviceRequest{request}, nil
}

func (s *spec) checkPolicy() error {
	limits, level := s.policy.Limits, s.policy.Level
	switch {
	case limits.Memory > 0 && limits.Memory < minMemory:
		return sdk.Errorf(sdk.CodeInvalid, "limits.memory leaves no room for a command; give at least %d MiB", minMemory>>20)
	case limits.PIDs > 0 && limits.PIDs < minPIDs:
		return sdk.Errorf(sdk.CodeInvalid, "limits.pids leaves no room for a command; give at least %d", minPIDs)
	case limits.CPU > 0 && limits.CPU < minCPU:
		return sdk.Errorf(sdk.CodeInvalid, "limits.cpu is less than the kernel can grant; give at least %v", minCPU)
	}
	for _, name := range s.CapAdd {
		if level != sdk.LevelFull && (name == "SYS_ADMIN" || name == "ALL") {
			return sdk.Errorf(sdk.CodeUnsupported, `level %q cannot be enforced with %s in cap_add, which can undo a read-only mount; remove it, or use level "full"`, level, name)
		}
	}
	for _, m := range s.Mounts {
		if level == sdk.LevelReadOnly && m.Writable {
			return sdk.Errorf(sdk.CodeUnsupported, `level "readonly" cannot be enforced with a writable mount at %s; remove writable, or use another level`, m.Target)
		}
	}
	return nil
}
