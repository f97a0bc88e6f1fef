// Package docker runs sandboxes on a Docker engine, and keeps their project's
// record and lock there. It is the only package that imports Docker's client.
package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/client"

	"github.com/sandform/sandform/schema"
)

// oldestAPI is Docker 20.10's.
const oldestAPI = "1.41"

// HelperProgram supplies the static Linux program that is mounted in every sandbox.
type HelperProgram interface {
	// Version changes whenever the program does, and is cheap to ask.
	Version() string
	// Binary returns the program for a GOARCH.
	Binary(ctx context.Context, arch string) ([]byte, error)
}

// Programs are the helper's parts.
type Programs struct {
	Helper HelperProgram // in every sandbox
	Egress HelperProgram // only in a way out
	Warden HelperProgram // only in a warden
}

// Engine is one project's view of one Docker engine.
type Engine struct {
	client   *client.Client
	pulse    *pulse
	host     string
	base     string      // of its API's URLs
	site     schema.Site // with an absolute path to its certificates
	anchors  schema.Anchors
	project  string
	owner    string // of the volumes and networks: the project, unless this is a run's
	programs Programs
	podman   bool
	lender   *lender // nil for the default engine

	info    func() (system.Info, error)
	version func() (types.Version, error)

	installing sync.Mutex
	installed  *installation
	imported   map[role]bool // companions whose images are known to be there
	publishing sync.Mutex
	// firstNetworks maps an observed container's ID to the network that it was created with, or to "".
	firstNetworks sync.Map
	origins       sync.Map // by the ID of a sandbox that was observed or created
}

// Connect reaches the engine that DOCKER_HOST or the current Docker context names.
func Connect(ctx context.Context, project string, programs Programs) (*Engine, error) {
	return ConnectTo(ctx, schema.Site{Name: schema.RuntimeDocker}, schema.Anchors{}, project, programs)
}

// ConnectTo reaches a site's engine.
func ConnectTo(ctx context.Context, site schema.Site, anchors schema.Anchors, project string, programs Programs) (*Engine, error) {
	if site.Certificates != "" {
		site.Certificates = schema.HostPath(anchors.Abs(site.Certificates))
	}
	at, err := endpointOf(site)
	if err != nil {
		return nil, err
	}
	web := &http.Client{CheckRedirect: client.CheckRedirect}
	options, err := at.options(web)
	if err != nil {
		return nil, err
	}
	host, otherwise := at.host, "set DOCKER_HOST"
	if site.Declared() {
		otherwise = "correct the site"
	}
	api, err := client.NewClientWithOpts(options...)
	if err != nil {
		return nil, fmt.Errorf("%q is not the address of a Docker engine: %w", host, err)
	}
	pingCtx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	ping, err := api.Ping(pingCtx)
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("you have no permission to use the Docker engine at %s; join the group that owns its socket, or %s", host, otherwise)
	case client.IsErrConnectionFailed(err) && strings.HasPrefix(host, "unix://"), errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("no Docker engine answers at %s; start it, or %s", host, otherwise)
	case err != nil:
		if request, wraps := errors.AsType[*url.Error](err); wraps { // its URL says less than host
			err = request.Err
		}
		return nil, fmt.Errorf("no Docker engine answers at %s: %w", host, err)
	case versions.LessThan(ping.APIVersion, oldestAPI) || ping.OSType == "windows":
		return nil, fmt.Errorf("the engine at %s has API %q on %s; Sandform needs Docker 20.10 or later, with Linux containers", host, ping.APIVersion, ping.OSType)
	}
	api.NegotiateAPIVersionPing(ping)
	bounded := newTransport(web.Transport, at)
	web.Transport = bounded // only now, as the client sets itself up from a plain one

	lasting := context.WithoutCancel(ctx)
	e := &Engine{
		client: api, pulse: &bounded.pulse, host: host, base: at.base(), site: site, anchors: anchors, project: project, owner: project, programs: programs,
		info:    sync.OnceValues(func() (system.Info, error) { return api.Info(lasting) }),
		version: sync.OnceValues(func() (types.Version, error) { return api.ServerVersion(lasting) }),
	}
	if err := e.recognisePodman(ping); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	if site.Declared() {
		e.lender = &lender{}
	}
	return e, nil
}

// Close drops the connections to the engine.
func (e *Engine) Close() error { return errors.Join(e.client.Close(), e.lender.close()) }

// SharesHost reports whether host paths mean the same to the engine as to the user.
func (e *Engine) SharesHost() bool { return e.Host().Shared }
