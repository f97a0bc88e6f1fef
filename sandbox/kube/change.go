package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// stopPatience is how long a pod may take to go, beyond its stop_timeout.
const stopPatience = 2 * time.Minute

func (c *cluster) Create(ctx context.Context, request sandbox.Request) (*sandbox.Object, error) {
	address, name := request.Address, c.newName(request.Address)
	var written header
	var err error
	switch request.Spec.Kind() {
	case schema.KindVolume:
		written, err = c.createClaim(ctx, address, name, request.Spec.Volume.Size)
	case schema.KindNetwork:
		written, err = c.apply(ctx, c.networkPolicy(address, name))
	default:
		written, err = c.createSandbox(ctx, request, name)
	}
	if err != nil {
		return nil, err
	}
	object := c.newObject(&live{header: written})
	object.Spec, object.Running, object.Starting = request.Spec, true, true
	return object, nil
}

func (c *cluster) createClaim(ctx context.Context, address schema.Address, name string, size schema.Bytes) (header, error) {
	claim := specified[claimSpec]{c.resourceHeader(volumeClaims, address, name), claimSpec{AccessModes: []string{"ReadWriteOnce"}}}
	claim.Spec.Resources.Requests.Storage = quantityOf(size)
	written, err := c.apply(ctx, claim)
	if err == nil {
		c.claims.Store(string(address), name)
	}
	return written, err
}

// claimsOf returns the claims of a sandbox's volumes, by address.
func (c *cluster) claimsOf(s *schema.Sandbox) (map[string]string, error) {
	claims := map[string]string{}
	for _, m := range s.Mounts {
		if claim, found := c.claims.Load(m.Volume); found {
			claims[m.Volume], _ = claim.(string)
		} else if m.Volume != "" {
			return nil, fmt.Errorf("%s has not been made; apply it first", m.Volume)
		}
	}
	return claims, nil
}

// originOf makes ready what any pod of this sandbox's image needs.
func (c *cluster) originOf(ctx context.Context, s *schema.Sandbox) (origin, error) {
	image, found, err := c.listed(ctx, s.ImageID)
	if err != nil || !found {
		return origin{}, errors.Join(err, fmt.Errorf("%s is in no registry that the project knows of; apply with -replace=%[1]s", schema.ImageAt(s.Image)))
	}
	o := origin{Version: originVersion, Spec: s, Pull: image.Pull}
	if o.Helper, err = c.install(ctx, image.arch()); err != nil {
		return origin{}, err
	}
	return o, c.closeAll()
}

func (c *cluster) createSandbox(ctx context.Context, request sandbox.Request, name string) (written header, err error) {
	w := &workload{address: request.Address, name: name, stage: stageLive}
	if w.origin, err = c.originOf(ctx, request.Spec.Sandbox); err != nil {
		return header{}, err
	}
	if w.Gated, err = c.gated(w.address, w.Spec.Network); err != nil {
		return header{}, err
	}
	private := secretFiles(request)
	w.Supersedes, w.Secret = request.Supersedes, len(private) > 0
	if w.Claims, err = c.claimsOf(w.Spec); err != nil {
		return header{}, err
	}
	if err := errors.Join(c.admit(ctx, w), c.putAll(ctx, c.supportOf(w))); err != nil {
		return header{}, err
	}
	if !w.Secret {
		return c.apply(ctx, c.manifestOf(w))
	}

	// The workload comes first, to own the Secret. That then goes with it, and nobody needs the right to list Secrets.
	w.stage, w.stopped = stageUnfinished, true
	if written, err = c.apply(ctx, c.manifestOf(w)); err != nil {
		return header{}, err
	}
	if err = c.putSecret(ctx, written, private); err == nil {
		w.uid, w.stage, w.stopped = written.Metadata.UID, stageLive, false
		_, err = c.apply(ctx, c.manifestOf(w))
	}
	if err != nil {
		return header{}, errors.Join(err, c.remove(ctx, kindOf(w.Spec), name))
	}
	return written, nil
}

// admit asks whether the cluster would take the pod. A controller's refusal would show only in events.
func (c *cluster) admit(ctx context.Context, w *workload) error {
	template := c.specOf(w).Template
	pod := specified[podSpec]{c.header(pods, roleResource, w.name), template.Spec}
	pod.Metadata.Labels = template.Metadata.Labels
	if _, err := send(ctx, func() *rest.Request { return c.at(c.client.Post(), pods, "").Param("dryRun", "All") }, pod); err != nil {
		return fmt.Errorf("the cluster refuses its pod: %w", err)
	}
	return nil
}

// put makes a supporting object as it should be, if the name is free or the project's.
func (c *cluster) put(ctx context.Context, want support) error {
	at := placeOf(want)
	found, err := get[*live](ctx, c, at.kind, at.name)
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return err
	case c.roleOf(found.Metadata) == "":
		return errors.New(nameTaken(at))
	case found.Metadata.leaving(): // it would take a write, and go all the same
		if err := c.awaitRemoval(ctx, at.kind, idOf(found.Metadata), stopPatience); err != nil {
			return err
		}
	case want.differences(found) == nil:
		return nil
	}
	if _, err := c.apply(ctx, want); err != nil || found == nil {
		return err
	}
	// An apply leaves the fields that somebody else has added.
	if found, err = get[*live](ctx, c, at.kind, at.name); err != nil || want.differences(found) == nil {
		return err
	}
	return c.overwrite(ctx, want)
}

func nameTaken(at place) string {
	return fmt.Sprintf("The name %s is taken by a %s that the project did not make. Rename one of the two.", at.name, at.kind.name)
}

func (c *cluster) putAll(ctx context.Context, supports []support) (err error) {
	for _, s := range supports {
		err = errors.Join(err, c.put(ctx, s))
	}
	return err
}

// find returns an object as the server has it, unless another has its name now.
func (c *cluster) find(ctx context.Context, object *sandbox.Object) (*live, error) {
	k := volumeClaims
	if object.Spec.Network != nil {
		k = networkPolicies
	} else if object.Spec.Sandbox != nil {
		k = kindOf(object.Spec.Sandbox)
	}
	name, uid := splitID(object.ID)
	found, err := get[*live](ctx, c, k, name)
	if apierrors.IsNotFound(err) || err == nil && found.Metadata.UID != uid {
		return nil, errGone
	} else if err != nil {
		return nil, err
	}
	found.kind = k
	return found, nil
}

var errGone = errors.New("it no longer exists; sandform apply makes it again")

func (c *cluster) findWorkload(ctx context.Context, object *sandbox.Object) (*workload, *live, error) {
	found, err := c.find(ctx, object)
	if err != nil {
		return nil, nil, err
	}
	w, err := c.workloadOf(found)
	if err == nil && w == nil {
		err = fmt.Errorf("the annotation %s of %s is damaged", noteOrigin, found.Metadata.Name)
	}
	return w, found, err
}

func (c *cluster) podsOf(ctx context.Context, workload string) ([]*live, error) {
	found, err := list[*live](ctx, c, pods, labelInstance+"="+workload)
	return slices.DeleteFunc(found, func(pod *live) bool { return !isPodOf(pod, workload) }), err
}

// recentPodsOf is answered from the server's cache. Some servers read the whole namespace from storage for any other list.
func (c *cluster) recentPodsOf(ctx context.Context, workload string) ([]*live, error) {
	request := c.at(c.client.Get(), pods, "").Param("labelSelector", labelInstance+"="+workload).Param("resourceVersion", "0")
	found, err := decode[struct{ Items []*live }](ctx, request)
	return slices.DeleteFunc(found.Items, func(pod *live) bool { return !isPodOf(pod, workload) }), err
}

// Inspect waits for a pod that is on its way.
func (c *cluster) Inspect(ctx context.Context, object *sandbox.Object) (seen *sandbox.Object, err error) {
	if object.Spec.Sandbox == nil {
		found, err := c.find(ctx, object)
		if err != nil {
			return nil, err
		} else if found.kind == volumeClaims {
			return c.volumeObject(found), nil
		}
		return c.networkObject(found), nil
	}
	if err := c.polling.Acquire(ctx, 1); err != nil {
		return nil, context.Cause(ctx)
	}
	defer c.polling.Release(1)
	var firstRunning time.Time
	inTime, err := poll(ctx, startPatience, func() (bool, error) {
		w, found, err := c.findWorkload(ctx, object)
		if err != nil {
			return false, err
		}
		itsPods, err := c.recentPodsOf(ctx, w.name)
		var now standing
		if seen, now = c.sandboxObject(w, found, itsPods); err != nil || now.pending {
			return false, err
		}
		if !object.Starting || !now.running || idles(w.Spec) || w.Spec.Health != nil {
			return true, nil
		}
		// The kubelet reports an exit late, which would let a command that fails at once pass. So the pod is asked, after a moment.
		if firstRunning.IsZero() {
			firstRunning = time.Now()
			return false, nil
		}
		return time.Since(firstRunning) > kubeletLag || c.helperIn(currentPod(itsPods)).Answers(ctx), nil
	})
	if !inTime {
		return nil, fmt.Errorf("after %s it is still %s; kubectl describe pod -l %s=%s says why", startPatience, seen.State, labelSandbox, c.stem(object.Address))
	}
	return seen, err
}

// Fixed has all that is in a pod's template, which a running pod cannot change and a Job never can.
func (c *cluster) Fixed(object *sandbox.Object, want schema.Spec) []string {
	s := object.Spec.Sandbox
	if s == nil {
		return nil
	}
	fixed, isJob := []string{"restart"}, kindOf(s) == jobs
	if isJob || object.State != stateStopped {
		fixed = append(fixed, "limits.memory", "limits.cpus", "network.join", "network.hosts")
	}
	if c.regates(object.Address, s.Network, want.Sandbox.Network) {
		fixed = append(fixed, "network.allow", "network.deny")
	}
	if isJob && object.State != stateStopped && !strings.HasPrefix(object.State, faultPrefix) && want.Sandbox.Status == schema.StatusOK {
		fixed = append(fixed, "status") // a Job runs once
	}
	return fixed
}

func (c *cluster) Update(ctx context.Context, object *sandbox.Object, request sandbox.Request) error {
	w, _, err := c.findWorkload(ctx, object)
	if err != nil {
		return err
	}
	was, want := object.Spec.Sandbox, request.Spec.Sandbox
	hold, ill := want.Status != schema.StatusOK, was.Status != schema.StatusOK && !strings.HasPrefix(was.Status, faultPrefix)
	if ill && !hold && !w.stopped {
		if err := c.stop(ctx, w); err != nil {
			return err
		}
	}
	if ill && kindOf(want) == deployments { // no pod is using the old one, which may be what was missing
		if w.Helper, err = c.install(ctx, w.Helper.Arch); err != nil {
			return err
		}
		if w.Gated, err = c.gated(w.address, want.Network); err != nil { // a waiver may have come or gone
			return err
		}
	}
	w.Spec, w.stage, w.stopped = want, stageLive, hold
	supports := c.supportOf(w)
	if err := errors.Join(c.closeAll(), c.putAll(ctx, supports)); err != nil {
		return err
	}
	if rules, needed := rulesAmong(supports, w); !needed {
		if err := c.remove(ctx, rules.kind, rules.name); err != nil {
			return err
		}
	}
	if _, err := c.apply(ctx, c.manifestOf(w)); err != nil || !hold {
		object.Starting = object.Starting || ill
		return err
	}
	return c.awaitStop(ctx, w)
}

func (c *cluster) stop(ctx context.Context, w *workload) error {
	w.stopped = true
	if err := c.merge(ctx, c.switched(w)); err != nil {
		return err
	}
	return c.awaitStop(ctx, w)
}

func (c *cluster) awaitStop(ctx context.Context, w *workload) error {
	inTime, err := poll(ctx, time.Duration(w.Spec.StopTimeout)+stopPatience, func() (bool, error) {
		itsPods, err := c.podsOf(ctx, w.name)
		return !slices.ContainsFunc(itsPods, func(pod *live) bool { return pod.Status.Phase != "Succeeded" && pod.Status.Phase != "Failed" }), err
	})
	if !inTime {
		return fmt.Errorf("the pod of %s does not stop; its node may be down", w.name)
	}
	return err
}

func (c *cluster) SetAside(ctx context.Context, object *sandbox.Object) error {
	w, _, err := c.findWorkload(ctx, object)
	if errors.Is(err, errGone) { // its deletion was under way
		return nil
	} else if err != nil {
		return err
	}
	w.stage = stageAside
	return c.stop(ctx, w)
}

func (c *cluster) Restore(ctx context.Context, object *sandbox.Object) error {
	w, _, err := c.findWorkload(ctx, object)
	if err != nil {
		return err
	}
	if w.stage, w.stopped = stageLive, object.State == stateStopped && !object.Aside; object.Unfinished {
		w.stage, w.stopped = stageUnfinished, true
	}
	return errors.Join(c.putAll(ctx, c.supportOf(w)), c.merge(ctx, c.switched(w)))
}

// Move leaves the data where it is: a claim's address is only an annotation.
func (c *cluster) Move(ctx context.Context, object *sandbox.Object, request sandbox.Request) (*sandbox.Object, error) {
	name, uid := splitID(object.ID)
	moved := c.resourceHeader(volumeClaims, request.Address, name)
	moved.Metadata.UID = uid
	if err := c.merge(ctx, moved); err != nil {
		return nil, err
	}
	c.claims.Store(string(request.Address), name)
	return c.volumeObject(&live{header: moved}), nil
}

func (c *cluster) Remove(ctx context.Context, object *sandbox.Object) error {
	found, err := c.find(ctx, object)
	if errors.Is(err, errGone) {
		return nil
	} else if err != nil {
		return err
	}
	name, patience := found.Metadata.Name, stopPatience
	if s := object.Spec.Sandbox; s != nil {
		patience += time.Duration(s.StopTimeout)
	} else if found.kind == volumeClaims {
		err = c.requireUnused(ctx, name)
	}
	if err == nil {
		err = c.remove(ctx, found.kind, object.ID)
	}
	if err != nil {
		return err
	}
	return c.awaitRemoval(ctx, found.kind, object.ID, patience)
}

// requireUnused keeps a claim from being marked for a deletion that would come later, unannounced.
func (c *cluster) requireUnused(ctx context.Context, claim string) error {
	type pod struct {
		Metadata metadata
		Spec     struct{ Volumes []volume }
	}
	all, err := list[pod](ctx, c, pods, "")
	for _, p := range all {
		if !p.Metadata.leaving() && slices.ContainsFunc(p.Spec.Volumes, func(v volume) bool { return v.Claim.ClaimName == claim }) {
			return fmt.Errorf("the pod %s, which is not being removed, still uses the volume %s", p.Metadata.Name, claim)
		}
	}
	return err
}
