package docker

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/docker/cli/cli/connhelper"
	"github.com/docker/docker/client"
	"github.com/docker/go-connections/tlsconfig"

	"github.com/sandform/sandform/schema"
)

const (
	connectTimeout = 20 * time.Second
	// readers is how many requests an observation keeps in flight.
	readers = 8
)

// endpoint is where an engine listens.
type endpoint struct {
	host string
	tls  *tlsconfig.Options
}

func configDir() string {
	home, _ := os.UserHomeDir()
	return cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker"))
}

func endpointOf(site schema.Site) (endpoint, error) {
	name, isContext := site.DockerContext()
	switch {
	case !site.Declared():
		return defaultEndpoint()
	case isContext:
		at, err := contextEndpoint(name)
		if err == nil && at.exposed() {
			err = fmt.Errorf("the context leads to %s with no verified TLS, so anybody on the way can read its secrets; give it a ca, or use ssh://", at.host)
		}
		return at, err
	case site.Certificates == "":
		return endpoint{host: site.Name}, nil
	}
	folder := string(site.Certificates)
	files := tlsFiles(folder)
	if files.CAFile == "" || files.CertFile == "" || files.KeyFile == "" {
		return endpoint{}, fmt.Errorf("the folder %s must hold ca.pem, cert.pem and key.pem", folder)
	}
	return endpoint{site.Name, files}, nil
}

// defaultEndpoint finds the engine as the docker command does: DOCKER_HOST, else
// DOCKER_CONTEXT, else the current context, else the default socket.
func defaultEndpoint() (endpoint, error) {
	if os.Getenv(client.EnvOverrideHost) != "" {
		return contextEndpoint(defaultContext)
	}
	var config struct{ CurrentContext string }
	if err := readJSON(filepath.Join(configDir(), "config.json"), &config); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return endpoint{}, err
	}
	return contextEndpoint(cmp.Or(os.Getenv("DOCKER_CONTEXT"), config.CurrentContext, defaultContext))
}

// exposed reports whether the connection would leave this machine with nothing to say who answers.
func (at endpoint) exposed() bool {
	u, err := url.Parse(at.host)
	if err != nil || u.Scheme != "tcp" || at.tls != nil && !at.tls.InsecureSkipVerify {
		return false
	}
	return u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback()
}

// base returns the start of a URL for the transport. Only TCP dials the URL's host.
func (at endpoint) base() string {
	address, direct := strings.CutPrefix(at.host, "tcp://")
	switch {
	case !direct:
		return "http://" + client.DummyHost
	case at.tls != nil:
		return "https://" + address
	}
	return "http://" + address
}

// options also gives web its transport.
func (at endpoint) options(web *http.Client) (options []client.Opt, err error) {
	transport := &http.Transport{MaxIdleConnsPerHost: 4 * readers, IdleConnTimeout: 30 * time.Second}
	if at.tls != nil {
		if transport.TLSClientConfig, err = tlsconfig.Client(*at.tls); err != nil {
			return nil, fmt.Errorf("the TLS files for the Docker engine at %s: %w", at.host, err)
		}
	}
	web.Transport, options = transport, []client.Opt{client.WithHTTPClient(web)}
	ssh, err := connhelper.GetConnectionHelper(at.host)
	if err != nil {
		return nil, fmt.Errorf("%q is not the address of a Docker engine: %w", at.host, err)
	}
	if ssh != nil {
		return append(options, client.WithHost(ssh.Host), client.WithDialContext(fewAtOnce(ssh.Dialer))), nil
	}
	return append(options, client.WithHost(at.host)), nil
}

// defaultContext is the one that the environment describes.
const defaultContext = "default"

func contextEndpoint(name string) (at endpoint, err error) {
	if name == defaultContext {
		if at.host = os.Getenv(client.EnvOverrideHost); at.host == "" {
			at.host = client.DefaultDockerHost
		} else if os.Getenv(client.EnvTLSVerify) != "" {
			at.tls = tlsFiles(cmp.Or(os.Getenv(client.EnvOverrideCertPath), configDir()))
		}
		return at.withPort(), nil
	}

	var meta struct {
		Endpoints struct {
			Docker struct {
				Host          string
				SkipTLSVerify bool
			}
		}
	}
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	err = readJSON(filepath.Join(configDir(), "contexts", "meta", id, "meta.json"), &meta)
	if errors.Is(err, fs.ErrNotExist) {
		return at, fmt.Errorf("there is no Docker context %q; pick one from docker context ls", name)
	}
	files := tlsFiles(filepath.Join(configDir(), "contexts", "tls", id, "docker"))
	files.InsecureSkipVerify = meta.Endpoints.Docker.SkipTLSVerify
	if files.CAFile != "" || files.CertFile != "" || files.InsecureSkipVerify {
		at.tls = files
	}
	at.host = meta.Endpoints.Docker.Host
	return at.withPort(), err
}

// withPort completes a TCP address as the docker command does. The client would dial the web's ports.
func (at endpoint) withPort() endpoint {
	if u, err := url.Parse(at.host); err == nil && u.Scheme == "tcp" && u.Port() == "" {
		u.Host = net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), map[bool]string{false: "2375", true: "2376"}[at.tls != nil])
		at.host = u.String()
	}
	return at
}

func tlsFiles(dir string) *tlsconfig.Options {
	ifPresent := func(name string) string {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return ""
		}
		return filepath.Join(dir, name)
	}
	return &tlsconfig.Options{
		CAFile: ifPresent("ca.pem"), CertFile: ifPresent("cert.pem"), KeyFile: ifPresent("key.pem"), ExclusiveRootPools: true,
	}
}

func readJSON[T any](path string, into *T) error {
	data, err := os.ReadFile(path)
	if err != nil || len(data) == 0 {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
