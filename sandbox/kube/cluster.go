// Package kube runs sandboxes in one namespace of a Kubernetes cluster.
//
// It speaks JSON through client-go's REST client and declares the few fields that it uses,
// since the API's generated types would slow the start of every command.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// Tools are what a cluster needs from this machine and from the configuration.
type Tools struct {
	// Helper returns the program that is put in every sandbox, for a GOARCH.
	Helper func(ctx context.Context, arch string) ([]byte, error)
	// Engine reaches a Docker engine, to run Dockerfiles.
	Engine func() (images.Writer, error)
	// Waived reports whether a sandbox may run with its network unenforced.
	Waived func(schema.Address) bool
}

// cluster is one project in one namespace.
type cluster struct {
	project, namespace string
	context            string // the kubeconfig's
	namespaceUID       string
	tools              Tools

	config *rest.Config
	client *rest.RESTClient
	// skew is how far the server's clock is ahead of this machine's.
	skew atomic.Int64

	// polling bounds the sandboxes that are asked after at once, as an apply may be waiting for thousands.
	polling *semaphore.Weighted

	catalog  catalog
	version  func() (serverVersion, error)
	servers  func() ([]string, error)
	helpers  sync.Map // GOARCH → func() (helperCopy, error)
	closeAll func() error
	claims   sync.Map // a volume's address → its claim's name
	network  networkFindings
	members  map[schema.Address]*schema.Sandbox // of any network, as Observe last saw them
}

const (
	connectTimeout = 20 * time.Second
	mostPolled     = 16
)

// Connect reaches a project's objects, and changes nothing. An empty kubeContext is the
// kubeconfig's current one, and an empty namespace is that context's.
func Connect(ctx context.Context, project, kubeContext, namespace string, tools Tools) (sandbox.Runtime, error) {
	overrides := &clientcmd.ConfigOverrides{CurrentContext: kubeContext}
	overrides.Context.Namespace = namespace
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil // which would write to the user's home
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no Kubernetes cluster is configured; set KUBECONFIG, or choose one with kubectl config use-context")
	}
	if err == nil {
		namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig cannot be used: %w", err)
	}

	c := &cluster{project: project, namespace: namespace, tools: tools, polling: semaphore.NewWeighted(mostPolled)}
	if file, err := loader.RawConfig(); err == nil {
		c.context = cmp.Or(kubeContext, file.CurrentContext)
	}
	if err := c.dial(config); err != nil {
		return nil, fmt.Errorf("the kubeconfig cannot be used: %w", err)
	}
	limited, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	found, err := get[header](limited, c, namespaces, namespace)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the cluster at %s has no namespace %q; make it with kubectl create namespace", config.Host, namespace)
	} else if err != nil {
		return nil, fmt.Errorf("the namespace %q of the cluster at %s cannot be reached: %w", namespace, config.Host, cmp.Or(context.Cause(ctx), err))
	}
	lasting := context.WithoutCancel(ctx)
	c.namespaceUID = found.Metadata.UID
	c.version = sync.OnceValues(func() (serverVersion, error) {
		return decode[serverVersion](lasting, c.client.Get().AbsPath("/version"))
	})
	c.servers = sync.OnceValues(func() ([]string, error) { return c.readServers(lasting) })
	c.closeAll = sync.OnceValue(func() error { return c.closeProject(lasting) })
	return c, nil
}

func (c *cluster) dial(config *rest.Config) (err error) {
	statuses := runtime.NewScheme()
	metav1.AddToGroupVersion(statuses, metav1.Unversioned)
	config.NegotiatedSerializer = serializer.NewCodecFactory(statuses).WithoutConversion()
	config.UserAgent, config.WarningHandler = fieldManager, rest.NoWarnings{}
	config.QPS = -1 // the server sets the pace, with 429 and Retry-After, which the client obeys
	c.config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return clockReader{next, &c.skew} })
	c.client, err = rest.UnversionedRESTClientFor(config)
	return err
}

// clockReader learns the server's time from its answers.
type clockReader struct {
	next http.RoundTripper
	skew *atomic.Int64
}

func (r clockReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err == nil {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			r.skew.Store(int64(time.Until(date)))
		}
	}
	return response, err
}

// now is the server's time, to within a second, so that no machine's own clock decides what has expired.
func (c *cluster) now() time.Time { return time.Now().Add(time.Duration(c.skew.Load())) }

// Identity is equal for two connections exactly when they reach the same namespace of the same cluster.
func (c *cluster) Identity(context.Context) (string, error) {
	return "kubernetes:" + c.namespaceUID, nil
}

// Cluster returns the context and the namespace that were reached.
func (c *cluster) Cluster() (context, namespace string) { return c.context, c.namespace }

func (c *cluster) Close() error {
	c.client.Client.CloseIdleConnections()
	return nil
}

func (*cluster) Host() sandbox.Host { return sandbox.Host{Sockets: func() []string { return nil }} }

type serverVersion struct{ GitVersion, Platform string }

func (c *cluster) Diagnose(context.Context) []sandbox.Diagnosis {
	version, err := c.version()
	if err != nil {
		return []sandbox.Diagnosis{{Subject: "cluster", Finding: err.Error()}}
	}
	return []sandbox.Diagnosis{
		{Subject: "cluster", Finding: fmt.Sprintf("Kubernetes %s (%s) at %s", version.GitVersion, version.Platform, c.config.Host), OK: true},
		{Subject: "record", Finding: fmt.Sprintf("the ConfigMaps %s-* in the namespace %s", c.supportName(roleRecord, ""), c.namespace), OK: true},
		{Subject: "network", Finding: "apply probes whether NetworkPolicy is enforced", OK: true},
	}
}
