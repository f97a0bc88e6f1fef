package schema

import (
	"fmt"
	"strings"
)

// Image is what an image block asks for. It has exactly one of From and Build.
type Image struct {
	From       string            `json:"from,omitempty" sf:"ref=image,neutral" doc:"A reference, an image block, scratch, oci:DIR or docker-archive:FILE."`
	Copy       []Copy            `json:"copy,omitempty" sf:"neutral" doc:"Files to add on top, in order."`
	Build      *Build            `json:"build,omitempty" sf:"neutral" doc:"A Dockerfile build, instead of from."`
	Env        map[string]string `json:"env,omitempty" sf:"neutral" doc:"Added to the base's environment."`
	User       User              `json:"user,omitempty" doc:"The image's user."`
	Workdir    InnerPath         `json:"workdir,omitempty" sf:"neutral" doc:"The image's working directory."`
	Entrypoint []string          `json:"entrypoint,omitempty" sf:"neutral" doc:"Replaces the base's entrypoint, and drops its command."`
	Command    []string          `json:"command,omitempty" sf:"neutral" doc:"Replaces the base's command."`
	Labels     map[string]string `json:"labels,omitempty" sf:"neutral" doc:"Added to the base's labels."`
	Platform   string            `json:"platform,omitempty" sf:"neutral" doc:"Such as linux/arm64. Default: the engine's."`
	Push       string            `json:"push,omitempty" sf:"inplace" doc:"A reference to push the image to."`

	Digest string            `json:"digest,omitempty" sf:"computed,neutral" doc:"The pin, the local image's ID, or a hash of a build's inputs."`
	Inputs map[string]string `json:"inputs,omitempty" sf:"computed,neutral" doc:"A short hash for each input of a build."`
}

// Copy adds a host file, or the contents of a host folder, to an image.
type Copy struct {
	Source HostPath `json:"source" sf:"required" doc:"A file, or a folder whose contents are copied."`
	Target string   `json:"target" sf:"required" doc:"An absolute path. A file goes inside it when it ends with a slash."`
}

func (c Copy) String() string { return fmt.Sprintf("%s to %s", c.Source, c.Target) }

// Build is a Dockerfile build.
type Build struct {
	Context    HostPath          `json:"context" sf:"required,neutral" doc:"The folder to build from; .dockerignore is honoured."`
	Dockerfile string            `json:"dockerfile,omitempty" sf:"neutral" doc:"Relative to the context. Default: Dockerfile."`
	Args       map[string]string `json:"args,omitempty" sf:"neutral" doc:"Build arguments."`
	Target     string            `json:"target,omitempty" sf:"neutral" doc:"The stage to build."`
	Network    bool              `json:"network,omitempty" sf:"grant" doc:"Lets RUN and ADD use the network. Default: false."`
}

func (b *Build) setDefaults() { b.Dockerfile = "Dockerfile" }

// The forms of From that are not an image reference. A HostPath follows a prefix.
const (
	FromScratch       = "scratch"
	FromOCIPrefix     = "oci:"
	FromArchivePrefix = "docker-archive:"
)

// Sources lists the host paths that the image is made from.
func (i *Image) Sources() (sources []HostPath) {
	for _, c := range i.Copy {
		sources = append(sources, c.Source)
	}
	if i.Build != nil {
		sources = append(sources, i.Build.Context)
	}
	for _, prefix := range []string{FromOCIPrefix, FromArchivePrefix} {
		if source, found := strings.CutPrefix(i.From, prefix); found {
			sources = append(sources, HostPath(source))
		}
	}
	return sources
}

// IsImageAddress tells an image block's address from an image reference.
func IsImageAddress(image string) bool {
	if name, _, inner, found := Address(image).cutModule(); found {
		return madeOf(name, "_-") && IsImageAddress(string(inner))
	}
	block, _, _ := strings.Cut(image, "[")
	return strings.HasPrefix(block, "image.") && !strings.ContainsAny(block, "/:@")
}

// ImageConfig is what an image hands down to the sandboxes that run it.
type ImageConfig struct {
	User       string            `json:"user,omitempty"`
	Workdir    string            `json:"workdir,omitempty"`
	Entrypoint []string          `json:"entrypoint,omitempty"`
	Command    []string          `json:"command,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Volumes    []string          `json:"volumes,omitempty"` // sorted
	StopSignal string            `json:"stop_signal,omitempty"`
	// Health is nil for none. Its command is an argument list, with the shell
	// written out, and what the image leaves unset is zero.
	Health *Health `json:"health,omitempty"`
}
