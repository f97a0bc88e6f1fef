// Package site is the runtime of JavaScript sandboxes. Each is a heap in a file on this machine,
// which is loaded for a call and replaced when the call has succeeded. Nothing runs between calls.
package site

import (
	"context"
	"errors"
	"io"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state/local"
)

// Site is one project's JavaScript sandboxes. It is a sandbox.Runtime.
type Site struct {
	local.State
	lacking
}

func stateOf(project string) local.State {
	return local.State{Site: schema.RuntimeJS, Project: project}
}

// Open returns a project's site. It changes nothing, and does not load the engine.
func Open(project string) (*Site, error) {
	if userdir.State() == "" {
		return nil, errors.New("the js runtime needs a home folder; set HOME")
	}
	return &Site{State: stateOf(project)}, nil
}

// Holds reports whether a project has anything at the site.
func Holds(project string) bool { return stateOf(project).Holds() }

// Close implements io.Closer.
func (*Site) Close() error { return nil }

// Host implements sandbox.Observer.
func (*Site) Host() sandbox.Host {
	return sandbox.Host{Shared: true, AsCaller: true, Sockets: func() []string { return nil }}
}

// lacking answers for what only a sandbox of programs has.
type lacking struct{}

var (
	errNoPrograms = errors.New("a JavaScript sandbox has no programs; use sandform eval NAME SOURCE, or sandform shell NAME")
	errNoFiles    = errors.New("a JavaScript sandbox has no files; pass data with sandform send, or copy its heap with sandform snapshot")
	errNoNetwork  = errors.New("a JavaScript sandbox has no network")
	errNoImages   = errors.New("a JavaScript sandbox has no image")
)

func (lacking) Exec(context.Context, string, sandbox.Command) (int, error) { return 0, errNoPrograms }
func (lacking) NetworkLog(context.Context, string) ([]egress.Entry, error) { return nil, errNoNetwork }
func (lacking) CopyIn(context.Context, string, string, string) error       { return errNoFiles }
func (lacking) CopyOut(context.Context, string, string, string) error      { return errNoFiles }

func (lacking) LookupImage(context.Context, string) (images.Stored, bool, error) {
	return images.Stored{}, false, nil
}
func (lacking) ImageTags(context.Context, string) ([]string, error)             { return nil, nil }
func (lacking) UntagImage(context.Context, string) error                        { return nil }
func (lacking) ExportImage(context.Context, string) (io.ReadCloser, error)      { return nil, errNoImages }
func (lacking) Platform(context.Context) (string, error)                        { return "", errNoImages }
func (lacking) LoadImage(context.Context, io.Reader) error                      { return errNoImages }
func (lacking) PullImage(context.Context, images.Pull, images.Progress) error   { return errNoImages }
func (lacking) BuildImage(context.Context, images.Build, images.Progress) error { return errNoImages }
func (lacking) TagImage(context.Context, string, string) error                  { return errNoImages }
