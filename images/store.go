package images

import (
	"context"
	"io"

	"github.com/sandform/sandform/schema"
)

// Stored is an image in a runtime's store.
type Stored struct {
	ID          string
	Config      schema.ImageConfig
	Platform    string
	RepoDigests []string
	RepoTags    []string
}

// Reader is a read-only view of a runtime's image store.
type Reader interface {
	// LookupImage finds an image by tag, by repo@digest or by ID.
	LookupImage(ctx context.Context, ref string) (Stored, bool, error)
	// ExportImage returns the image as a docker-archive stream.
	ExportImage(ctx context.Context, id string) (io.ReadCloser, error)
	// Platform returns the store's own, such as linux/amd64. It may be slow.
	Platform(ctx context.Context) (string, error)
}

// Writer is an image store that can be changed.
type Writer interface {
	Reader
	// LoadImage adds the images and tags of a docker-archive stream.
	LoadImage(ctx context.Context, archive io.Reader) error
	PullImage(ctx context.Context, pull Pull, progress Progress) error
	BuildImage(ctx context.Context, build Build, progress Progress) error
	TagImage(ctx context.Context, id, tag string) error
	// ImageTags lists the tags of the repositories directly under prefix, which ends with a slash.
	ImageTags(ctx context.Context, prefix string) ([]string, error)
	// UntagImage removes a tag, and the image with its last one. An image in use keeps it, with no error.
	UntagImage(ctx context.Context, tag string) error
}

// Pull asks a store to fetch an image from its registry.
type Pull struct {
	Ref      string // repo@digest
	Platform string // empty for the store's own

	Username, Password, IdentityToken, RegistryToken string
}

// Build asks a store to run a Dockerfile whose bases it already holds.
type Build struct {
	Tag        string
	Context    io.Reader // a tar stream
	Dockerfile string    // its name in Context
	Args       map[string]string
	Labels     map[string]string
	Target     string
	Platform   string
	Network    bool
}

// Progress is told one short line, which the next replaces. It may be nil.
type Progress func(status string)

// Report passes a status on, if anybody listens.
func (p Progress) Report(status string) {
	if p != nil {
		p(status)
	}
}
