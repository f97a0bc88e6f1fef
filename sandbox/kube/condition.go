package kube

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// startPatience is how long a pod may take to find a node and get its image.
const startPatience = 5 * time.Minute

// kubeletLag is how late a busy node may be in reporting on a pod.
const kubeletLag = 30 * time.Second

const (
	stateStopped = "stopped"
	statePending = "pending"
)

// standing is how a workload is doing.
type standing struct {
	state    string
	ok       bool
	running  bool
	starting bool
	// pending is set while a pod is still expected to start.
	pending  bool
	restarts int
}

func (s status) condition(name string) (condition, bool) {
	at := slices.IndexFunc(s.Conditions, func(c condition) bool { return c.Type == name })
	if at < 0 {
		return condition{}, false
	}
	return s.Conditions[at], s.Conditions[at].Status == "True"
}

func (s status) sandbox() containerStatus {
	for _, c := range s.ContainerStatuses {
		if c.Name == sandboxContainer {
			return c
		}
	}
	return containerStatus{}
}

// currentPod returns the newest pod that is not on its way out, or nil.
func currentPod(all []*live) (newest *live) {
	rank := func(pod *live) int64 {
		if pod.Status.Phase == "Failed" { // an evicted one lingers beside its successor
			return 0
		}
		return pod.Metadata.CreationTimestamp.Unix()
	}
	for _, pod := range all {
		if !pod.Metadata.leaving() && (newest == nil || rank(pod) > rank(newest)) {
			newest = pod
		}
	}
	return newest
}

func because(state, reason string) string {
	return fmt.Sprintf("%s (%s)", state, printable.Line(reason))
}

func (c *cluster) standingOf(w *workload, found, pod *live) standing {
	_, complete := found.Status.condition("Complete")
	_, failed := found.Status.condition("Failed")
	refusal, refused := found.Status.condition("ReplicaFailure")
	switch {
	case found.Metadata.leaving():
		return standing{state: "being deleted"}
	case complete:
		return standing{state: sandbox.StateDone, ok: true}
	case w.stopped && pod == nil, w.stopped && pod.Status.Phase != "Failed":
		return standing{state: stateStopped}
	case pod != nil && (pod.Status.Phase != "Failed" || kindOf(w.Spec) == jobs):
		return c.standingOfPod(pod, w.Spec)
	case failed:
		return standing{state: because(stateStopped, "its pod was deleted")}
	case found.Status.Ready+found.Status.ReadyReplicas > 0: // it may be out from under the project's policy
		return standing{state: because(statePending, "its pod is gone, or has lost its labels"), pending: true}
	case refused:
		return standing{state: because("refused", refusal.Message)}
	}
	return c.pendingSince(found.Metadata.CreationTimestamp, "it has no pod")
}

func (c *cluster) pendingSince(since time.Time, reason string) standing {
	return standing{state: because(statePending, reason), pending: true, starting: true, ok: c.now().Sub(since) < startPatience}
}

func (c *cluster) standingOfPod(pod *live, spec *schema.Sandbox) standing {
	main, health := pod.Status.sandbox(), spec.Health
	s := standing{restarts: main.RestartCount}
	switch ended := main.State.Terminated; {
	case pod.Status.Phase == "Succeeded":
		s.state, s.ok = sandbox.StateDone, true
	case main.State.Running != nil && health == nil:
		s.state, s.ok, s.running = sandbox.StateRunning, true, true
	case main.State.Running != nil && main.Ready:
		s.state, s.ok, s.running = sandbox.StateHealthy, true, true
	case main.State.Running != nil:
		patience := time.Duration(health.StartPeriod + schema.Duration(health.Retries)*health.Interval)
		started := main.State.Running.StartedAt
		if ready, _ := pod.Status.condition("Ready"); !ready.LastTransitionTime.After(started) { // it has yet to pass
			patience += kubeletLag
		}
		s.state, s.running = sandbox.StateUnhealthy, true
		if c.now().Sub(started) < patience {
			s.state, s.ok, s.starting = sandbox.StateRunning, true, true
		}
	case pod.Status.Phase == "Failed" && ended == nil:
		s.state = because(stateStopped, cmp.Or(obstacle(pod), pod.Status.Message))
	case pod.Status.Phase == "Failed" && ended.Reason == "OOMKilled":
		s.state = because(stateStopped, "out of memory")
	case pod.Status.Phase == "Failed":
		s.state = because(stateStopped, fmt.Sprint("exit ", ended.ExitCode))
	case ended != nil && kindOf(spec) == jobs && (ended.ExitCode == 0 || spec.Restart == schema.RestartNo):
		s = c.pendingSince(c.now(), "its command has just ended") // the phase follows
	case ended != nil || main.LastState.Terminated != nil:
		s.state = sandbox.StateRestarting
	case obstacle(pod) != "":
		s.state = because("unable to start", obstacle(pod))
	default:
		scheduled, _ := pod.Status.condition("PodScheduled")
		s = c.pendingSince(pod.Metadata.CreationTimestamp, cmp.Or(scheduled.Message, "its pod is starting"))
	}
	return s
}

// obstacle says what keeps a pod from starting, if waiting will not help.
func obstacle(pod *live) string {
	passing := []string{"ContainerCreating", "PodInitializing"}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if ended := cmp.Or(c.State.Terminated, c.LastState.Terminated); ended != nil && ended.ExitCode != 0 && !c.Ready {
			return fmt.Sprintf("its container %s: %s", c.Name, cmp.Or(ended.Message, fmt.Sprint("exit ", ended.ExitCode)))
		}
		if waiting := c.State.Waiting; waiting != nil && !slices.Contains(passing, waiting.Reason) {
			return cmp.Or(waiting.Message, waiting.Reason)
		}
	}
	return ""
}
