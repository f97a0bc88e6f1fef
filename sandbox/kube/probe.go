package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// The probe has one pod call another on three ports. Their policies open the first at both
// ends, which shows that a call can get through, and each of the others at one end only.
const (
	portOpen      = 8001
	portNoEgress  = 8002
	portNoIngress = 8003

	// probePatience is how long the cluster has to put new pods under their policies.
	probePatience = 10 * time.Second
	// probeLife is how long a probe that passed stands for later applies.
	probeLife = 10 * time.Minute
)

var _ sandbox.NetworkProber = (*cluster)(nil)

// networkFindings is what is known against the closing of the project's pods.
type networkFindings struct {
	mutex   sync.Mutex
	foreign []foreignPolicy
	probed  bool
	leak    string
}

// foreignPolicy is somebody else's that allows something.
type foreignPolicy struct {
	*live
	selector labels.Selector
}

func (n *networkFindings) setForeign(policies []*live) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.foreign = nil
	for _, policy := range policies {
		var spec struct {
			PodSelector     metav1.LabelSelector
			Ingress, Egress []json.RawMessage
		}
		_ = json.Unmarshal(policy.Spec, &spec) // the server has checked it
		if selector, err := metav1.LabelSelectorAsSelector(&spec.PodSelector); err == nil && len(spec.Ingress)+len(spec.Egress) > 0 {
			n.foreign = append(n.foreign, foreignPolicy{policy, selector})
		}
	}
}

// opening lists the foreign policies that a sandbox's pod is under, or would be if it is nil.
func (n *networkFindings) opening(c *cluster, w *workload, pod *live) (policies []*live) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if len(n.foreign) == 0 {
		return nil
	}
	set := c.templateOf(w).Metadata.Labels
	if pod != nil {
		set = pod.Metadata.Labels
	}
	for _, policy := range n.foreign {
		if policy.selector.Matches(labels.Set(set)) {
			policies = append(policies, policy.live)
		}
	}
	return policies
}

func foreignLeaks(policies []*live) (leaks []string) {
	for _, policy := range policies {
		leaks = append(leaks, fmt.Sprintf("The NetworkPolicy %s, which is not the project's, adds to its rules. Have that leave out pods with the label %s.",
			policy.Metadata.Name, labelProject))
	}
	return leaks
}

func (c *cluster) NetworkLeaks(address schema.Address, s *schema.Sandbox) (leaks []string, probed bool) {
	leaks = foreignLeaks(c.network.opening(c, &workload{address: address, origin: origin{Spec: s}}, nil))
	c.network.mutex.Lock()
	defer c.network.mutex.Unlock()
	if c.network.leak != "" {
		leaks = append(leaks, c.network.leak)
	}
	return leaks, c.network.probed
}

func (c *cluster) ProbeNetwork(ctx context.Context, s *schema.Sandbox) error {
	leak := ""
	passed, err := c.passedLately(ctx)
	if err == nil && !passed {
		leak, err = c.probeAndNote(ctx, s)
	}
	if err != nil {
		return fmt.Errorf("probing whether the cluster enforces NetworkPolicy: %w", err)
	}
	c.network.mutex.Lock()
	defer c.network.mutex.Unlock()
	c.network.probed, c.network.leak = true, leak
	return nil
}

func (c *cluster) passedLately(ctx context.Context) (bool, error) {
	found, err := get[header](ctx, c, networkPolicies, c.closedPolicy().Metadata.Name)
	last, _ := time.Parse(time.RFC3339, found.Metadata.Annotations[noteProbed])
	return c.now().Sub(last).Abs() <= probeLife, unlessGone(err)
}

func (c *cluster) probeAndNote(ctx context.Context, s *schema.Sandbox) (leak string, err error) {
	o, err := c.originOf(ctx, s)
	if err != nil {
		return "", err
	}
	if leak, err = c.probe(ctx, o, func(k kind, name string) header { return c.header(k, roleProbe, name) }); err != nil || leak != "" {
		return leak, err
	}
	closed := c.closedPolicy().header
	closed.Metadata.Annotations[noteProbed] = c.now().UTC().Format(time.RFC3339)
	return "", c.merge(ctx, closed)
}

// probe runs its pods in a sandbox's image. head says whose its objects are.
func (c *cluster) probe(ctx context.Context, o origin, head func(kind, string) header) (leak string, err error) {
	o.Spec = &schema.Sandbox{OCIRuntime: o.Spec.OCIRuntime, User: schema.UserOf(65534, 65534)}
	names := []string{c.supportName(roleProbe, nonce()), c.supportName(roleProbe, nonce())}
	// Each pod has a policy of its own, as some plugins let one rule of a shared policy count at both ends.
	var policies []specified[policySpec]
	for _, name := range names {
		policy := c.policy(roleProbe, name, matching(labelInstance, shortHash([]byte(name))))
		policy.header = head(networkPolicies, name)
		policies = append(policies, policy)
	}
	calling, called := &policies[0].Spec, &policies[1].Spec
	calling.Egress = []policyRule{{To: []policyPeer{{PodSelector: &called.PodSelector}}, Ports: tcpPorts(portOpen, portNoIngress)}}
	called.Ingress = []policyRule{{From: []policyPeer{{PodSelector: &calling.PodSelector}}, Ports: tcpPorts(portOpen, portNoEgress)}}

	ports := []int{portOpen, portNoEgress, portNoIngress}
	defer func() { // Sweep or their owner takes the policies, and whatever this leaves
		for _, name := range names {
			_ = c.remove(context.WithoutCancel(ctx), pods, name)
		}
	}()
	for i, name := range names {
		if _, err := c.apply(ctx, policies[i]); err != nil {
			return "", err
		}
		pod := specified[podSpec]{head(pods, name), c.helperPod(o, wire.ListenArgs(ports))}
		maps.Copy(pod.Metadata.Labels, policies[i].Spec.PodSelector.MatchLabels)
		pod.Spec.RestartPolicy, pod.Spec.TerminationGracePeriodSeconds, pod.Spec.ActiveDeadlineSeconds = "Never", 1, int64(2*startPatience.Seconds())
		if _, err := send(ctx, func() *rest.Request { return c.at(c.client.Post(), pods, "") }, pod); err != nil {
			return "", err
		}
	}
	var running []*live
	for _, name := range names {
		pod, err := c.awaitPod(ctx, func() (*live, error) { return get[*live](ctx, c, pods, name) })
		if err != nil {
			return "", err
		}
		running = append(running, pod)
	}

	var reached []string
	got := func(port int) bool { return slices.Contains(reached, fmt.Sprint(port)) }
	enforced, err := poll(ctx, probePatience, func() (bool, error) {
		var output bytes.Buffer
		err := c.helperIn(running[0]).Run(ctx, wire.ReachArgs(running[1].Status.PodIP, ports), nil, &output)
		reached = strings.Fields(output.String())
		return got(portOpen) && !got(portNoEgress) && !got(portNoIngress), err
	})
	const remedy = " Use a network plugin that enforces NetworkPolicy."
	switch {
	case enforced:
		return "", err
	case got(portNoEgress):
		return "A pod got out where its NetworkPolicy forbids it, so the sandbox's network would be open." + remedy, nil
	case got(portNoIngress):
		return "A pod was reached where its NetworkPolicy forbids it, so the sandbox's network would be open." + remedy, nil
	}
	return "Two pods could not reach each other where their NetworkPolicy allows it, so nothing shows that it is enforced." + remedy, nil
}

func tcpPorts(first, second uint16) []policyPort {
	return []policyPort{{Protocol: "TCP", Port: first}, {Protocol: "TCP", Port: second}}
}

var errNotRunning = errors.New("the sandbox is not running; sandform status says why")

// awaitPod returns a pod once it runs.
func (c *cluster) awaitPod(ctx context.Context, look func() (*live, error)) (pod *live, err error) {
	var now standing
	_, err = poll(ctx, startPatience, func() (bool, error) {
		if pod, err = look(); err != nil {
			return true, err
		}
		now = c.standingOfPod(pod, &schema.Sandbox{})
		return !now.pending, nil
	})
	if err == nil && !now.running {
		err = fmt.Errorf("%w: its pod is %s", errNotRunning, now.state)
	}
	return pod, err
}
