package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sbx-provisioner/sbx/sdk"
)

// dryRunResult has a pod as it was requested, and as admission would change it.
type dryRunResult struct {
	asked, admitted *corev1.Pod
	warnings        []string
}

// admit fits a sandbox's pod to the cluster. It refuses one whose limits would
// be looser than the policy's.
func (c *cluster) admit(ctx context.Context, ref sdk.Ref, name string, s spec) (r dryRunResult, err error) {
	namespace, err := c.ownNamespace(ctx)
	if err != nil {
		return r, err
	}
	pod := s.pod(ref, name)
	if pod.Name, err = c.newPodName(ctx, ref.ID); err != nil {
		return r, err
	}
	// Amazon's VPC CNI applies no policy to a pod that has no owner.
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: namespace.Name, UID: namespace.UID}}

	r, err = c.dryRun(ctx, pod)
	refusesSysctls := err != nil && strings.Contains(strings.ToLower(err.Error()), "sysctl")
	if refusesSysctls {
		pod.Spec.SecurityContext.Sysctls = nil
		r, err = c.dryRun(ctx, pod)
	}
	if err != nil && strings.Contains(err.Error(), "per Container") || err == nil && r.limitsAnchor() {
		sizeSidecars(pod, err)
		r, err = c.dryRun(ctx, pod)
	}
	if err != nil {
		if uid := firstUID(namespace); uid != "" && strings.Contains(err.Error(), "security context constraint") {
			err = fmt.Errorf("%w; set run_as = %q, which is in this namespace's range, in the config block", err, uid)
		}
		return r, err
	}
	if _, chosen := s.Requests[string(corev1.ResourceEphemeralStorage)]; isAutopilot(r.admitted) && !chosen {
		if larger, err := c.dryRun(ctx, withMostStorage(pod)); err == nil {
			r = larger
		}
	}
	if ref.Owner == probeOwner {
		return r, nil // no policy sets its limits
	}
	changes, err := r.compareLimits()
	if refusesSysctls {
		changes = append(changes, "the cluster refuses sysctls, so only root may be able to listen on ports below 1024")
	}
	r.warnings = append(changes, r.warnings...)
	return r, err
}

func (c *cluster) dryRun(ctx context.Context, pod *corev1.Pod) (dryRunResult, error) {
	r := dryRunResult{asked: pod, admitted: &corev1.Pod{}}
	options := &metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	result := c.core.Post().Namespace(c.namespace).Resource("pods").VersionedParams(options, c.parameters).Body(pod).Do(ctx)
	for _, warning := range result.Warnings() {
		r.warnings = append(r.warnings, "the cluster warns: "+printable(warning.Text))
	}
	return r, c.wrap(result.Into(r.admitted), "create", "pods")
}

func limitsOf(pod *corev1.Pod, container string) corev1.ResourceList {
	return cmp.Or(containerNamed(pod, container), &corev1.Container{}).Resources.Limits
}

// limitsAnchor reports whether the anchor was given the namespace's default limit, which
// is far more than it needs.
func (r dryRunResult) limitsAnchor() bool {
	return len(limitsOf(r.admitted, anchorContainer)) > len(limitsOf(r.asked, anchorContainer))
}

var leastPerContainer = regexp.MustCompile(`minimum (cpu|memory) usage per Container is ([\d.]+\w*)`)

// sizeSidecars sets every limit and request, to at least the minimums in a LimitRange's refusal.
func sizeSidecars(pod *corev1.Pod, refusal error) {
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		if c.Name == mainContainer {
			continue
		}
		size := sidecarLimits(c.Name)
		for _, match := range leastPerContainer.FindAllStringSubmatch(fmt.Sprint(refusal), -1) {
			name := corev1.ResourceName(match[1])
			if least, err := resource.ParseQuantity(match[2]); err == nil && least.Cmp(size[name]) > 0 {
				size[name] = least
			}
		}
		c.Resources = corev1.ResourceRequirements{Limits: size, Requests: size.DeepCopy()}
	}
}

func isAutopilot(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(pod.Annotations)), func(key string) bool { return strings.HasPrefix(key, "autopilot.gke.io/") })
}

// withMostStorage asks for nearly all of the 10 GiB that GKE Autopilot allows.
// By default it evicts a pod, with its files, at 1 GiB.
func withMostStorage(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	containerNamed(pod, mainContainer).Resources.Requests[corev1.ResourceEphemeralStorage] = resource.MustParse("9Gi")
	return pod
}

// compareLimits describes each limit that the cluster adds or lowers.
func (r dryRunResult) compareLimits() (changes []string, err error) {
	asked, admitted := limitsOf(r.asked, mainContainer), limitsOf(r.admitted, mainContainer)
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		want, wanted := asked[name]
		switch got, limited := admitted[name]; {
		case wanted && !limited:
			return nil, sdk.Errorf(sdk.CodeUnsupported, "the cluster removes the pod's %s limit; leave limits.%[1]s out", name)
		case wanted && got.Cmp(want) > 0:
			return nil, sdk.Errorf(sdk.CodeUnsupported, "the cluster raises the pod's %s limit from %s to %s; raise limits.%[1]s to that, or leave it out", name, &want, &got)
		case !limited || wanted && got.Cmp(want) == 0:
		case name == corev1.ResourceEphemeralStorage:
			changes = append(changes, fmt.Sprintf("the cluster limits the pod's %s to %s, and past that evicts it with its files", name, &got))
		default:
			changes = append(changes, fmt.Sprintf("the cluster limits the pod's %s to %s", name, &got))
		}
	}
	return changes, nil
}

// firstUID returns the start of the uid range that OpenShift gives a namespace, or "".
func firstUID(namespace *corev1.Namespace) string {
	return regexp.MustCompile(`^[1-9]\d*`).FindString(namespace.Annotations["openshift.io/sa.scc.uid-range"])
}

func (c *cluster) newPodName(ctx context.Context, id string) (string, error) {
	release, err := c.serverVersion(ctx)
	if strings.Contains(release, "-eks-") {
		return eksPodName(id), nil
	}
	return podName(id), err
}
