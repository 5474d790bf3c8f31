package main

import (
	"path"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// A service's container must not share the commands' PID namespace, and cannot have its
// own: no API call stops one container, and nothing inside can kill PID 1. So services
// join the namespace of the anchor, a small idle container that also mounts their data.
// Every pod has one, since only a container from the pod's original spec can be joined.

const (
	lifeline = "sbx-lifeline"

	// dataSlots is how many services can keep data. A running pod takes no more volumes.
	dataSlots = 6
)

func dataVolume(slot int) string    { return "data-" + strconv.Itoa(slot) }
func dataPath(volume string) string { return path.Join(privatePath, volume) }

func amounts(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// sidecarLimits add to the pod's. With less CPU, a sidecar would be slow to start.
func sidecarLimits(name string) corev1.ResourceList {
	if name == keeperContainer {
		return amounts("100m", "64Mi") // it also runs the readers
	}
	return amounts("100m", "32Mi")
}

// sidecar is a small container beside the main one, which runs the guest's executable.
func (s spec) sidecar(name string, args []string) corev1.Container {
	c := s.container(name, s.Image)
	c.Command, c.WorkingDir, c.SecurityContext.ReadOnlyRootFilesystem = guestCommand(args), "/", new(true)
	if c.ImagePullPolicy == corev1.PullAlways {
		c.ImagePullPolicy = corev1.PullIfNotPresent // the main container has just pulled it
	}
	if s.RunAs == "" {
		c.SecurityContext.RunAsUser, c.SecurityContext.RunAsGroup = new(int64(0)), new(int64(0))
	}
	main, _ := s.resources() // parseSpec has checked them
	limits := sidecarLimits(name)
	c.Resources = corev1.ResourceRequirements{Limits: corev1.ResourceList{}, Requests: amounts("1m", "8Mi")}
	for limited := range main.Limits {
		c.Resources.Limits[limited] = limits[limited]
	}
	if len(main.Limits) == len(limits) && len(main.Requests) == 0 {
		c.Resources.Requests = limits // so that the pod's class is still Guaranteed
	}
	return c
}

func (s spec) anchor() corev1.Container {
	c := s.sidecar(anchorContainer, subcommand.AnchorArgs(lifeline))
	for slot := range dataSlots {
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: dataVolume(slot), MountPath: dataPath(dataVolume(slot))})
	}
	return c
}

// containerNamed returns nil if the pod has none.
func containerNamed(pod *corev1.Pod, name string) *corev1.Container {
	if i := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
		return &pod.Spec.Containers[i]
	}
	return nil
}

// serviceHost is the container whose PID namespace services join, and which mounts their data.
func (x sandboxPod) serviceHost() string {
	if containerNamed(x.Pod, anchorContainer) == nil {
		return mainContainer // of a pod that an earlier version made
	}
	return anchorContainer
}
