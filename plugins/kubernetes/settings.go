package main

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	defaultImage = "debian:stable-slim"

	minMemory = 32 << 20 // the guest, its relay, and room for a shell
	minCPU    = 0.01     // the kernel's least quota
)

// placement holds what a pod needs to find a node and its images.
type placement struct {
	NodeSelector map[string]string `json:"node_selector,omitempty"`
	Tolerations  []toleration      `json:"tolerations,omitempty"`
	PullSecrets  []string          `json:"pull_secrets,omitempty"`
}

type toleration struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect,omitempty"`
}

type sandboxSettings struct {
	placement
	Image        string            `json:"image,omitempty"`
	HelperImage  string            `json:"helper_image,omitempty"`
	Pull         string            `json:"pull,omitempty"`
	User         string            `json:"user,omitempty"`
	RunAs        string            `json:"run_as,omitempty"`
	Shell        []string          `json:"shell,omitempty"`
	RuntimeClass string            `json:"runtime_class,omitempty"`
	Requests     map[string]string `json:"requests,omitempty"`
}

func pullAttribute() sdk.Attribute {
	return sdk.Attribute{Name: "pull", Type: sdk.TypeString, Confined: true, OneOf: []string{"missing", "always", "never"}, Description: "When the node asks the image's registry. The default is missing."}
}

func pullPolicy(setting string) corev1.PullPolicy {
	return cmp.Or(map[string]corev1.PullPolicy{"always": corev1.PullAlways, "never": corev1.PullNever}[setting], corev1.PullIfNotPresent)
}

func placementSchema() sdk.Schema {
	return sdk.Schema{
		{Name: "node_selector", Type: sdk.TypeStringMap, Description: "Labels that the node must have."},
		{Name: "tolerations", Type: sdk.TypeObjectList, Description: "Taints that the node may have.", Attributes: sdk.Schema{
			{Name: "key", Type: sdk.TypeString, Required: true, Description: "The taint's key."},
			{Name: "value", Type: sdk.TypeString, Description: "Its value. The default is any."},
			{Name: "effect", Type: sdk.TypeString, OneOf: []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, Description: "Its effect. The default is any."},
		}},
		{Name: "pull_secrets", Type: sdk.TypeStringList, Description: "Secrets of the namespace that log in to registries."},
	}
}

func sandboxSchema() sdk.Schema {
	schema := append(sdk.Schema{
		{Name: "image", Type: sdk.TypeString, Confined: true, Description: "The image to run. The default is " + defaultImage + "."},
		{Name: "helper_image", Type: sdk.TypeString, Confined: true, Description: "Receives the guest for an image that lacks sh, cat, chmod, mkdir, sleep or uname. BusyBox will do."},
		pullAttribute(),
		{Name: "user", Type: sdk.TypeString, Confined: true, Description: `Who runs commands: a name or uid, optionally ":group". The default is the image's USER.`},
		{Name: "run_as", Type: sdk.TypeString, Confined: true, Description: `A uid, optionally ":gid", for the whole pod, which then has no root and meets the restricted Pod Security Standard.`},
		{Name: "shell", Type: sdk.TypeStringList, Confined: true, Description: `What runs a shell line. The default is ["/bin/sh", "-c"].`},
		{Name: "runtime_class", Type: sdk.TypeString, Description: "A RuntimeClass of the cluster, such as gvisor."},
		{Name: "requests", Type: sdk.TypeStringMap, Confined: true, Description: `What the scheduler sets aside, such as { cpu = "100m" }. The default is the policy's limits.`},
	}, placementSchema()...)
	for i := range schema {
		schema[i].Replaces = true // a pod's spec is fixed
	}
	return schema
}

// spec is an [sdk.Spec] that has been validated and normalized. A pod
// carries its own as an annotation.
type spec struct {
	sandboxSettings `json:"settings"`
	Policy          sdk.Policy   `json:"policy"`
	Lifetime        sdk.Lifetime `json:"lifetime,omitzero"`
	Names           []sdk.Name   `json:"names,omitempty"`
	Ports           []sdk.Port   `json:"ports,omitempty"`
	Created         time.Time    `json:"created,omitzero"`

	// KeepsFiles gives the pod a keeper. An earlier version made none.
	KeepsFiles bool `json:"keeps_files,omitempty"`

	hostPorts map[string]uint16 // the numbers to prefer, by name
}

func parseSpec(from sdk.Spec) (spec, error) {
	s := spec{Policy: from.Policy, Lifetime: from.Lifetime, Names: from.Names, Ports: from.Ports}
	if err := from.Settings.Decode(&s.sandboxSettings); err != nil {
		return s, err
	}
	s.Image = cmp.Or(s.Image, defaultImage)
	if s.Pull == "missing" {
		s.Pull = ""
	}
	_, _, runAsErr := s.runAs()
	_, resourcesErr := s.resources()
	switch limits := s.Policy.Limits; {
	case strings.ContainsAny(s.Image+s.HelperImage, " \t\n"):
		return s, sdk.Errorf(sdk.CodeInvalid, "an image's name has no spaces; give one such as python:3.13")
	case s.User != "" && s.RunAs != "":
		return s, sdk.Errorf(sdk.CodeInvalid, "user and run_as are both set, but a pod with run_as has only that user; keep one")
	case limits.Memory > 0 && limits.Memory < minMemory:
		return s, sdk.Errorf(sdk.CodeInvalid, "limits.memory leaves no room for the guest; give at least %dMiB", minMemory>>20)
	case limits.CPU > 0 && limits.CPU < minCPU:
		return s, sdk.Errorf(sdk.CodeInvalid, "limits.cpu is less than the kernel can enforce; give at least %g", minCPU)
	}
	return s, cmp.Or(runAsErr, resourcesErr)
}

// runAs is zero if the guest is root.
func (s spec) runAs() (uid, gid int64, err error) {
	if s.RunAs == "" {
		return 0, 0, nil
	}
	user, group, hasGroup := strings.Cut(s.RunAs, ":")
	uid, err = strconv.ParseInt(user, 10, 32)
	if gid = uid; hasGroup && err == nil {
		gid, err = strconv.ParseInt(group, 10, 32)
	}
	if err != nil || uid <= 0 || gid < 0 {
		return 0, 0, sdk.Errorf(sdk.CodeInvalid, `run_as %q is not the number of a user other than root; give one such as "1000" or "1000:100"`, s.RunAs)
	}
	return uid, gid, nil
}

func (s spec) resources() (corev1.ResourceRequirements, error) {
	r := corev1.ResourceRequirements{Limits: corev1.ResourceList{}, Requests: corev1.ResourceList{}}
	if cpu := s.Policy.Limits.CPU; cpu > 0 {
		r.Limits[corev1.ResourceCPU] = *resource.NewMilliQuantity(int64(math.Round(cpu*1000)), resource.DecimalSI)
	}
	if memory := s.Policy.Limits.Memory; memory > 0 {
		r.Limits[corev1.ResourceMemory] = *resource.NewQuantity(memory, resource.BinarySI)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Requests)) {
		amount, err := resource.ParseQuantity(s.Requests[name])
		if err != nil {
			return r, sdk.Errorf(sdk.CodeInvalid, `requests: %s is %q, which is not a quantity such as "100m" or "256Mi"`, name, s.Requests[name])
		}
		r.Requests[corev1.ResourceName(name)] = amount
	}
	return r, nil
}

func (s spec) strict() bool       { return s.Policy.Level != sdk.LevelFull }
func (s spec) readOnly() bool     { return s.Policy.Level == sdk.LevelReadOnly }
func (s spec) closed() bool       { return s.Policy.Network.Mode != sdk.NetworkOpen }
func (s spec) expiry() sdk.Expiry { return s.Lifetime.From(s.Created) }
