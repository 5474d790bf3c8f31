package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

const (
	// policyTimeout is how long a network may take to apply a change of policy.
	policyTimeout = 10 * time.Second

	openInstead = `set network.mode = "open"`
)

var errUnenforced = errors.New("the cluster does not enforce NetworkPolicy")

// addresses are those of the API server, which a pod dials to test its network.
func (c *cluster) addresses(ctx context.Context) (addresses []netip.AddrPort, err error) {
	server := c.core.Get().URL()
	port, err := strconv.ParseUint(cmp.Or(server.Port(), map[string]string{"http": "80"}[server.Scheme], "443"), 10, 16)
	if err != nil {
		return nil, sdk.Errorf(sdk.CodeInvalid, "the cluster's address, %s, has a bad port: %w", c.config.Host, err)
	}
	hosts, err := net.DefaultResolver.LookupNetIP(ctx, "ip", server.Hostname())
	if err != nil {
		return nil, sdk.Errorf(sdk.CodeUnavailable, "finding the API server's address: %w", err)
	}
	for _, host := range hosts {
		if host = host.Unmap(); !host.IsLoopback() && !host.IsUnspecified() {
			addresses = append(addresses, netip.AddrPortFrom(host, uint16(port)))
		}
	}
	if len(addresses) == 0 {
		return nil, sdk.Errorf(sdk.CodeUnsupported, "a closed network is proved by a pod dialling the API server, and %s is this machine's loopback; give the kubeconfig an address that pods reach too", c.config.Host)
	}
	return addresses, nil
}

func (c *cluster) reaches(ctx context.Context, x sandboxPod, address netip.AddrPort) (bool, error) {
	answer, err := c.runSubcommand(ctx, x, mainContainer, subcommand.ProbeTCPArgs(address))
	if err != nil {
		return false, err
	}
	reached, err := strconv.ParseBool(answer)
	if err != nil {
		return false, fmt.Errorf("trying the network of pod %s: %w", x.Name, err)
	}
	return reached, nil
}

// pollPolicy repeats a test for policyTimeout, and reports whether it came true.
func pollPolicy(ctx context.Context, test func() (bool, error)) (bool, error) {
	for deadline := time.Now().Add(policyTimeout); ; {
		if met, err := test(); met || err != nil || time.Now().After(deadline) {
			return met, err
		}
		if err := sdk.Sleep(ctx, retryPause); err != nil {
			return false, err
		}
	}
}

func (x sandboxPod) policyName() string { return "sbx-" + string(x.UID) }

// closeNetwork verifies that a pod reaches the API server, puts it under a deny-all
// policy, and verifies that it no longer does. The first step is recorded on the pod, so
// that a retry does not have to open the network again.
func (c *cluster) closeNetwork(ctx context.Context, x sandboxPod) (_ sandboxPod, err error) {
	if err := c.refuseExceptions(ctx, x); err != nil {
		return x, err
	}
	if x, err = c.recordReachable(ctx, x); err != nil {
		return x, err
	}
	address, err := netip.ParseAddrPort(x.Annotations[annotationReached])
	if err != nil {
		return x, fmt.Errorf("reading the annotation %s of pod %s: %w", annotationReached, x.Name, err)
	}
	_, err = c.policies.Create(ctx, &networkingv1.NetworkPolicy{
		ObjectMeta: ownedBy(x.Pod, x.policyName()),
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: labelsOf(x.ref())},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
		},
	}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return x, c.wrap(err, "create", "networkpolicies")
	}
	closed, err := pollPolicy(ctx, func() (bool, error) {
		// One failure could be a lost packet.
		for range 3 {
			if reached, err := c.reaches(ctx, x, address); reached || err != nil {
				return false, err
			}
		}
		return true, nil
	})
	if err == nil && !closed {
		err = sdk.Errorf(sdk.CodeUnsupported, "%w on node %s: pod %s still reaches %s under a deny-all policy; fix its network plugin, or %s", errUnenforced, x.Spec.NodeName, x.Name, address, openInstead)
	}
	if err != nil {
		return x, err
	}
	return x, c.refuseOpenDNS(ctx, x)
}

// refuseOpenDNS finds the commonest exception in policies that sbx cannot list,
// such as Cilium's own. DNS is a way out for data.
func (c *cluster) refuseOpenDNS(ctx context.Context, x sandboxPod) error {
	if x.serviceHost() != anchorContainer {
		return nil // its guest is too old to have this subcommand
	}
	var server string
	silent, err := pollPolicy(ctx, func() (_ bool, err error) {
		server, err = c.runSubcommand(ctx, x, mainContainer, subcommand.ProbeDNSArgs())
		return server == "", err
	})
	if err == nil && !silent {
		err = sdk.Errorf(sdk.CodeUnsupported, "pod %s still gets answers from the DNS server %s under a deny-all policy; have the network plugin's own policies, such as a CiliumClusterwideNetworkPolicy, leave out pods with the label %s, or %s",
			x.Name, printable(server), labelID, openInstead)
	}
	return err
}

// recordReachable annotates the pod with an address that it reaches while its network is open.
func (c *cluster) recordReachable(ctx context.Context, x sandboxPod) (sandboxPod, error) {
	addresses, err := c.addresses(ctx)
	if err != nil {
		return x, err
	}
	shown, err := pollPolicy(ctx, func() (bool, error) {
		// Another Create may have got further, and closed it.
		pod, err := c.get(ctx, x.Name)
		if pod == nil || pod.UID != x.UID {
			return false, cmp.Or(err, sdk.Errorf(sdk.CodeDied, "pod %s was deleted", x.Name))
		}
		if x = sandboxPodOf(pod); x.Annotations[annotationReached] != "" {
			return true, nil
		}
		for _, address := range addresses {
			reached, err := c.reaches(ctx, x, address)
			if reached {
				x, err = c.patch(ctx, x, object{annotationReached: address.String()}, nil)
			}
			if reached || err != nil {
				return reached, err
			}
		}
		return false, nil
	})
	if err == nil && !shown {
		err = sdk.Errorf(sdk.CodeUnsupported, "pod %s does not reach the API server at %v even while it is open, so closing it would prove nothing; let pods reach that address, or %s", x.Name, addresses, openInstead)
	}
	return x, err
}

// refuseExceptions is needed because policies add up: a rule of any other
// would allow traffic that one failed connection does not reveal.
func (c *cluster) refuseExceptions(ctx context.Context, x sandboxPod) error {
	policies, err := c.policies.List(ctx, metav1.ListOptions{})
	if err != nil {
		return c.wrap(err, "list", "networkpolicies")
	}
	for _, policy := range policies.Items {
		allows := len(policy.Spec.Ingress) > 0 && slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) ||
			len(policy.Spec.Egress) > 0 && slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress)
		if selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector); allows && (err != nil || selector.Matches(labels.Set(x.Labels))) {
			return sdk.Errorf(sdk.CodeUnsupported, "the NetworkPolicy %s allows traffic of sbx's pods, and no policy can take that back; have it leave out pods with the label %s, or use another namespace", policy.Name, labelID)
		}
	}
	return nil
}

func (c *cluster) dropPolicy(ctx context.Context, x sandboxPod) error {
	if err := c.policies.Delete(ctx, x.policyName(), metav1.DeleteOptions{}); !isMissing(err) {
		return c.wrap(err, "delete", "networkpolicies")
	}
	return nil
}

// openNetwork waits for the change to take effect, so that the next command has a network.
func (c *cluster) openNetwork(ctx context.Context, x sandboxPod) (sandboxPod, error) {
	if err := c.dropPolicy(ctx, x); err != nil {
		return x, err
	}
	if address, err := netip.ParseAddrPort(x.Annotations[annotationReached]); err == nil {
		if _, err := pollPolicy(ctx, func() (bool, error) { return c.reaches(ctx, x, address) }); err != nil {
			return x, err
		}
	}
	return c.patch(ctx, x, object{annotationReached: nil}, nil)
}
