package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sbx-provisioner/sbx/sdk"
)

// cluster is a login to one namespace. Its clients are built here because
// client-go's own, even one group's, link in every API that Kubernetes has.
type cluster struct {
	config    *rest.Config
	namespace string
	health    sync.Map // an *sdk.HealthCheck for each guest, by pod and container

	core       rest.Interface
	parameters runtime.ParameterCodec
	pods       *gentype.ClientWithList[*corev1.Pod, *corev1.PodList]
	events     *gentype.ClientWithList[*corev1.Event, *corev1.EventList]
	secrets    *gentype.Client[*corev1.Secret]
	policies   *gentype.ClientWithList[*networkingv1.NetworkPolicy, *networkingv1.NetworkPolicyList]
}

func newObject[T any]() *T { return new(T) }

// login reads the kubeconfig, and makes no request.
func (s backendSettings) login() (*cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = s.Kubeconfig, nil
	overrides := &clientcmd.ConfigOverrides{CurrentContext: s.Context}
	overrides.Context.Namespace = s.Namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)

	c := &cluster{}
	var err error
	if c.config, err = loader.ClientConfig(); err == nil {
		c.namespace, _, err = loader.Namespace()
	}
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, sdk.Errorf(sdk.CodeUnavailable, "no cluster is configured; set KUBECONFIG, or kubeconfig in the backend block")
	case err != nil:
		return nil, sdk.Errorf(sdk.CodeInvalid, "reading the login to the cluster: %w; check kubeconfig and context in the backend block", err)
	case len(validation.IsDNS1123Label(c.namespace)) > 0:
		return nil, sdk.Errorf(sdk.CodeInvalid, "%q cannot name a namespace; use lower-case letters, digits and hyphens", c.namespace)
	}
	// The default, 5 calls a second, would spread 50 pods over minutes.
	c.config.QPS, c.config.Burst = 200, 400
	c.config.UserAgent, c.config.WarningHandler = "sbx-plugin-kubernetes", rest.NoWarnings{}
	if err := c.makeClients(); err != nil {
		return nil, sdk.Errorf(sdk.CodeInvalid, "preparing the login to %s: %w", c.config.Host, err)
	}
	return c, nil
}

func (c *cluster) makeClients() error {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), networkingv1.AddToScheme(scheme)); err != nil {
		return err
	}
	shared, err := rest.HTTPClientFor(c.config)
	if err != nil {
		return err
	}
	client := func(root string, group schema.GroupVersion) (rest.Interface, error) {
		config := rest.CopyConfig(c.config)
		config.APIPath, config.GroupVersion = root, &group
		config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		plain, err := rest.RESTClientForConfigAndClient(config, shared)
		return fewRetries{plain}, err
	}
	networking, err := client("/apis", networkingv1.SchemeGroupVersion)
	if err != nil {
		return err
	}
	if c.core, err = client("/api", corev1.SchemeGroupVersion); err != nil {
		return err
	}
	c.parameters = runtime.NewParameterCodec(scheme)
	c.pods = gentype.NewClientWithList("pods", c.core, c.parameters, c.namespace, newObject[corev1.Pod], newObject[corev1.PodList])
	c.events = gentype.NewClientWithList("events", c.core, c.parameters, c.namespace, newObject[corev1.Event], newObject[corev1.EventList])
	c.secrets = gentype.NewClient("secrets", c.core, c.parameters, c.namespace, newObject[corev1.Secret])
	c.policies = gentype.NewClientWithList("networkpolicies", networking, c.parameters, c.namespace, newObject[networkingv1.NetworkPolicy], newObject[networkingv1.NetworkPolicyList])
	return nil
}

// fewRetries reports an outage after one second rather than ten, since sbx retries calls itself.
type fewRetries struct{ rest.Interface }

func (i fewRetries) Get() *rest.Request { return i.Interface.Get().MaxRetries(1) }

func (c *cluster) ownNamespace(ctx context.Context) (*corev1.Namespace, error) {
	namespace := &corev1.Namespace{}
	err := c.core.Get().Resource("namespaces").Name(c.namespace).Do(ctx).Into(namespace)
	if isMissing(err) {
		return nil, sdk.Errorf(sdk.CodeInvalid, "the cluster at %s has no namespace %q; create it, or set namespace in the backend block", c.config.Host, c.namespace)
	}
	return namespace, c.wrap(err, "get", "namespaces")
}

// serverVersion is the API server's version, or empty.
func (c *cluster) serverVersion(ctx context.Context) (string, error) {
	var server struct{ GitVersion string }
	body, err := c.core.Get().AbsPath("/version").DoRaw(ctx)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return "", nil // a proxy may block it
	}
	_ = json.Unmarshal(body, &server)
	return server.GitVersion, c.wrap(err, "get", "its version")
}

// isMissing is false for a 404 from anything but the API server, such as a proxy.
func isMissing(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

// wrap adds an [sdk.Code] and advice to the error of an API call. It returns nil for nil.
func (c *cluster) wrap(err error, verb, resource string) error {
	var answer apierrors.APIStatus
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case !errors.As(err, &answer), apierrors.IsUnexpectedServerError(err) && apierrors.IsNotFound(err),
		answer.Status().Code >= http.StatusInternalServerError, apierrors.IsTooManyRequests(err):
		return sdk.Errorf(sdk.CodeUnavailable, "cannot reach the cluster at %s to %s %s: %w", c.config.Host, verb, resource, err)
	}
	refusal := fmt.Errorf("the cluster refused to %s %s in namespace %s: %w", verb, resource, c.namespace, err)
	says := func(words string) bool { return strings.Contains(answer.Status().Message, words) }
	switch {
	case apierrors.IsUnauthorized(err):
		return sdk.Errorf(sdk.CodeDenied, "the cluster at %s does not accept the login (%w); log in again", c.config.Host, err)
	case isMissing(err):
		return sdk.Errorf(sdk.CodeNotFound, "%w", refusal)
	case !apierrors.IsForbidden(err):
		return sdk.Errorf(sdk.CodeInvalid, "%w", refusal)
	case says("exceeded quota"):
		return sdk.Errorf(sdk.CodeQuota, "%w; destroy some sandboxes, or have the quota raised", refusal)
	case says("failed quota"):
		return sdk.Errorf(sdk.CodeInvalid, "%w; set limits in the policy, or requests in the config block", refusal)
	case says("RuntimeClass"):
		return sdk.Errorf(sdk.CodeInvalid, "%w; `kubectl get runtimeclasses` lists those that runtime_class can name", refusal)
	case says("violates PodSecurity"):
		return sdk.Errorf(sdk.CodeDenied, `%w; set run_as, such as "1000", in the config block`, refusal)
	case says("cannot " + verb + " resource"):
		return sdk.Errorf(sdk.CodeDenied, "%w; bind the Role in the plugin's rbac.yaml to this user", refusal)
	default:
		return sdk.Errorf(sdk.CodeDenied, "%w", refusal)
	}
}

// ownedBy has the cluster remove an object with its pod, whoever deletes that.
func ownedBy(pod *corev1.Pod, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: name, Labels: labelsOf(refOf(pod)),
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
	}
}
