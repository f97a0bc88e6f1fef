package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// listAll lists several kinds at once. selectors says what of each.
func (c *cluster) listAll(ctx context.Context, selectors map[kind]string) ([]*live, error) {
	kinds := []kind{deployments, jobs, pods, volumeClaims, networkPolicies, services}
	found := make([][]*live, len(kinds))
	group, ctx := errgroup.WithContext(ctx)
	for i, k := range kinds {
		if selector, wanted := selectors[k]; wanted {
			group.Go(func() (err error) {
				found[i], err = list[*live](ctx, c, k, selector)
				for _, object := range found[i] {
					object.kind = k
				}
				return err
			})
		}
	}
	err := group.Wait()
	return slices.Concat(found...), err
}

// place is a kind and a name.
type place struct {
	kind kind
	name string
}

func placeOf(m manifest) place { return place{m.head().kind, m.head().Metadata.Name} }

func (c *cluster) Observe(ctx context.Context) (*sandbox.Inventory, error) {
	ours := c.ours()
	// Every policy of the namespace, since anybody's can open a sandbox.
	all, err := c.listAll(ctx, map[kind]string{deployments: ours, jobs: ours, pods: ours, volumeClaims: ours, services: ours, networkPolicies: ""})
	if err != nil {
		return nil, err
	}
	inventory, podsOf, supports := &sandbox.Inventory{}, map[string][]*live{}, map[place]*live{}
	stray := func(found *live, reason string) {
		inventory.Strays = append(inventory.Strays, sandbox.Stray{Type: strings.ToLower(found.kind.name), Name: found.Metadata.Name, Reason: reason})
	}
	var workloads, foreign []*live
	for _, found := range all {
		m, r := found.Metadata, c.roleOf(found.Metadata)
		labelled, address := m.Labels[labelProject] == dnsName(c.project), schema.Address(m.Annotations[noteAddress])
		inventory.Holds = inventory.Holds || labelled
		switch {
		case labelled && m.Labels[labelRole] == string(roleRun) && (found.kind == jobs || found.kind == pods):
		case found.kind == pods && (r == roleProbe || m.leaving()):
		case found.kind == pods && isPodOf(found, m.Labels[labelInstance]):
			podsOf[m.Labels[labelInstance]] = append(podsOf[m.Labels[labelInstance]], found)
		case r == roleResource && address.Kind() == schema.KindSandbox && (found.kind == deployments || found.kind == jobs):
			workloads = append(workloads, found)
		case r == roleResource && address.Kind() == schema.KindVolume && found.kind == volumeClaims:
			c.claims.Store(string(address), m.Name)
			inventory.Objects = append(inventory.Objects, c.volumeObject(found))
		case r == roleResource && address.Kind() == schema.KindNetwork && found.kind == networkPolicies:
			inventory.Objects = append(inventory.Objects, c.networkObject(found))
		case r != "" && r != roleResource && (found.kind == networkPolicies || found.kind == services):
			supports[placeOf(found)] = found
		case found.kind == networkPolicies:
			foreign = append(foreign, found)
		case labelled:
			stray(found, sandbox.PosesAsOurs)
		}
	}
	c.network.setForeign(foreign)

	closed, opened := supportFault(c.closedPolicy(), supports), map[string]bool{}
	secretHolders, members := map[string]*schema.Sandbox{}, map[schema.Address]*schema.Sandbox{}
	for _, found := range workloads {
		w, err := c.workloadOf(found)
		if err != nil {
			return nil, err
		} else if w == nil {
			stray(found, sandbox.PosesAsOurs)
			continue
		}
		object, _ := c.sandboxObject(w, found, podsOf[w.name])
		if w.Secret && !object.Unfinished {
			secretHolders[w.name] = object.Spec.Sandbox
		}
		if len(w.Spec.Network.Join) > 0 && !object.Aside {
			members[w.address] = w.Spec
		}
		fault := closed
		if fault == "" && !w.stopped {
			fault = c.networkFault(w, supports)
		}
		if gated, err := c.gated(w.address, w.Spec.Network); err == nil && gated != w.Gated && found.kind == deployments && !object.Aside {
			fault = cmp.Or(fault, "started before its waiver of unenforced_network came or went")
		}
		if s := object.Spec.Sandbox; fault != "" && object.Running && s.Status == schema.StatusOK {
			object.State, s.Status = fault, fault
		}
		inventory.Objects = append(inventory.Objects, object)
		// One that was so before the sandbox, and selects it as it was planned, has been through unenforced_network.
		planned := c.network.opening(c, w, nil)
		for _, policy := range c.network.opening(c, w, currentPod(podsOf[w.name])) {
			if m := policy.Metadata; !opened[m.Name] && (!m.lastWritten().Before(object.Created) || !slices.Contains(planned, policy)) {
				opened[m.Name] = true
				stray(policy, "opens the network of "+string(w.address))
			}
		}
		delete(podsOf, w.name)
	}
	for _, name := range slices.Sorted(maps.Keys(podsOf)) {
		for _, pod := range podsOf[name] {
			stray(pod, "has outlived its workload")
		}
	}
	c.members = members
	return inventory, c.checkSeals(ctx, secretHolders)
}

// isPodOf reports whether a workload made the pod: a Job itself, or a Deployment through a ReplicaSet.
func isPodOf(pod *live, workload string) bool {
	return workload != "" && slices.ContainsFunc(pod.Metadata.OwnerReferences, func(owner ownerReference) bool {
		return owner.Name == workload || strings.HasPrefix(owner.Name, workload+"-")
	})
}

// faultPrefix starts the status of a sandbox that runs, but whose network is not as it was applied.
const faultPrefix = "running, but its "

func (c *cluster) networkFault(w *workload, supports map[place]*live) string {
	wanted := c.supportOf(w)
	for _, s := range wanted {
		if fault := supportFault(s, supports); fault != "" {
			return fault
		}
	}
	if rules, needed := rulesAmong(wanted, w); !needed && supports[rules] != nil { // as an update that was cut short leaves it
		return fmt.Sprintf("%s%s %s was added", faultPrefix, rules.kind.name, rules.name)
	}
	return ""
}

func supportFault(want support, supports map[place]*live) string {
	at := placeOf(want)
	if found := supports[at]; found == nil {
		return fmt.Sprintf("%s%s %s is gone", faultPrefix, at.kind.name, at.name)
	} else if want.differences(found) != nil {
		return fmt.Sprintf("%s%s %s was changed", faultPrefix, at.kind.name, at.name)
	}
	return ""
}

// workloadOf returns nil for one that does not say what it was made from.
func (c *cluster) workloadOf(found *live) (*workload, error) {
	m := found.Metadata
	w := &workload{address: schema.Address(m.Annotations[noteAddress]), name: m.Name, uid: m.UID, stage: stage(m.Annotations[noteStage])}
	damaged := json.Unmarshal([]byte(m.Annotations[noteOrigin]), &w.origin) != nil
	if w.Version > originVersion {
		return nil, fmt.Errorf("the %s %s was made by a newer Sandform; upgrade this one", found.kind.name, m.Name)
	}
	const mostParts = 100
	if damaged || w.Spec == nil || kindOf(w.Spec) != found.kind || w.Helper.Parts > mostParts {
		return nil, nil
	}
	var spec workloadSpec
	if err := json.Unmarshal(found.Spec, &spec); err != nil {
		return nil, fmt.Errorf("the %s %s cannot be read: %w", found.kind.name, m.Name, err)
	}
	w.stopped = spec.Replicas != nil && *spec.Replicas == 0 || spec.Suspend != nil && *spec.Suspend
	if spec.Template != nil {
		w.readBack(spec.Template.Spec.Containers)
	}
	return w, nil
}

// readBack takes what kubectl set can change from the container, so that it shows under the sandbox's own names.
func (w *workload) readBack(containers []container) {
	at := slices.IndexFunc(containers, func(c container) bool { return c.Name == sandboxContainer })
	if at < 0 {
		return
	}
	s, main := w.Spec, containers[at]
	if limit := main.Resources.Limits.Memory; limit != nil {
		s.Limits.Memory = schema.Bytes(limit.Value())
	}
	if limit := main.Resources.Limits.CPU; limit != nil {
		s.Limits.CPUs = float64(limit.MilliValue()) / 1000
	}
	if main.Image != w.Pull {
		s.ImageDigest = main.Image
	}
	s.Env = make(map[string]string, len(main.Env))
	for _, entry := range main.Env {
		s.Env[entry.Name] = strings.ReplaceAll(entry.Value, "$$", "$")
	}
}

func (c *cluster) newObject(found *live) *sandbox.Object {
	address := schema.Address(found.Metadata.Annotations[noteAddress])
	return &sandbox.Object{Address: address, ID: idOf(found.Metadata), Name: address.ObjectName(c.project)}
}

func (c *cluster) sandboxObject(w *workload, found *live, itsPods []*live) (*sandbox.Object, standing) {
	pod, s, object := currentPod(itsPods), new(*w.Spec), c.newObject(found)
	now := c.standingOf(w, found, pod)
	object.Spec.Sandbox, object.State, object.Restarts = s, now.state, now.restarts
	object.Running, object.Starting = now.running, now.starting
	object.Created, object.Supersedes = found.Metadata.CreationTimestamp, w.Supersedes
	object.Unfinished, object.Aside = w.stage == stageUnfinished || found.Metadata.leaving(), w.stage == stageAside
	if object.Aside {
		object.Name += ".old"
	}
	if s.Name, s.Status = object.Name, now.state; now.ok {
		s.Status = schema.StatusOK
	}

	want, own := c.specOf(w), deploymentsOwn
	if found.kind == jobs {
		own = jobsOwn
	}
	unmanaged := comparison{found: compareSpec(want, found.Spec, own)}
	if pod != nil && unmanaged.found == nil && !w.stopped {
		for path, value := range differencesOfPod(want.Template, pod) {
			unmanaged.note("pod."+path, value)
		}
	}
	s.Unmanaged = unmanaged.found
	return object, now
}

func (c *cluster) volumeObject(found *live) *sandbox.Object {
	object := c.newObject(found)
	object.Spec.Volume = &schema.Volume{Name: object.Name}
	var claim claimSpec
	if json.Unmarshal(found.Spec, &claim) == nil && claim.Resources.Requests.Storage != nil {
		object.Spec.Volume.Size = schema.Bytes(claim.Resources.Requests.Storage.Value())
	}
	if found.Metadata.leaving() {
		object.Spec.Volume.Unmanaged = map[string]string{"deletion": "waits for its last pod"}
	}
	return object
}

func (c *cluster) networkObject(found *live) *sandbox.Object {
	object := c.newObject(found)
	object.Spec.Network = &schema.Network{Name: object.Name, Unmanaged: c.networkPolicy(object.Address, found.Metadata.Name).differences(found)}
	return object
}
