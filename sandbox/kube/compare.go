package kube

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// comparison finds where a spec on the server departs from the one that was written. It works on
// plain JSON, so a field that this package has never heard of is a difference too.
type comparison struct {
	// ignored holds the paths that are the cluster's to fill in.
	ignored []string
	found   map[string]string
}

// serverDefault returns the value that the server gives a field that was left out, as JSON.
func serverDefault(field string) string {
	switch field {
	case "dnsPolicy":
		return `"ClusterFirst"`
	case "schedulerName":
		return `"default-scheduler"`
	case "terminationMessagePath":
		return `"/dev/termination-log"`
	case "terminationMessagePolicy":
		return `"File"`
	case "serviceAccount", "serviceAccountName":
		return `"default"`
	case "progressDeadlineSeconds":
		return "600"
	case "parallelism", "completions":
		return "1"
	case "completionMode":
		return `"NonIndexed"`
	case "podReplacementPolicy":
		return `"TerminatingOrFailed"`
	case "manualSelector":
		return "false"
	case "sessionAffinity":
		return `"None"`
	case "internalTrafficPolicy":
		return `"Cluster"`
	}
	return ""
}

// The paths that the cluster fills in, with values of its own choosing.
var (
	// The scheduler's and the admission controllers' decide where a pod runs, and not what it may do.
	podsOwn = []string{
		"nodeName", "nodeSelector", "tolerations", "priority", "priorityClassName", "preemptionPolicy", "overhead", "imagePullSecrets",
		"affinity", "topologySpreadConstraints",
		// A LimitRange may add these, which only narrow.
		"containers[0].resources.limits.ephemeral-storage", "containers[0].resources.requests.ephemeral-storage",
		"initContainers[0].resources.limits.ephemeral-storage", "initContainers[0].resources.requests.ephemeral-storage",
		"initContainers[1].resources.limits.ephemeral-storage", "initContainers[1].resources.requests.ephemeral-storage",
	}
	servicesOwn = []string{"clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"}
	// A Job's template cannot change, so its labels are those that the server added as it was made.
	jobsOwn = []string{"selector", "template.metadata.labels"}
	// kubectl rollout restart notes the time there, and changes nothing.
	deploymentsOwn = []string{"template.metadata.annotations.kubectl.kubernetes.io/restartedAt"}
)

// compareSpec returns, by path, what the server has in place of what was written.
func compareSpec[Spec any](written Spec, found json.RawMessage, ignored []string) map[string]string {
	var want, have any
	text, _ := json.Marshal(written) // plain data
	_, _ = json.Unmarshal(text, &want), json.Unmarshal(found, &have)
	c := comparison{ignored: ignored}
	c.walk("", "", want, have)
	return c.found
}

func (c *comparison) walk(path, field string, want, have any) {
	if slices.Contains(c.ignored, path) || reflect.DeepEqual(want, have) {
		return
	}
	wantFields, _ := want.(map[string]any)
	wantItems, _ := want.([]any)
	switch have := have.(type) {
	case map[string]any:
		if want == nil && len(have) == 0 {
			c.note(path, "{}") // an empty selector selects everything
		}
		for name := range have {
			c.walk(strings.TrimPrefix(path+"."+name, "."), name, wantFields[name], have[name])
		}
		for name := range wantFields {
			if _, has := have[name]; !has {
				c.walk(strings.TrimPrefix(path+"."+name, "."), name, wantFields[name], nil)
			}
		}
	case []any:
		for i := range max(len(wantItems), len(have)) {
			switch at := fmt.Sprintf("%s[%d]", path, i); {
			case i >= len(have):
				c.note(at, absent)
			case i >= len(wantItems):
				c.note(at, summary(have[i]))
			default:
				c.walk(at, "", wantItems[i], have[i])
			}
		}
	case nil:
		c.note(path, absent)
	default:
		if text, _ := json.Marshal(have); want != nil || string(text) != serverDefault(field) {
			c.note(path, fmt.Sprint(have))
		}
	}
}

const absent = "(removed)"

// summary names an item that was added, such as a container, and leaves out what it may hold in private.
func summary(item any) string {
	if fields, _ := item.(map[string]any); fields["name"] != nil {
		return fmt.Sprint(fields["name"])
	}
	text, _ := json.Marshal(item) // it came from JSON
	return string(text)
}

func (c *comparison) note(path, value string) {
	if c.found == nil {
		c.found = map[string]string{}
	}
	c.found[path] = value
}

func (s specified[Spec]) differences(found *live) map[string]string {
	if s.kind == services {
		return compareSpec(s.Spec, found.Spec, servicesOwn)
	}
	return compareSpec(s.Spec, found.Spec, nil)
}

// differencesOfPod finds what was done to a pod behind its workload's back.
func differencesOfPod(template *podTemplate, pod *live) map[string]string {
	c := comparison{found: compareSpec(template.Spec, pod.Spec, podsOwn)}
	names := slices.AppendSeq(slices.Collect(maps.Keys(pod.Metadata.Labels)), maps.Keys(template.Metadata.Labels))
	for _, name := range names { // these decide which policies it is under
		if value, has := pod.Metadata.Labels[name]; strings.HasPrefix(name, "sandform.") && value != template.Metadata.Labels[name] {
			if !has {
				value = absent
			}
			c.note("labels."+name, value)
		}
	}
	return c.found
}
