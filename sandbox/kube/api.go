package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

const (
	fieldManager   = "sandform"
	pageSize       = "500"
	requestTimeout = 2 * time.Minute
	// attempts bounds what is begun again after a conflict or an expired list.
	attempts = 5
	// mostDeferrals lets a busy server put a request off, by Retry-After, until requestTimeout. The client's own limit is 10.
	mostDeferrals = int(requestTimeout / time.Second)
)

// kind is a type of object in the API.
type kind struct {
	apiVersion, name, plural string
	clusterWide              bool
}

var (
	namespaces      = kind{"v1", "Namespace", "namespaces", true}
	runtimeClasses  = kind{"node.k8s.io/v1", "RuntimeClass", "runtimeclasses", true}
	configMaps      = kind{"v1", "ConfigMap", "configmaps", false}
	volumeClaims    = kind{"v1", "PersistentVolumeClaim", "persistentvolumeclaims", false}
	pods            = kind{"v1", "Pod", "pods", false}
	secrets         = kind{"v1", "Secret", "secrets", false}
	services        = kind{"v1", "Service", "services", false}
	deployments     = kind{"apps/v1", "Deployment", "deployments", false}
	jobs            = kind{"batch/v1", "Job", "jobs", false}
	leases          = kind{"coordination.k8s.io/v1", "Lease", "leases", false}
	networkPolicies = kind{"networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", false}
)

// at points a request at an object, or at all of a kind where name is empty.
func (c *cluster) at(request *rest.Request, k kind, name string) *rest.Request {
	prefix := "/apis/"
	if k.apiVersion == "v1" {
		prefix = "/api/"
	}
	request = request.AbsPath(prefix+k.apiVersion).NamespaceIfScoped(c.namespace, !k.clusterWide).Resource(k.plural)
	if name != "" {
		request = request.Name(name)
	}
	return request
}

func decode[T any](ctx context.Context, request *rest.Request) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := request.MaxRetries(mostDeferrals).Do(ctx)
	if err := result.Error(); err != nil {
		return value, err
	}
	body, _ := result.Raw()
	return value, json.Unmarshal(body, &value)
}

func get[T any](ctx context.Context, c *cluster, k kind, name string) (T, error) {
	return decode[T](ctx, c.at(c.client.Get(), k, name))
}

// list returns all that a label selector matches. A list of headers asks for nothing more.
func list[T any](ctx context.Context, c *cluster, k kind, selector string) ([]T, error) {
	type page struct {
		Metadata struct{ Continue string }
		Items    []T
	}
	var all []T
	for next, restarts := "", 0; ; {
		request := c.at(c.client.Get(), k, "").Param("labelSelector", selector).Param("limit", pageSize).Param("continue", next)
		if _, headers := any(all).([]header); headers {
			request.SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json")
		}
		found, err := decode[page](ctx, request)
		switch {
		case (apierrors.IsResourceExpired(err) || apierrors.IsGone(err)) && restarts < attempts:
			all, next, restarts = nil, "", restarts+1
			continue
		case err != nil:
			return nil, fmt.Errorf("listing %s: %w", k.plural, err)
		}
		if all, next = append(all, found.Items...), found.Metadata.Continue; next == "" {
			return all, nil
		}
	}
}

// send writes a body. A conflict that the body's own preconditions did not cause, as over a quota, passes by itself.
func send[Body any](ctx context.Context, request func() *rest.Request, body Body) (header, error) {
	text, err := json.Marshal(body)
	if err != nil {
		return header{}, err
	}
	for attempt := 1; ; attempt++ {
		written, err := decode[header](ctx, request().Param("fieldManager", fieldManager).Body(text))
		if !apierrors.IsConflict(err) || attempt == attempts {
			return written, err
		}
		time.Sleep(rand.N(20 * time.Millisecond << attempt))
	}
}

// manifest is an object to write.
type manifest interface{ head() header }

// apply is a server-side apply that takes back the fields that somebody else has changed.
func (c *cluster) apply(ctx context.Context, object manifest) (header, error) {
	h := object.head()
	return send(ctx, func() *rest.Request {
		return c.at(c.client.Patch(types.ApplyPatchType), h.kind, h.Metadata.Name).Param("force", "true").Param("fieldValidation", "Strict")
	}, object)
}

// merge changes only the fields that a patch has.
func (c *cluster) merge(ctx context.Context, patch manifest) error {
	h := patch.head()
	_, err := send(ctx, func() *rest.Request { return c.at(c.client.Patch(types.MergePatchType), h.kind, h.Metadata.Name) }, patch)
	return err
}

// remove deletes an object by its name, or by its ID, which spares another that has taken the name. One that is gone is no error.
func (c *cluster) remove(ctx context.Context, k kind, id string) error {
	var options metav1.DeleteOptions
	name, uid := splitID(id)
	if uid != "" {
		options.Preconditions = metav1.NewUIDPreconditions(uid)
	}
	if k == deployments || k == jobs { // it stays for as long as its pod, so the next plan sees a removal that was cut short
		options.PropagationPolicy = new(metav1.DeletePropagationForeground)
	}
	text, _ := json.Marshal(options) // plain data
	_, err := decode[struct{}](ctx, c.at(c.client.Delete(), k, name).Body(text))
	if apierrors.IsConflict(err) && uid != "" {
		return nil
	}
	return unlessGone(err)
}

// awaitRemoval waits out the finalizers of an object that has been deleted.
func (c *cluster) awaitRemoval(ctx context.Context, k kind, id string, patience time.Duration) error {
	name, uid := splitID(id)
	var found header
	inTime, err := poll(ctx, patience, func() (gone bool, err error) {
		found, err = get[header](ctx, c, k, name)
		return found.Metadata.UID != uid, unlessGone(err)
	})
	if !inTime {
		return fmt.Errorf("the %s %s is still being deleted after %s; it waits for the finalizers %q", k.name, name, patience, found.Metadata.Finalizers)
	}
	return err
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// poll asks, less and less often, until done or an error. It reports whether that was in time.
func poll(ctx context.Context, patience time.Duration, done func() (bool, error)) (bool, error) {
	for began := time.Now(); time.Since(began) < patience; {
		if finished, err := done(); finished || err != nil {
			return true, err
		}
		select {
		case <-ctx.Done():
			return true, context.Cause(ctx)
		case <-time.After(min(200*time.Millisecond+time.Since(began)/10, 2*time.Second)):
		}
	}
	return false, nil
}

// overwrite replaces an object's whole spec.
func (c *cluster) overwrite(ctx context.Context, object manifest) error {
	type operation struct {
		Op    string          `json:"op"`
		Path  string          `json:"path"`
		Value json.RawMessage `json:"value"`
	}
	var whole live
	text, _ := json.Marshal(object) // plain data
	_ = json.Unmarshal(text, &whole)
	at := placeOf(object)
	_, err := send(ctx, func() *rest.Request { return c.at(c.client.Patch(types.JSONPatchType), at.kind, at.name) }, []operation{{"replace", "/spec", whole.Spec}})
	return err
}
