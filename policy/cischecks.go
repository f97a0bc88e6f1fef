package policy

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

func when(wrong bool, finding string) []string {
	if wrong {
		return []string{finding}
	}
	return nil
}

func each[T any](format string, items []T) (findings []string) {
	for _, item := range items {
		findings = append(findings, fmt.Sprintf(format, item))
	}
	return findings
}

// outcome fails with any finding. What could not be read is an error, and never a pass.
func outcome(findings []string, err error) ([]string, plan.Status) {
	switch {
	case len(findings) > 0:
		return findings, plan.Fail
	case err != nil:
		return []string{"It could not be checked. " + schema.Sentence(err)}, plan.Errored
	}
	return nil, plan.Pass
}

func ofSpec(find func(*schema.Sandbox) []string) check {
	return check{schema.TargetSandbox, func(s *subject) ([]string, plan.Status) { return outcome(find(s.spec.Sandbox), nil) }}
}

func ofEngine(find func(sandbox.Surveyor) ([]string, error)) check {
	return check{schema.TargetPlan, func(s *subject) ([]string, plan.Status) {
		if s.surveyor == nil {
			return nil, notApplicable
		}
		return outcome(find(s.surveyor))
	}}
}

func ofPosture(find func(sandbox.Posture) []string) check {
	return check{schema.TargetSandbox, func(s *subject) ([]string, plan.Status) {
		if s.container != nil {
			return outcome(find(s.container.Posture), nil)
		} else if s.surveyor == nil {
			return nil, notApplicable
		}
		posture, err := s.surveyor.Posture(s.spec.Sandbox)
		if err != nil {
			return outcome(nil, err)
		}
		return outcome(find(posture), nil)
	}}
}

func ofNamespace(namespace sandbox.Namespace, what string) check {
	return ofPosture(func(p sandbox.Posture) []string {
		return when(slices.Contains(p.HostNamespaces, namespace), "It shares the host's "+what+".")
	})
}

// imageChecks returns a maker of checks that read each image once between them.
func imageChecks() func(func(sandbox.Provenance) []string) check {
	type reading struct {
		sandbox.Provenance
		err error
	}
	read := map[string]*reading{}
	return func(find func(sandbox.Provenance) []string) check {
		return check{schema.TargetSandbox, func(s *subject) ([]string, plan.Status) {
			id := s.spec.Sandbox.ImageID
			if s.surveyor == nil {
				return nil, notApplicable
			} else if id == "" {
				return nil, plan.Unknown
			}
			if read[id] == nil {
				provenance, err := s.surveyor.Provenance(context.Background(), id)
				read[id] = &reading{provenance, err}
			}
			if read[id].err != nil { // the items on images only warn, so an image that has gone must not refuse
				findings, _ := outcome(nil, read[id].err)
				return findings, plan.Fail
			}
			return outcome(find(read[id].Provenance), nil)
		}}
	}
}

func ofPorts(wrong func(host uint16, everywhere bool) bool, format string) check {
	return ofSpec(func(s *schema.Sandbox) []string {
		return each(format, slices.DeleteFunc(slices.Clone(s.Network.Publish), func(port schema.Port) bool {
			host, _, _ := port.Split()
			return !wrong(host.Port(), host.Addr().IsUnspecified())
		}))
	})
}

func ofBinds(anchors schema.Anchors, find func(source string, writesOutside bool) []string) check {
	return ofSpec(func(s *schema.Sandbox) (findings []string) {
		for _, bind := range s.Filesystem.Binds {
			source := anchors.Abs(bind.Source)
			findings = append(findings, find(source, bind.Writable && !inProject(anchors, source, cisSystemFolders))...)
		}
		return findings
	})
}

var cisSystemFolders = []string{"/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sys", "/usr"}

func writesSystem(source string, writable bool) []string {
	system := slices.ContainsFunc(cisSystemFolders, func(folder string) bool { return overlap(source, folder) })
	return when(writable && system, "It can write to the host's "+source+".")
}

func mountsEngine(source string, _ bool) []string {
	above := schema.Within("/run/docker.sock", source) || schema.Within("/var/run/docker.sock", source)
	return when(above || holdsSocket(source), "Through "+source+" it can control a container engine.")
}

func lacksContentTrust(sandbox.Surveyor) ([]string, error) {
	on, _ := strconv.ParseBool(os.Getenv("DOCKER_CONTENT_TRUST"))
	return when(!on, "Content trust is off."), nil
}

func inSwarm(engine sandbox.Surveyor) ([]string, error) {
	active, err := engine.InSwarm()
	return when(active, "The engine is in a swarm, which opens its management ports."), err
}

// updatesAlone never quotes a step, which may hold a build's secrets.
func updatesAlone(p sandbox.Provenance) []string {
	return when(slices.ContainsFunc(p.Steps, func(step string) bool {
		words := strings.FieldsFunc(step, func(r rune) bool { return strings.ContainsRune(" \t\n;&|", r) })
		return slices.Contains(words, "update") && !slices.Contains(words, "install") && !slices.Contains(words, "add")
	}), "A step of its image updates a package index and installs nothing.")
}

// usesAdd passes over the oldest step, which is how a base image gets its files.
func usesAdd(p sandbox.Provenance) []string {
	return when(slices.ContainsFunc(p.Steps[min(1, len(p.Steps)):], func(step string) bool {
		return strings.HasPrefix(strings.TrimSpace(strings.TrimPrefix(step, "/bin/sh -c #(nop)")), "ADD ")
	}), "Its image was built with ADD.")
}

func extraCapabilities(s *schema.Sandbox) []string {
	return each("It has the capability %s, beyond Docker's defaults.", slices.DeleteFunc(slices.Clone(s.Privileges.Capabilities), func(c schema.Capability) bool {
		return slices.Contains(sandbox.DockerCapabilities, c)
	}))
}

func devices(s *schema.Sandbox) []string {
	return each("It has the host's device %s.", s.Privileges.Devices)
}

func runsSSH(s *subject) ([]string, plan.Status) {
	command := slices.Concat(s.spec.Sandbox.Entrypoint, s.spec.Sandbox.Command)
	programs := command[:min(1, len(command))]
	var err error
	if s.container != nil {
		programs, err = slices.Concat(programs, s.container.Programs), s.container.ProgramsErr
	}
	isServer := func(program string) bool { return slices.Contains([]string{"sshd", "dropbear"}, path.Base(program)) }
	if err != nil && !slices.ContainsFunc(programs, isServer) { // it may just have ended
		return nil, plan.Unknown
	}
	return outcome(when(slices.ContainsFunc(programs, isServer), "It runs an SSH server."), nil)
}

func unboundedCPU(s *subject) ([]string, plan.Status) {
	shares := s.container != nil && s.container.Posture.CPUShares
	return outcome(when(s.spec.Sandbox.Limits.CPUs <= 0 && !shares, "It has no CPU limit or share."), nil)
}

func retriesTooOften(s *schema.Sandbox) []string {
	_, count, _ := strings.Cut(string(s.Restart), ":")
	retries, _ := strconv.Atoi(count)
	return when(retries > 5, "It is restarted up to "+count+" times.")
}

func lacksHealth(s *subject) ([]string, plan.Status) {
	switch {
	case s.oneShot:
		return nil, notApplicable
	case s.spec.Sandbox.Health == nil && s.spec.Sandbox.Image != "" && slices.Contains(s.unknown, "health"):
		return nil, plan.Unknown
	}
	return outcome(when(s.spec.Sandbox.Health == nil, "Nothing checks its health."), nil)
}
