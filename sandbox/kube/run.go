package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// A run is a Job whose pod idles while the command is executed in it. The Job owns all else that the run needs, so
// no apply touches that. This process keeps putting off the Job's deadline; once it stops, the cluster clears up.
const (
	runTerm    = 20 * time.Second
	runRenewal = 5 * time.Second
	// runAfterlife, in seconds, keeps the pod's policy for longer than the pod takes to die.
	runAfterlife = 5
)

// oneShot is a run's Job.
type oneShot struct {
	*cluster
	workload *workload
	job      header
}

var errRunPublishes = errors.New("on Kubernetes a run has no Service, so it cannot publish; apply the sandbox instead")

func (c *cluster) Run(ctx context.Context, request sandbox.Request, command sandbox.Command) (code int, err error) {
	if len(request.Spec.Sandbox.Network.Publish) > 0 {
		return 0, errRunPublishes
	} else if command.Watched != nil {
		return 0, errors.New(`a run on Kubernetes cannot be watched; learn with runtime = "docker" or "process"`)
	}
	private := secretFiles(request)
	r := &oneShot{cluster: c, workload: &workload{address: request.Address, name: c.newName(request.Address)}}
	parts, err := r.prepare(ctx, request.Spec.Sandbox, len(private) > 0)
	if err != nil {
		return 0, err
	}
	lasting := context.WithoutCancel(ctx)
	if r.job, err = c.apply(lasting, r.manifest()); err != nil {
		return 0, err
	}
	renewing, stop := context.WithCancel(lasting)
	go r.renew(renewing)
	defer func() {
		stop()
		err = errors.Join(err, r.clear(lasting))
	}()
	pod, err := r.start(ctx, private, parts)
	if err != nil {
		return 0, err
	}
	return c.helperIn(pod).Exec(ctx, command)
}

// prepare settles what the pod is made from, and returns its own copy of the helper.
func (r *oneShot) prepare(ctx context.Context, s *schema.Sandbox, secret bool) (parts []map[string][]byte, err error) {
	w := r.workload
	image, found, err := r.listed(ctx, s.ImageID)
	if err != nil || !found {
		return nil, cmp.Or(err, fmt.Errorf("%s has not been pushed; apply it first", schema.ImageAt(s.Image)))
	}
	w.origin = origin{Spec: s, Pull: image.Pull, Secret: secret}
	if w.Helper, parts, err = r.helperParts(ctx, image.arch()); err != nil {
		return nil, err
	}
	w.Helper.Hash = nonce()
	if w.Gated, err = r.gated(w.address, s.Network); err != nil {
		return nil, err
	}
	if w.Claims, err = r.findVolumes(ctx, s); err != nil {
		return nil, err
	}
	return parts, r.admit(ctx, w)
}

// findVolumes makes none: a claim's name is not its address, so without the lock a run could make a second one.
func (r *oneShot) findVolumes(ctx context.Context, s *schema.Sandbox) (map[string]string, error) {
	claims, err := list[header](ctx, r.cluster, volumeClaims, r.ours(roleResource))
	if err != nil {
		return nil, err
	}
	for _, claim := range claims {
		if r.roleOf(claim.Metadata) != "" {
			r.claims.Store(claim.Metadata.Annotations[noteAddress], claim.Metadata.Name)
		}
	}
	return r.claimsOf(s)
}

func (r *oneShot) manifest() specified[workloadSpec] {
	template := r.templateOf(r.workload)
	labels, pod := template.Metadata.Labels, &template.Spec
	labels[labelRole], labels[labelSandbox] = string(roleRun), r.workload.name
	delete(labels, labelPeer) // it must not answer to the name of the sandbox that is applied
	pod.Subdomain, pod.RestartPolicy, pod.TerminationGracePeriodSeconds = "", "Never", 1
	return specified[workloadSpec]{r.header(jobs, roleRun, r.workload.name), workloadSpec{
		Template: template, BackoffLimit: new(0), ActiveDeadlineSeconds: int64(runTerm.Seconds()), TTLSecondsAfterFinished: runAfterlife,
	}}
}

func (r *oneShot) renew(ctx context.Context) {
	later := specified[workloadSpec]{header: r.header(jobs, roleRun, r.workload.name)}
	for began := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(runRenewal):
		}
		later.Spec.ActiveDeadlineSeconds = int64((time.Since(began) + runTerm).Seconds())
		_ = r.merge(ctx, later) // if none gets through, the pod ends, and the command's failure says so
	}
}

// own makes an object the Job's.
func (r *oneShot) own(k kind, name string) header {
	h := r.header(k, roleRun, name)
	h.Metadata.OwnerReferences = ownedBy(r.job)
	return h
}

// start returns the pod once it runs. That waits for the helper, which therefore comes last.
func (r *oneShot) start(ctx context.Context, private map[string][]byte, parts []map[string][]byte) (*live, error) {
	w := r.workload
	rules := r.policy(roleRun, rulesName(w.name), matching(labelInstance, w.name))
	rules.header, rules.Spec.Egress = r.own(networkPolicies, rulesName(w.name)), egressRules(w.Spec.Network)
	_, err := r.apply(ctx, rules)
	if err == nil && w.Secret {
		err = r.putSecret(ctx, r.job, private)
	}
	for i, name := range r.helperNames(w.Helper) {
		if err == nil {
			_, err = r.apply(ctx, configMap{header: r.own(configMaps, name), Immutable: true, BinaryData: parts[i]})
		}
	}
	if err == nil && !r.tools.Waived(w.address) {
		err = r.refuseLeaks(ctx)
	}
	if err != nil {
		return nil, err
	}
	return r.awaitPod(ctx, func() (*live, error) {
		all, err := r.podsOf(ctx, w.name)
		return cmp.Or(currentPod(all), &live{}), err // one with no status is still to come
	})
}

// refuseLeaks does for a run what unenforced_network does for an apply.
func (r *oneShot) refuseLeaks(ctx context.Context) error {
	w := r.workload
	policies, err := list[*live](ctx, r.cluster, networkPolicies, "")
	if err != nil {
		return err
	}
	r.network.setForeign(slices.DeleteFunc(policies, func(p *live) bool { return r.roleOf(p.Metadata) != "" }))
	leaks := foreignLeaks(r.network.opening(r.cluster, w, &live{header: header{Metadata: r.manifest().Spec.Template.Metadata}}))
	passed, err := r.passedLately(ctx)
	if err == nil && !passed && leaks == nil {
		var leak string
		if leak, err = r.probe(ctx, w.origin, r.own); leak != "" {
			leaks = []string{leak}
		}
	}
	if leaks != nil {
		return fmt.Errorf("refused by %s: %s", sandbox.UnenforcedNetwork, strings.Join(leaks, " "))
	}
	return err
}

// clear removes the pod first, since its policy goes with the Job.
func (r *oneShot) clear(ctx context.Context) error {
	all, err := r.podsOf(ctx, r.workload.name)
	for _, pod := range all {
		if err = errors.Join(err, r.remove(ctx, pods, idOf(pod.Metadata))); err == nil {
			err = r.awaitRemoval(ctx, pods, idOf(pod.Metadata), stopPatience)
		}
	}
	if err != nil {
		return err
	}
	return r.remove(ctx, jobs, idOf(r.job.Metadata))
}
