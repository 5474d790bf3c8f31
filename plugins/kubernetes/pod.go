package main

import (
	"cmp"
	"encoding/json"
	"math"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

const (
	labelID    = "sbx.id"
	labelOwner = "sbx.owner"

	annotationName    = "sbx.name"    // for people
	annotationSpec    = "sbx.spec"    // a spec, as JSON
	annotationReady   = "sbx.ready"   // Create has finished
	annotationReached = "sbx.reached" // see closeNetwork
)

// The containers of a pod, besides its services.
const (
	receiverContainer = "receive-guest"
	userContainer     = "find-user"
	mainContainer     = "sandbox"
	twinContainer     = "twin"     // see readonly.go
	anchorContainer   = "services" // see anchor.go
	keeperContainer   = "files"    // see keeper.go
)

// Paths in a container.
const (
	tempPath = "/tmp"
	homePath = "/home/sbx"

	binPath   = "/.sbx/bin"
	guestPath = binPath + "/sbx"
	userPath  = binPath + "/user"

	privatePath = "/.sbx/run"
	socketName  = "/guest.sock"
	twinPath    = privatePath + "/twin" // the twin's privatePath, from the main container
)

// stopSignal is SIGRTMIN+3, which commands do not send by accident.
const stopSignal = syscall.Signal(37)

func podName(id string) string { return "sbx-" + id }

// eksPodName is for Amazon's VPC CNI, which has one set of rules for all pods
// whose names agree up to the last hyphen.
func eksPodName(id string) string { return podName(id) + "-0" }

func labelsOf(ref sdk.Ref) map[string]string {
	return map[string]string{labelID: ref.ID, labelOwner: ref.Owner, "app.kubernetes.io/managed-by": "sbx"}
}

func refOf(pod *corev1.Pod) sdk.Ref {
	return sdk.Ref{ID: pod.Labels[labelID], Owner: pod.Labels[labelOwner]}
}

// literal keeps the kubelet from expanding $(NAME) in a command or a variable.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

func guestCommand(args []string) []string { return append([]string{guestPath}, args...) }

// workspace is a folder inside its volume under run_as, since a volume belongs
// to root and git refuses a repository of another user's.
func (s spec) workspace() (volume, folder string) {
	if s.RunAs != "" {
		return "/sandbox", "/sandbox/workspace"
	}
	return "/workspace", "/workspace"
}

func (s spec) encode() string {
	encoded, _ := json.Marshal(s) // it was decoded from JSON
	return string(encoded)
}

// deadlineSeconds is when the whole pod is to end, as a kubelet counts it: from the pod's start.
func (s spec) deadlineSeconds(start time.Time) *int64 {
	if s.Lifetime.TTL == 0 {
		return nil
	}
	end := s.expiry().At
	if s.KeepsFiles {
		end = end.Add(keepFilesFor)
	}
	return new(int64(max(1, min(math.Ceil(end.Sub(start).Seconds()), math.MaxInt32))))
}

func (s spec) pod(ref sdk.Ref, name string) *corev1.Pod {
	expiry := s.expiry()
	if expiry.KeepAlive > 0 {
		// On a slow node, a short one would end the pod before Create has reached its guest and set it.
		expiry.KeepAlive = max(expiry.KeepAlive, time.Minute)
	}
	sandbox := s.guestContainer(ref, mainContainer, "run", expiry)
	sandbox.VolumeMounts = append(sandbox.VolumeMounts, corev1.VolumeMount{Name: "twin-run", MountPath: twinPath, ReadOnly: true})
	sandbox.VolumeMounts = append(sandbox.VolumeMounts, s.accountMounts()...)
	sandbox.Ports = s.containerPorts(ref.ID)
	volumes := []string{"bin", "run", "twin-run", "workspace", "tmp", "home", etcVolume}
	for slot := range dataSlots {
		volumes = append(volumes, dataVolume(slot))
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: podName(ref.ID), Labels: labelsOf(ref), Annotations: map[string]string{annotationName: name, annotationSpec: s.encode()}},
		Spec: corev1.PodSpec{
			InitContainers: s.initContainers(), Containers: []corev1.Container{sandbox},
			Hostname: ref.ID, NodeSelector: s.NodeSelector, OS: &corev1.PodOS{Name: corev1.Linux},
			RestartPolicy: corev1.RestartPolicyNever, ActiveDeadlineSeconds: s.deadlineSeconds(time.Now()),
			// Zero would remove the pod's record without waiting for its processes.
			TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken:  new(false), EnableServiceLinks: new(false),
			SecurityContext: &corev1.PodSecurityContext{
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				Sysctls:        []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "0"}},
			},
		},
	}
	// A pod's cgroup, which bounds its services too, has limits only if all of these do.
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			containers[i].Resources, _ = s.resources() // parseSpec has checked them
		}
	}
	pod.Spec.Containers = append(pod.Spec.Containers, s.anchor())
	if s.KeepsFiles {
		pod.Spec.Containers = append(pod.Spec.Containers, s.keeper())
	}
	for _, volume := range volumes {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	}
	for _, n := range s.Names {
		if isAlias(n) {
			pod.Spec.HostAliases = append(pod.Spec.HostAliases, corev1.HostAlias{IP: n.Address, Hostnames: []string{strings.ToLower(n.Name)}})
		}
	}
	if s.RuntimeClass != "" {
		pod.Spec.RuntimeClassName = &s.RuntimeClass
	}
	for _, t := range s.Tolerations {
		operator := corev1.TolerationOpEqual
		if t.Value == "" {
			operator = corev1.TolerationOpExists
		}
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: t.Key, Operator: operator, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
	}
	for _, secret := range s.PullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	return pod
}

// container returns the settings that all of a pod's containers share.
func (s spec) container(name, image string, dropped ...corev1.Capability) corev1.Container {
	security := &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		Capabilities:             &corev1.Capabilities{Drop: append([]corev1.Capability{"NET_RAW", "MKNOD"}, dropped...)},
	}
	if uid, gid, _ := s.runAs(); uid != 0 { // parseSpec has checked it
		security.RunAsUser, security.RunAsGroup, security.RunAsNonRoot = &uid, &gid, new(true)
		security.Capabilities.Drop = []corev1.Capability{"ALL"}
	}
	return corev1.Container{
		Name: name, Image: image, ImagePullPolicy: pullPolicy(s.Pull), SecurityContext: security,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		VolumeMounts:             []corev1.VolumeMount{{Name: "bin", MountPath: binPath, ReadOnly: true}},
	}
}

func (s spec) initContainers() []corev1.Container {
	step := func(name, image string, command ...string) corev1.Container {
		c := s.container(name, image)
		c.WorkingDir, c.VolumeMounts[0].ReadOnly = "/", false
		for _, word := range command {
			c.Command = append(c.Command, literal(word))
		}
		return c
	}
	receiver := step(receiverContainer, cmp.Or(s.HelperImage, s.Image), "/bin/sh", "-c", awaitGuestScript)
	if volume, folder := s.workspace(); volume != folder {
		receiver.VolumeMounts = append(receiver.VolumeMounts, corev1.VolumeMount{Name: "workspace", MountPath: volume})
	}
	if s.HelperImage == "" || s.userArgs() == nil {
		return []corev1.Container{receiver}
	}
	return []corev1.Container{receiver, step(userContainer, s.Image, guestCommand(s.userArgs())...)}
}

func variablesOf(config guest.Config) (variables []corev1.EnvVar) {
	for _, entry := range config.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		variables = append(variables, corev1.EnvVar{Name: name, Value: literal(value)})
	}
	return variables
}

// guestContainer runs a guest, with its socket in a volume.
func (s spec) guestContainer(ref sdk.Ref, name, private string, expiry sdk.Expiry) corev1.Container {
	volume, workspace := s.workspace()
	config := guest.Config{
		ID: ref.ID, Workspace: workspace, Shell: s.Shell, User: s.User, Env: map[string]string{},
		SocketPath: privatePath + socketName, StopSignal: stopSignal, Expiry: expiry,
		Container: &guest.Container{InheritEnv: true, Home: homePath, SpareHomes: []string{homePath}, RegisterUser: true},
	}
	if s.strict() || s.RunAs != "" {
		config.Env["HOME"] = homePath
	}
	if name == mainContainer {
		config.Container.Lifeline = lifeline
	}
	if s.wantsImageUser() {
		config.Container.UserFile = userPath
	}
	c := s.container(name, s.Image)
	if s.RunAs == "" {
		config.Container.PrivateDir, config.Container.TempDirs = privatePath, []string{tempPath}
		c.SecurityContext.RunAsUser, c.SecurityContext.RunAsGroup = new(int64(0)), new(int64(0))
	}
	c.Command, c.WorkingDir, c.SecurityContext.ReadOnlyRootFilesystem = guestCommand(config.Args()), "/", new(s.strict())
	c.Env = variablesOf(config)
	c.VolumeMounts = append(c.VolumeMounts,
		corev1.VolumeMount{Name: private, MountPath: privatePath},
		corev1.VolumeMount{Name: "workspace", MountPath: volume, ReadOnly: name == twinContainer},
		corev1.VolumeMount{Name: "tmp", MountPath: tempPath},
		corev1.VolumeMount{Name: "home", MountPath: homePath},
	)
	return c
}
