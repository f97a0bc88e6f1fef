package images

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandform/sandform/schema"
)

// InputsLabel holds a built image's Digest. It gives the image an ID that no
// base shares, and tells it from a stranger that was given its tag.
const InputsLabel = "sandform.inputs"

// ownershipLabels must stay off images, because containers inherit them.
var ownershipLabels = [...]string{"sandform.project", "sandform.address"}

// ConfigOf returns what an OCI configuration hands down to a sandbox. Whatever is empty is nil.
func ConfigOf(config v1.Config) schema.ImageConfig {
	env := map[string]string{}
	for _, entry := range config.Env {
		if name, value, isSet := strings.Cut(entry, "="); isSet {
			env[name] = value
		}
	}
	return schema.ImageConfig{
		User:       config.User,
		Workdir:    config.WorkingDir,
		Entrypoint: copied(config.Entrypoint),
		Command:    copied(config.Cmd),
		Env:        merged(env),
		Labels:     merged(config.Labels),
		Volumes:    slices.Sorted(maps.Keys(config.Volumes)),
		StopSignal: config.StopSignal,
		Health:     healthOf(config),
	}
}

func healthOf(config v1.Config) *schema.Health {
	check := config.Healthcheck
	if check == nil || len(check.Test) < 2 {
		return nil
	}
	command := check.Test[1:]
	if check.Test[0] == "CMD-SHELL" {
		shell := config.Shell
		if len(shell) == 0 {
			shell = []string{"/bin/sh", "-c"}
		}
		command = slices.Concat(shell, command)
	}
	return &schema.Health{
		Command:     command,
		Interval:    schema.Duration(check.Interval),
		Timeout:     schema.Duration(check.Timeout),
		Retries:     int64(check.Retries),
		StartPeriod: schema.Duration(check.StartPeriod),
	}
}

// settings are the parts of an image block that change only the configuration.
type settings struct {
	Env        map[string]string `json:"env,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	User       string            `json:"user,omitempty"`
	Workdir    string            `json:"workdir,omitempty"`
	Entrypoint []string          `json:"entrypoint"` // empty clears the base's; nil keeps it
	Command    []string          `json:"command"`
}

func settingsOf(spec *schema.Image) settings {
	return settings{
		Env: merged(spec.Env), Labels: merged(spec.Labels), User: string(spec.User), Workdir: string(spec.Workdir),
		Entrypoint: slices.Clone(spec.Entrypoint), Command: slices.Clone(spec.Command),
	}
}

func (s settings) isZero() bool {
	return s.Env == nil && s.Labels == nil && s.User == "" && s.Workdir == "" && s.Entrypoint == nil && s.Command == nil
}

// over returns the configuration of the built image with the given digest.
func (s settings) over(config schema.ImageConfig, digest string) schema.ImageConfig {
	config.User = cmp.Or(s.User, config.User)
	config.Workdir = cmp.Or(s.Workdir, config.Workdir)
	if s.Entrypoint != nil {
		config.Entrypoint, config.Command = copied(s.Entrypoint), nil
	}
	if s.Command != nil {
		config.Command = copied(s.Command)
	}
	config.Env = merged(config.Env, s.Env)
	config.Labels = merged(config.Labels, s.Labels, map[string]string{InputsLabel: digest})
	for _, label := range ownershipLabels {
		delete(config.Labels, label)
	}
	return config
}

// apply goes through over, so that an image is what its plan said it would be.
func (s settings) apply(config *v1.Config, digest string) {
	want := s.over(ConfigOf(*config), digest)
	config.User, config.WorkingDir, config.Labels = want.User, want.Workdir, want.Labels
	config.Entrypoint, config.Cmd, config.Env = want.Entrypoint, want.Command, nil
	for _, name := range slices.Sorted(maps.Keys(want.Env)) {
		config.Env = append(config.Env, name+"="+want.Env[name])
	}
}

func claimsOwnership(labels map[string]string) bool {
	return slices.ContainsFunc(ownershipLabels[:], func(label string) bool {
		_, found := labels[label]
		return found
	})
}

func copied(list []string) []string { return append([]string(nil), list...) }

func merged(layers ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	if len(all) == 0 {
		return nil
	}
	return all
}
