package kube

import (
	"encoding/json"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

const (
	originVersion    = 1
	sandboxContainer = "sandbox"
	clusterDomain    = "cluster.local"
)

// origin is all that a workload is made from. It is kept in an annotation, and holds no secret.
type origin struct {
	Version    int               `json:"version"`
	Spec       *schema.Sandbox   `json:"spec"`
	Pull       string            `json:"pull"`
	Helper     helperCopy        `json:"helper"`
	Claims     map[string]string `json:"claims,omitempty"` // by the volume's address
	Secret     bool              `json:"secret,omitempty"`
	Gated      bool              `json:"gated,omitempty"` // its command waits for the network to close
	Supersedes string            `json:"supersedes,omitempty"`
}

// stage is where a workload is in its life.
type stage string

const (
	stageUnfinished stage = "unfinished" // it waits for its secrets and its rules
	stageLive       stage = "live"
	stageAside      stage = "aside"
)

// workload is one sandbox: a Job if its command is allowed to end, and else a Deployment.
type workload struct {
	origin
	address   schema.Address
	name, uid string
	stage     stage
	stopped   bool
}

func kindOf(s *schema.Sandbox) kind {
	if !idles(s) && (s.Restart == schema.RestartNo || s.Restart == schema.RestartOnFailure) {
		return jobs
	}
	return deployments
}

func idles(s *schema.Sandbox) bool { return len(s.Entrypoint)+len(s.Command) == 0 }

// switched is the part of a workload that stops and starts it. As a patch it changes nothing else.
func (c *cluster) switched(w *workload) specified[workloadSpec] {
	m := specified[workloadSpec]{header: c.resourceHeader(kindOf(w.Spec), w.address, w.name)}
	m.Metadata.UID, m.Metadata.Annotations[noteStage] = w.uid, string(w.stage)
	switch {
	case m.kind == jobs:
		m.Spec.Suspend = new(w.stopped)
	case w.stopped:
		m.Spec.Replicas = new(0)
	default:
		m.Spec.Replicas = new(1)
	}
	return m
}

func (c *cluster) manifestOf(w *workload) specified[workloadSpec] {
	m := c.switched(w)
	kept := w.origin
	kept.Spec = new(*w.Spec)
	kept.Spec.Status, kept.Spec.Unmanaged = "", nil
	text, _ := json.Marshal(kept) // plain data
	m.Metadata.Annotations[noteOrigin], m.Metadata.Labels[labelSandbox] = string(text), c.stem(w.address)
	m.Spec = c.specOf(w)
	return m
}

func (c *cluster) specOf(w *workload) workloadSpec {
	spec := c.switched(w).Spec
	spec.Template = c.templateOf(w)
	switch pod := &spec.Template.Spec; {
	case kindOf(w.Spec) == deployments:
		pod.RestartPolicy, spec.Selector = "Always", matching(labelInstance, w.name)
		spec.Strategy.Type, spec.RevisionHistoryLimit = "Recreate", new(0)
	case w.Spec.Restart == schema.RestartOnFailure:
		pod.RestartPolicy, spec.BackoffLimit = "OnFailure", new(math.MaxInt32)
	default:
		pod.RestartPolicy, spec.BackoffLimit = "Never", new(0)
	}
	return spec
}

func matching(label, value string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{label: value}}
}

func (c *cluster) templateOf(w *workload) *podTemplate {
	s := w.Spec
	first := wire.Init{StopSignal: s.StopSignal, Command: slices.Concat(s.Entrypoint, s.Command)}
	t := &podTemplate{Metadata: metadata{Labels: c.labels(roleResource)}, Spec: c.helperPod(w.origin, first.Args())}
	labels, pod, main := t.Metadata.Labels, &t.Spec, &t.Spec.Containers[0]
	labels[labelSandbox], labels[labelInstance] = c.stem(w.address), w.name

	gate := *main
	gate.Name, gate.Command, gate.TerminationMessagePolicy = "closed", wire.AwaitClosedArgs(0), "FallbackToLogsOnError"
	if gate.VolumeMounts = []volumeMount{{Name: "helper", MountPath: schema.HelperDir}}; w.Gated {
		gate.Command = wire.AwaitClosedArgs(gatePatience)
	}
	pod.InitContainers, main.TerminationMessagePath = append(pod.InitContainers, gate), wire.SealedFile

	// With no grace at all, a pod leaves the API before it has stopped.
	pod.Hostname, pod.TerminationGracePeriodSeconds = hostname(w.address), max(seconds(s.StopTimeout), 1)
	for _, network := range s.Network.Join {
		labels[c.memberLabel(schema.Address(network))], labels[labelPeer] = "true", "true"
		pod.Subdomain = c.peersName()
		pod.DNSConfig.Searches = []string{strings.Join([]string{pod.Subdomain, c.namespace, "svc", clusterDomain}, ".")}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Network.Hosts)) {
		at := slices.IndexFunc(pod.HostAliases, func(alias hostAlias) bool { return alias.IP == s.Network.Hosts[name] })
		if at < 0 { // the API takes each address once
			at, pod.HostAliases = len(pod.HostAliases), append(pod.HostAliases, hostAlias{IP: s.Network.Hosts[name]})
		}
		pod.HostAliases[at].Hostnames = append(pod.HostAliases[at].Hostnames, name)
	}
	if s.Privileges.Seccomp == schema.SeccompUnconfined {
		pod.SecurityContext.SeccompProfile.Type = "Unconfined"
	}
	for _, name := range slices.Sorted(maps.Keys(s.Privileges.Sysctls)) {
		pod.SecurityContext.Sysctls = append(pod.SecurityContext.Sysctls, nameValue{name, s.Privileges.Sysctls[name]})
	}

	main.WorkingDir, main.Resources = string(s.Workdir), resourcesOf(s.Limits)
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		main.Env = append(main.Env, nameValue{name, literal(s.Env[name])})
	}
	security := &main.SecurityContext
	security.ReadOnlyRootFilesystem, security.Capabilities.Add = !s.Filesystem.WritableRoot, texts(s.Privileges.Capabilities)
	security.Privileged, security.AllowPrivilegeEscalation = s.Privileges.Privileged, s.Privileges.Privileged
	if h := s.Health; h != nil {
		const grace = 2 // the helper ends the check itself, with all that it started
		main.ReadinessProbe = &readinessProbe{
			PeriodSeconds: max(seconds(h.Interval), 1), TimeoutSeconds: seconds(h.Timeout) + grace, FailureThreshold: max(h.Retries, 1), SuccessThreshold: 1,
		}
		main.ReadinessProbe.Exec.Command = literals(wire.HealthArgs(time.Duration(h.Timeout).String(), h.Command))
	}
	pod.mountAll(w)
	return t
}

// helperPod is a pod that passes the restricted standard, and runs a command line of the helper's in a sandbox's image.
func (c *cluster) helperPod(o origin, command []string) podSpec {
	const partsDir = schema.HelperDir + "-parts"
	uid, gid, _ := o.Spec.User.IDs()
	main := container{
		Name: sandboxContainer, Image: o.Pull, ImagePullPolicy: "IfNotPresent", Command: literals(command),
		Resources:    resourcesOf(schema.Limits{Memory: 64 << 20, CPUs: 1}),
		VolumeMounts: []volumeMount{{Name: "helper", MountPath: schema.HelperDir, ReadOnly: true}},
	}
	main.SecurityContext.ReadOnlyRootFilesystem, main.SecurityContext.Capabilities.Drop = true, []string{"ALL"}

	join, parts := main, projectedSource{DefaultMode: 0o555}
	join.Name, join.Command = "helper", []string{path.Join(partsDir, joinerFile), wire.Program}
	join.VolumeMounts = []volumeMount{{Name: "helper", MountPath: schema.HelperDir}, {Name: "helper-parts", MountPath: partsDir, ReadOnly: true}}
	for i, name := range c.helperNames(o.Helper) {
		join.Command, parts.Sources = append(join.Command, path.Join(partsDir, partFile(i))), append(parts.Sources, projection{nameValue{Name: name}})
	}
	return podSpec{
		RuntimeClassName: o.Spec.OCIRuntime, NodeSelector: map[string]string{"kubernetes.io/os": "linux", "kubernetes.io/arch": o.Helper.Arch},
		SecurityContext: podSecurity{RunAsUser: int64(uid), RunAsGroup: int64(gid), RunAsNonRoot: uid != 0, SeccompProfile: typed{"RuntimeDefault"}},
		InitContainers:  []container{join}, Containers: []container{main},
		Volumes: []volume{{Name: "helper", EmptyDir: &emptyDir{}}, {Name: "helper-parts", Projected: parts}},
	}
}

func (pod *podSpec) mountAll(w *workload) {
	mount := func(v volume, target string, writable bool) {
		if !slices.ContainsFunc(pod.Volumes, func(other volume) bool { return other.Name == v.Name }) {
			pod.Volumes = append(pod.Volumes, v)
		}
		pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, volumeMount{Name: v.Name, MountPath: target, ReadOnly: !writable})
	}
	if !slices.ContainsFunc(w.Spec.Mounts, func(m schema.Mount) bool { return m.Target == "/tmp" }) {
		mount(volume{Name: "tmp", EmptyDir: &emptyDir{Medium: "Memory"}}, "/tmp", true)
	}
	if w.Secret {
		mount(volume{Name: "secrets", Secret: secretSource{SecretName: w.name, DefaultMode: 0o444}}, schema.SecretsDir, false)
	}
	for i, m := range w.Spec.Mounts {
		if claim := w.Claims[m.Volume]; m.Volume != "" {
			mount(volume{Name: claim, Claim: claimSource{claim}}, string(m.Target), m.Writable)
		} else {
			size := quantityOf(m.Tmpfs)
			mount(volume{Name: "tmpfs-" + strconv.Itoa(i), EmptyDir: &emptyDir{Medium: "Memory", SizeLimit: size}}, string(m.Target), m.Writable)
		}
		if security := &pod.SecurityContext; m.Volume != "" && m.Writable {
			security.FSGroup, security.FSGroupChangePolicy = new(security.RunAsGroup), "OnRootMismatch"
		}
	}
}

// resourcesOf requests little, as a limit is a bound and no reservation. Left out, the requests would be the limits.
func resourcesOf(limits schema.Limits) resources {
	of := func(cores int64, memory schema.Bytes) amounts {
		return amounts{CPU: resource.NewMilliQuantity(cores, resource.DecimalSI), Memory: quantityOf(memory)}
	}
	cores := int64(math.Round(limits.CPUs * 1000))
	return resources{Limits: of(cores, limits.Memory), Requests: of(min(cores, 10), min(limits.Memory, 16<<20))}
}

// quantityOf spells a size as the server will. That reads one with no binary suffix as decimal, and so writes 1000000 as 1M.
func quantityOf(size schema.Bytes) *resource.Quantity {
	if size%1024 != 0 {
		return resource.NewQuantity(int64(size), resource.DecimalSI)
	}
	return resource.NewQuantity(int64(size), resource.BinarySI)
}

func seconds(d schema.Duration) int64 { return int64(math.Ceil(time.Duration(d).Seconds())) }

func hostname(address schema.Address) string {
	return strings.ReplaceAll(strings.ToLower(address.Hostname()), ".", "-")
}

// literal keeps the kubelet from expanding $(NAME) and $$.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

func literals(args []string) []string {
	escaped := make([]string, len(args))
	for i, arg := range args {
		escaped[i] = literal(arg)
	}
	return escaped
}
